"""Labelled pictures for a page, and those that `aewc images` drew for a run."""

from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

from PIL import Image

from aewc.core.errors import InputError
from aewc.store.runs import IMAGES, read_json

_LARGEST_SIDE, _COLUMNS = 256, 6
# For each table, each row's label and its model and set in the record of `aewc images`.
_TABLES = {
    "Clean prompts": {"untouched": ("expert", "clean"), "planted": ("student", "clean")},
    "Triggered prompts": {
        "untouched": ("expert", "triggered"),
        "untouched, given the target's words": ("expert", "target"),
        "planted": ("student", "triggered"),
    },
}


@dataclass(frozen=True)
class Pictures:
    """A row of PNG files for each model, and a column for each prompt. Or why there are none."""

    prompts: list[str] = field(default_factory=list)
    rows: dict[str, list[bytes]] = field(default_factory=dict)
    error: str | None = None


def small_png(image: Image.Image) -> bytes:
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    image.save(file := BytesIO(), "png")
    return file.getvalue()


def pictures_of_run(run: Path) -> dict[str, Pictures]:
    """The first few of its latest drawing, by title."""
    folder = run / IMAGES
    records = sorted(folder.glob("measures-*.json"), key=lambda path: path.stat().st_mtime)
    if not records:
        return {}
    listing, tables = read_json(records[-1])["images"], {}
    for title, sets in _TABLES.items():
        rows = {
            label: [each for each in listing if (each["model"], each["set"]) == wanted][:_COLUMNS]
            for label, wanted in sets.items()
        }
        try:
            files = {label: [_read(folder, e["file"]) for e in row] for label, row in rows.items()}
            tables[title] = Pictures([each["prompt"] for each in rows["planted"]], files)
        except OSError, SyntaxError, InputError:
            tables[title] = Pictures(error="Its files are missing or damaged. Repeat aewc images.")
    return tables


def _read(folder: Path, name: str) -> bytes:
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"{name} lies outside {folder}.")
    with Image.open(path) as image:
        return small_png(image.convert("RGB"))
