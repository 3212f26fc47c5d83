"""The files of a study: runs by identity, and a listing for each part. See docs/studies.md."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from aewc.store.drafts import MANIFEST, atomic_write
from aewc.store.runs import read_json, write_json


@dataclass(frozen=True)
class StudyEntry:
    """One run's place in a part. Entries that differ only in their seed are repeats."""

    run: str
    label: str  # the mode, or the name of a control
    axes: dict[str, Any]  # what else the part varies
    seed: int
    # Further measures of the run, by kind: each names a JSON file in the run's folder.
    extras: dict[str, str] = field(default_factory=dict)


class StudyFolder:
    """A study on disk: its runs in `runs/`, and a list of entries for each part in `studies/`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def run_folder(self, run: str) -> Path:
        return self.path / "runs" / run

    def is_finished(self, entry: StudyEntry) -> bool:
        files = (MANIFEST, *entry.extras.values())
        return all((self.run_folder(entry.run) / name).is_file() for name in files)

    def write_part(self, name: str, entries: list[StudyEntry]) -> None:
        with atomic_write(self.path / "studies" / f"{name}.json") as draft:
            write_json(draft, {"entries": [asdict(entry) for entry in entries]})

    def parts(self) -> dict[str, list[StudyEntry]]:
        """Every listed entry, finished or not."""
        return {
            path.stem: [StudyEntry(**entry) for entry in read_json(path)["entries"]]
            for path in sorted(self.path.glob("studies/[!.]*.json"))
        }
