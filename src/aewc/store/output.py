"""A command's output folder: checked before the work, filled after it, manifest last."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from aewc.errors import AewcError, InputError
from aewc.store.drafts import MANIFEST, drafting, settle_abandoned_drafts


class OutputFolder:
    """Only the entries in `names` are ever replaced; the user's other files stay."""

    def __init__(
        self,
        path: str | Path,
        names: Iterable[str],
        *,
        overwrite: bool,
        sources: Iterable[str] = (),
    ) -> None:
        self.path = Path(path)
        self._entries = [self.path / name for name in (MANIFEST, *names)]
        self._overwrite = overwrite
        for source in sources:
            self._refuse_to_touch(Path(source))
        settle_abandoned_drafts(self.path)
        self._replaceable()
        try:
            TemporaryFile(dir=self._nearest_existing()).close()
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --out."
            ) from error

    def _refuse_to_touch(self, source: Path) -> None:
        if not source.exists():
            return
        source = source.resolve()
        is_replaced = any(source.is_relative_to(entry.resolve()) for entry in self._entries)
        if is_replaced or self.path.resolve().is_relative_to(source):
            raise InputError(
                f"Writing to {self.path} would change the source {source}. Choose another --out."
            )

    def _replaceable(self) -> list[Path]:
        existing = [entry for entry in self._entries if entry.exists()]
        if existing and not self._overwrite:
            raise InputError(f"{existing[0]} exists. Choose another --out, or pass --overwrite.")
        return existing

    def _nearest_existing(self) -> Path:
        return next(folder for folder in (self.path, *self.path.parents) if folder.exists())

    def require_room(self, size: int) -> None:
        """So that a full disk is found before the training, and not after it."""
        free = shutil.disk_usage(self._nearest_existing()).free
        if free < size:
            raise AewcError(
                f"The disk is too full: {self.path} needs {size / 1e6:,.0f} MB, and has "
                f"{free / 1e6:,.0f}. Free some space, or choose another --out."
            )

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yields a folder to fill. What it holds moves into place if the block succeeds."""
        with drafting(self.path, self._replaceable) as draft:
            yield draft
            # safetensors writes private files, whatever the umask.
            for weights in draft.rglob("*.safetensors"):
                weights.chmod(draft.stat().st_mode & 0o666)
