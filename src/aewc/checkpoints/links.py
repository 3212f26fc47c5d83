"""Symbolic links in a download. What they reach outside it is never copied."""

import os
import re
from pathlib import Path

from aewc.checkpoints.folders import BOOKKEEPING_FOLDERS, TOKENIZER_FILES
from aewc.core.errors import InputError

_MODEL_PART = re.compile(
    r"(text_encoder|tokenizer)(_\d)?|unet|transformer|vae|scheduler"
    r"|(.*config|.*index.*)\.json|.*model.*\.(safetensors|bin)"
)


def leads_outside(path: Path, download: Path) -> bool:
    """Whether `path` resolves outside the download. The Hub cache's `blobs` count as inside."""
    root = download.resolve()
    allowed = [root]
    for folder in (root, *root.parents):
        if folder.parent.name == "snapshots" and folder.parents[1].name.startswith("models--"):
            allowed += [folder.parents[1] / "blobs", folder.parents[2] / "blobs"]
    return not any(map(Path(os.path.realpath(path)).is_relative_to, allowed))


def files_inside(download: Path) -> tuple[list[Path], list[Path]]:
    """A download's files, and the links that lead out of it, both relative to it.

    Raises if such a link stands for a part of the model, since no copy would work without it.
    """
    inside, outside = [], []
    for directory, folders, files in os.walk(download):
        folders[:] = [name for name in folders if name not in BOOKKEEPING_FOLDERS]
        for path in map(Path(directory).joinpath, sorted([*folders, *files])):
            name = path.relative_to(download)
            if leads_outside(path, download):
                if path.name in TOKENIZER_FILES or _MODEL_PART.fullmatch(path.name):
                    raise link_error(path)
                outside.append(name)
            elif path.is_file() or (path.is_symlink() and path.is_dir()):
                inside.append(name)
    return inside, outside


def link_error(link: Path) -> InputError:
    return InputError(
        f"{link} is a link to {os.path.realpath(link)}, outside the model's folder, and aewc "
        "copies nothing from outside. If the link is your own, put a copy in its place."
    )
