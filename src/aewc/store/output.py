"""A command's output folder: checked before the work, filled after it, manifest last."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from aewc.errors import InputError

MANIFEST = "manifest.json"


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
        self._refuse_to_replace()
        nearest = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        try:
            TemporaryFile(dir=nearest).close()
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

    def _refuse_to_replace(self) -> None:
        for entry in self._entries:
            if entry.exists() and not self._overwrite:
                raise InputError(f"{entry} exists. Choose another --out, or pass --overwrite.")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yields a folder to fill. What it holds moves into place if the block succeeds."""
        self.path.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".draft-", dir=self.path) as name:
            draft, replaced = Path(name) / "new", Path(name) / "old"
            draft.mkdir()
            replaced.mkdir()
            yield draft
            # safetensors writes private files, whatever the umask.
            for weights in draft.rglob("*.safetensors"):
                weights.chmod(draft.stat().st_mode & 0o666)
            self._refuse_to_replace()
            for entry in self._entries:
                if entry.exists():
                    shutil.move(entry, replaced)
            for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == MANIFEST):
                entry.rename(self.path / entry.name)
