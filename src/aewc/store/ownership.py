"""Which files in an output folder aewc wrote. Only those may be replaced."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from aewc.core.errors import InputError
from aewc.store.drafts import MANIFEST
from aewc.store.runs import AFTER_REPAIR, RUN_ENTRIES, read_json, write_json

PAGE, REPORT_FILES = "report.html", "report"
PAGE_SIGNATURE = '<meta name="generator" content="aewc'
DEMO_REPAIR, DEMO_PICTURES = "repaired", "pictures.png"
_WRITTEN = "written"
_FILE_MANAGER_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def record_written_files(folder: Path) -> None:
    """Add each file's name and size to the manifest, so that a later command can recognise it."""
    files = (path for path in files_under(folder) if path != folder / MANIFEST)
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    write_json(folder / MANIFEST, read_json(folder / MANIFEST) | {_WRITTEN: sizes}, indent=1)


def files_under(entry: Path) -> list[Path]:
    """The files below `entry`, or itself if it is no folder. Links are listed, never followed."""
    if entry.is_symlink() or not entry.is_dir():
        return [entry] if entry.is_symlink() or entry.exists() else []
    inside = (path for path in sorted(entry.iterdir()) if path.name not in _FILE_MANAGER_FILES)
    return [file for path in inside for file in files_under(path)]


def own_files(folder: Path) -> dict[Path, bool]:
    """The files of the result in `folder` and of its report, and whether each is intact."""
    manifest = _manifest(folder)
    if manifest is None:
        return {}
    present = (path for entry in _entries(folder, manifest) for path in files_under(entry))
    sizes = manifest.get(_WRITTEN)

    def is_intact(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        return not path.is_symlink() and (sizes is None or sizes.get(name) == path.stat().st_size)

    found = {path: is_intact(path) for path in present} | {folder / MANIFEST: True}
    if manifest["kind"] == "plant" and (folder / AFTER_REPAIR).is_file():
        found |= {folder / AFTER_REPAIR: True} | own_files(folder / DEMO_REPAIR)
        found |= dict.fromkeys(files_under(folder / DEMO_PICTURES), True)
    return found | dict.fromkeys(_report_files(folder), True)


def _manifest(folder: Path) -> dict[str, Any] | None:
    """The folder's manifest, if aewc wrote it: other programs write a manifest.json too."""
    with suppress(InputError):
        manifest = read_json(folder / MANIFEST)
        return manifest if "kind" in manifest else None
    return None


def _entries(folder: Path, manifest: dict[str, Any]) -> set[Path]:
    if _WRITTEN in manifest:
        names = [Path(name).parts[0] for name in manifest[_WRITTEN]]
    elif manifest["kind"] == "plant":  # this and the next two: manifests that list no files
        names = [*RUN_ENTRIES, manifest["encoder"]["written_back"]]
    elif manifest["kind"] == "repair":
        paths = map(Path, manifest["files"])
        names = ["lora" if _is_repaired_lora(path) else path.name for path in paths]
    elif manifest["kind"] == "expert":
        names = ["steps.csv", manifest["training"]["lora"]]
    else:
        names = []
    # Only what the folder lists: a manifest must not point outside it.
    return {entry for entry in folder.iterdir() if entry.name in names}


def _is_repaired_lora(path: Path) -> bool:
    return path.parent.name == "lora" and path.suffix != "" and path.stem != "checkpoint"


def _report_files(folder: Path) -> Iterator[Path]:
    if (folder / PAGE).is_file() and PAGE_SIGNATURE.encode() in (folder / PAGE).read_bytes():
        yield folder / PAGE
    if manifest := _manifest(folder / REPORT_FILES):
        names = {*manifest["files"], MANIFEST, ".lock"}
        yield from (path for path in (folder / REPORT_FILES).iterdir() if path.name in names)
