"""The report's files, written so that a kill or a second writer damages nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from aewc.core.errors import InputError
from aewc.store.drafts import MANIFEST
from aewc.store.files import replacing
from aewc.store.ownership import PAGE, PAGE_SIGNATURE, REPORT_FILES
from aewc.store.runs import read_json, write_json


@contextmanager
def sole_writer(folder: Path, *, overwrite: bool) -> Iterator[None]:
    """Read the runs inside this too, so that the last report to be written is the newest."""
    page = folder / PAGE
    if page.exists() and not overwrite and PAGE_SIGNATURE.encode() not in page.read_bytes():
        raise InputError(f"{page} exists, and aewc did not write it. Move it, or pass --overwrite.")
    try:
        (folder / REPORT_FILES).mkdir(exist_ok=True)
        lock = FileLock(folder / REPORT_FILES / ".lock").acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder / REPORT_FILES}: {error.strerror}. "
            "Report on a copy of the folder."
        ) from error
    with lock:
        yield


def write_report(folder: Path, page: str, files: Mapping[str, bytes]) -> None:
    """Files that the last report wrote and this one does not are removed; a user's own stay."""
    manifest = folder / REPORT_FILES / MANIFEST
    earlier = read_json(manifest)["files"] if manifest.exists() else []
    contents = {folder / REPORT_FILES / name: content for name, content in files.items()}
    for path, content in (contents | {folder / PAGE: page.encode()}).items():
        with replacing(path) as draft:
            draft.write_bytes(content)
    for path in (folder / REPORT_FILES).iterdir():
        # A draft is named by 32 hex digits, and outlives its writer only in a kill.
        if (path.name in earlier and path.name not in files) or path.match(f".{'[0-9a-f]' * 32}.*"):
            path.unlink()
    with replacing(manifest) as draft:
        write_json(draft, {"kind": "report", "files": sorted(files)}, indent=1)
