"""A copy of a pipeline folder or single file, with one text encoder replaced."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from aewc.checkpoints.folders import VARIANTS, Folder, read_json_object
from aewc.checkpoints.opening import places_in
from aewc.checkpoints.stored import Places, StoredEncoder
from aewc.checkpoints.tensor_files import TensorFile
from aewc.errors import InputError

# In the encoder's folder, these would hold the old weights, which a loader might prefer.
_WEIGHT_SUFFIXES = {".safetensors", ".bin", ".ckpt", ".msgpack", ".h5", ".ot", ".pt", ".onnx"}
_EXPORT_FOLDERS = {"onnx", "openvino", "coreml"}


def name_of_copy(stored: StoredEncoder, stem: str = "checkpoint") -> str:
    """Raises where no copy can be written, so call it before the long work."""
    if stored.folder is None:
        return f"{stem}.safetensors"
    if not stored.folder.is_local:
        raise InputError(
            f"Writing back needs all of {stored.source} on disk. "
            f"Run `hf download {stored.source} --local-dir DIR`, and give that folder."
        )
    return stem


def write_checkpoint(
    stored: StoredEncoder,
    path: Path,
    weight: Callable[[str], np.ndarray],
    notice: Mapping[str, Any],
) -> None:
    """`weight` gives the new tensor of a canonical name. `path` must not exist."""

    def rewrite(file: Path, copy: Path, places: Places) -> None:
        changes = (
            (span, weight(name))
            for name in stored.places.keys() & places.keys()
            for span in places[name]
            if span.path == file
        )
        TensorFile(file).copy_to(copy, changes, {"aewc": json.dumps(notice)})

    name_of_copy(stored)
    if stored.folder is None:
        rewrite(Path(stored.source), path, stored.places)
        return
    _copy_all_but_weights(stored.folder, path)
    inside = path / stored.folder.subfolder
    for files in map(stored.folder.weight_files, VARIANTS):
        places = places_in(files)
        for file in files:
            rewrite(file, inside / file.name, places)
    config = read_json_object(inside / "config.json") | {"aewc": notice}
    (inside / "config.json").write_text(json.dumps(config, indent=2), "utf-8")


def _copy_all_but_weights(folder: Folder, path: Path) -> None:
    """Not `copytree`, which would copy a read-only folder's permissions too."""
    root = Path(folder.source)
    for directory, folders, files in os.walk(root, followlinks=True):
        here = Path(directory)
        # A pipeline's root may hold single files of the same model.
        holds_old = here in (root, root / folder.subfolder)
        left_out = {".git", ".cache", *(_EXPORT_FOLDERS if holds_old else ())}
        folders[:] = [name for name in folders if name not in left_out]
        (there := path / here.relative_to(root)).mkdir()
        for file in map(here.joinpath, files):
            if file.is_file() and not (holds_old and file.suffix in _WEIGHT_SUFFIXES):
                shutil.copyfile(file, there / file.name)
