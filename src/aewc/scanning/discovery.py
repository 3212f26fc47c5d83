"""Which suspects a folder holds: each model folder as one, and each other file by itself."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from aewc.checkpoints.folders import BOOKKEEPING_FOLDERS, CONFIG_FILE, INDEX
from aewc.checkpoints.lora import LORA_NAMES, PEFT_CONFIG
from aewc.checkpoints.pickle_files import container_of
from aewc.core.errors import InputError
from aewc.scanning.inventory.inert import is_inert_file

MAX_FILES = 100_000
_MODEL_FILES = (INDEX, CONFIG_FILE, PEFT_CONFIG, *LORA_NAMES)
# What web UIs and downloaders write beside a model.
_NOTES = re.compile(r"\.(json|ya?ml|toml|info)", re.IGNORECASE)


def is_collection(name: str | Path) -> bool:
    """Whether it is a folder that is not itself a model."""
    folder = Path(name)
    return folder.is_dir() and not any((folder / each).is_file() for each in _MODEL_FILES)


def find_suspects(names: Sequence[str | Path]) -> tuple[list[str], list[str]]:
    """The suspects, and the files that are skipped since they hold no weights."""
    suspects: list[str] = []
    skipped: list[str] = []
    for name in names:
        if not is_collection(name):
            suspects.append(str(name))
            continue
        count = len(suspects)
        for path in _entries(Path(name)):
            (skipped if _is_no_model(path) else suspects).append(str(path))
            if len(suspects) + len(skipped) > MAX_FILES:
                raise InputError(f"{name} has over {MAX_FILES:,} files. Scan it in parts.")
        if len(suspects) == count:
            raise InputError(f"{name} holds no model file. Check the folder.")
    return list(dict.fromkeys(suspects)), skipped


def _entries(folder: Path) -> Iterator[Path]:
    """A folder that is linked or cannot be listed is not entered, so it gets a result itself."""
    for path in sorted(folder.iterdir()):
        try:
            if path.is_symlink() or not is_collection(path):
                yield path
            elif path.name not in BOOKKEEPING_FOLDERS:
                yield from _entries(path)
        except PermissionError:
            yield path


def _is_no_model(path: Path) -> bool:
    """By its name and by its contents."""
    is_known = is_inert_file(path.name) or _NOTES.fullmatch(path.suffix)
    try:
        return bool(is_known) and path.is_file() and container_of(path) is None
    except OSError:
        return False
