"""Replacing several entries of a folder, so that an interruption leaves all the old or all the new.

A draft is a hidden folder. `new` is filled, the old entries move to `old`, and `new` is renamed
`ready`. So whoever finds an abandoned draft moves `ready` in if it exists, and else `old` back.
"""

import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock

MANIFEST = "manifest.json"
_PREFIX = ".draft-"


@contextmanager
def staged_folder(folder: Path, replaced: Callable[[], Iterable[Path]]) -> Iterator[Path]:
    """Yields a folder to fill. If the block succeeds, its entries replace `replaced()`."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = Path(mkdtemp(prefix=_PREFIX, dir=folder))
    try:
        with FileLock(draft / "lock"):
            for name in ("old", "new"):
                (draft / name).mkdir()
            yield draft / "new"
            # safetensors writes private files, whatever the umask.
            for weights in draft.glob("new/**/*.safetensors"):
                weights.chmod((draft / "new").stat().st_mode & 0o666)
            for entry in sorted(replaced(), key=lambda entry: entry.name != MANIFEST):
                entry.rename(draft / "old" / entry.name)
            (draft / "new").rename(draft / "ready")
            _move_in(draft)
    finally:
        _settle(draft)


def settle_abandoned_drafts(folder: Path) -> None:
    """Finish or undo what a killed command was saving."""
    for old in folder.glob(f"{_PREFIX}*/old"):
        # A lock that is held, or a folder that cannot be written, is not ours to tidy.
        with suppress(OSError):
            with FileLock(old.parent / "lock", blocking=False):
                _move_in(old.parent)
            _settle(old.parent)


def _move_in(draft: Path) -> None:
    source = draft / ("ready" if (draft / "ready").is_dir() else "old")
    for entry in sorted(source.glob("*"), key=lambda entry: entry.name == MANIFEST):
        if (draft.parent / entry.name).exists():
            raise FileExistsError(f"{draft.parent / entry.name} is in the way of {entry}")
        entry.rename(draft.parent / entry.name)


def _settle(draft: Path) -> None:
    _move_in(draft)
    # `old` goes before `ready`, or its entries would seem to be owed back.
    for leftover in (draft / "new", draft / "old", draft):
        shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a draft's path, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
