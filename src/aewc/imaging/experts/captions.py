"""A folder of images with captions, in a metadata table or in a text file beside each."""

from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

from aewc.core.errors import InputError
from aewc.corpus.files import read_text
from aewc.corpus.prompts import PROMPT_COLUMNS
from aewc.corpus.sources import read_tables

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp")
_TABLES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_FILE_COLUMNS = frozenset({"file_name", "file name", "filename", "file", "image"})


class CaptionedImage(NamedTuple):
    """A training image and its caption."""

    path: Path
    caption: str


def read_captioned(folder: Path, default_caption: str | None) -> list[CaptionedImage]:
    """Every image in the folder and below it, by name. Hidden files are passed over."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a folder of images with captions.")
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise InputError(f"{folder} holds no images. Add files of type {', '.join(_SUFFIXES)}.")
    listed = _listed_captions(folder)
    found = [
        CaptionedImage(
            path, (listed.get(path) or _caption_beside(path) or default_caption or "").strip()
        )
        for path in paths
    ]
    if bare := [item.path for item in found if not item.caption]:
        raise InputError(
            f"{len(bare)} of {len(found)} images have no caption, the first {bare[0]}.\n"
            f"Add {bare[0].stem}.txt beside it or a row to a metadata.csv, or give --caption."
        )
    return found


def _caption_beside(image: Path) -> str:
    path = image.with_suffix(".txt")
    return " ".join(read_text(path).split()) if path.is_file() and path.stat().st_size else ""


def _listed_captions(folder: Path) -> dict[Path, str]:
    captions = {}
    for path in (folder / name for name in _TABLES if (folder / name).is_file()):
        (table,) = read_tables(path, _FILE_COLUMNS | PROMPT_COLUMNS, tabular=True)
        files, texts = table.find(_FILE_COLUMNS), table.find(PROMPT_COLUMNS)
        if len(files) != 1 or len(texts) != 1:
            raise InputError(
                f"{path} needs the columns file_name and text.\n{table.describe_columns()}"
            )
        for name, text in zip(table.texts(files[0]), table.texts(texts[0]), strict=True):
            image = folder / name.strip().replace("\\", "/")
            if (name or text) and not image.is_file():
                raise InputError(f"{path} lists {name!r}, which is no file. Correct that row.")
            captions[image] = text
    return captions


def open_square(path: Path, side: int) -> Image.Image:
    """The image upright, on white where it is transparent, scaled and centre-cropped."""
    try:
        with Image.open(path) as file:
            upright = ImageOps.exif_transpose(file).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error
    opaque = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    return ImageOps.fit(opaque.convert("RGB"), (side, side), Image.Resampling.LANCZOS)
