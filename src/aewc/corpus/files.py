"""From a path to its text, within the size limit."""

import io
import json
from pathlib import Path

from aewc.core.errors import InputError

MAX_BYTES = 256 * 2**20


def check_size(size: int, what: object) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} is over the limit of {MAX_BYTES // 2**20} MiB. Give a file with fewer rows."
        )


def unreadable(path: Path, error: OSError) -> InputError:
    if path.is_dir():
        return InputError(f"{path} is a folder. Name a file in it.")
    if isinstance(error, FileNotFoundError):
        return InputError(f"The file {path} does not exist. Check the path.")
    return InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.")


def read_text(path: Path) -> str:
    """The file's text, with every kind of line end as a line feed."""
    try:
        check_size(path.stat().st_size, path)
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(path, error) from error
    check_size(len(data), path)  # A pipe has no size until it is read.
    cure = "Save it as UTF-8 (in Excel, 'CSV UTF-8')."
    try:
        # The standard library's test for the UTF family is in json, but is not tied to JSON.
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text, or is cut off. {cure}") from error
    if "\0" in text:
        raise InputError(f"{path} is a binary file, not text. {cure}")
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Give a file with at least one row.")
    return text
