"""A command's output folder: checked before the work, held during it, and filled after it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

from filelock import FileLock, Timeout

from aewc.core.errors import AewcError, InputError
from aewc.store.drafts import MANIFEST, settle_abandoned_drafts, staged_folder
from aewc.store.ownership import files_under, own_files, record_written_files

_LOCK = ".aewc-lock"
# Folders that many commands fill together, and the files that show one.
_SHARED_KINDS = {"study": ("studies/*.json",), "zoo": ("models/*/.lock", "models/*/truth.json")}


class OutputFolder:
    """The folder of one result. As a context manager, it keeps other commands out.

    `names` are the entries that the command may write, and `sources` the files that it reads.
    `overwrite` replaces an earlier result whole, and never a file that aewc did not write.
    `all_own` is for a folder that aewc itself named, in which those entries cannot be a user's.
    """

    def __init__(
        self,
        path: str | Path,
        names: Iterable[str],
        *,
        overwrite: bool,
        sources: Iterable[str] = (),
        all_own: bool = False,
    ) -> None:
        self.path = Path(path)
        self._entries = [self.path / name for name in (MANIFEST, *names)]
        self.overwrite, self._sources, self._all_own = overwrite, list(sources), all_own
        self._held = ExitStack()

    def __enter__(self) -> Self:
        check_writable(self.path, self._sources, self._entries)
        with ExitStack() as held:
            held.enter_context(_locked(self.path))
            settle_abandoned_drafts(self.path)
            self._replaceable()
            self._held = held.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def _replaceable(self) -> list[Path]:
        if kind := _shared_kind(self.path):
            raise InputError(f"{self.path} holds a {kind}. Choose another --out.")
        in_the_way = [entry for entry in self._entries if os.path.lexists(entry)]
        if in_the_way and not self.overwrite:
            raise InputError(f"{in_the_way[0]} exists. Choose another --out, or pass --overwrite.")
        if self._all_own:
            return in_the_way
        own = own_files(self.path)
        earlier = {self.path / file.relative_to(self.path).parts[0] for file in own}
        replaced = sorted({*in_the_way, *earlier})
        _refuse_to_touch(self.path, self._sources, replaced)
        for file in (file for entry in replaced for file in files_under(entry)):
            if not own.get(file):
                raise InputError(
                    f"{file} is not as aewc wrote it, and --overwrite replaces only aewc's own "
                    "files. Move it, or choose another --out."
                )
        return replaced

    def require_room(self, size: int) -> None:
        """Raises unless `size` bytes are free, so that a full disk is found before training."""
        free = shutil.disk_usage(self.path).free
        if free < size:
            raise AewcError(
                f"The disk is too full: {self.path} needs {size / 1e6:,.0f} MB, and has "
                f"{free / 1e6:,.0f}. Free some space, or choose another --out."
            )

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yields a folder to fill, with a manifest. It moves into place if the block succeeds."""
        with staged_folder(self.path, self._replaceable) as draft:
            yield draft
            record_written_files(draft)


def check_shared_folder(
    path: Path, kind: str, names: Iterable[str], sources: Iterable[str]
) -> None:
    """Check the folder of a study or a zoo, in which any number of such commands may work."""
    entries = [path / name for name in names]
    check_writable(path, sources, entries)
    found = "single run" if (path / MANIFEST).exists() else _shared_kind(path)
    if found not in (None, kind):
        raise InputError(f"{path} holds a {found}, not a {kind}. Choose another --out.")
    for entry in () if found else filter(os.path.lexists, entries):
        raise InputError(f"{entry} exists, and is no part of a {kind}. Choose another --out.")
    if (path / _LOCK).exists():
        with _locked(path):  # refuses the folder while a single run holds it
            pass


def check_writable(path: Path, sources: Iterable[str], entries: Iterable[Path] = ()) -> None:
    """Refuse a folder that cannot be written, or whose `entries` hold one of the `sources`."""
    _refuse_to_touch(path, sources, list(entries))
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    try:
        TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Choose another --out."
        ) from error


def _refuse_to_touch(path: Path, sources: Iterable[str], entries: list[Path]) -> None:
    replaced = [entry.resolve() for entry in entries]
    for source in (Path(os.path.expanduser(name)) for name in sources):  # noqa: PTH111
        if not source.exists():
            continue
        is_replaced = any(map(source.resolve().is_relative_to, replaced))
        if is_replaced or path.resolve().is_relative_to(source.resolve()):
            raise InputError(
                f"Writing to {path} would change the source {source.resolve()}. "
                "Choose another --out."
            )


def _shared_kind(path: Path) -> str | None:
    shown = (kind for kind, marks in _SHARED_KINDS.items() for m in marks if any(path.glob(m)))
    return next(shown, None)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold the folder, and leave no trace of that: neither the lock nor a new, empty folder."""
    created = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    in_use = InputError(f"Another command is writing to {path}. Wait, or choose another --out.")
    try:
        lock = FileLock(path / _LOCK, blocking=False).acquire()
    except Timeout:
        raise in_use from None
    try:
        with lock:
            if not (path / _LOCK).exists():  # its last holder removed it just now
                raise in_use
            try:
                yield
            finally:
                with suppress(OSError):
                    (path / _LOCK).unlink()
    finally:
        with suppress(OSError):
            for folder in created:
                folder.rmdir()
