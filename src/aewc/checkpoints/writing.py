"""A copy of a pipeline folder or single file, with some text encoders replaced."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aewc.checkpoints.folders import CONFIG_FILE, VARIANTS, Folder, read_json_object
from aewc.checkpoints.links import files_inside
from aewc.checkpoints.opening import index_of_files
from aewc.checkpoints.pickle_files import open_tensors
from aewc.checkpoints.stored import StoredEncoder, shapes_of
from aewc.checkpoints.tensor_files import SafetensorsFile, TensorIndex, TensorSpan
from aewc.core.errors import InputError

# Beside an encoder or at a pipeline's root, these may hold the old weights, which a loader might
# prefer.
_OLD_WEIGHTS = re.compile(
    r".*\.(safetensors|bin|ckpt|msgpack|h5|ot|pt|pth|onnx|gguf)|.*\.index.*\.json"
    r"|adapter_config\.json|(onnx|openvino|coreml)/.*"
)


class Replacement(NamedTuple):
    """New weights for an encoder. `weight` gives the tensor of a canonical name."""

    stored: StoredEncoder
    weight: Callable[[str], np.ndarray]
    notice: Mapping[str, Any]


def output_name(stored: StoredEncoder, stem: str = "checkpoint") -> str:
    """The copy's file or folder name. Raises if none can be written, so call it before training."""
    if stored.is_quantised:
        raise InputError(
            f"{stored.source} holds its encoder in float8, which would round a change away. "
            "Start from a copy in 16 or 32 bits."
        )
    if stored.folder is None:
        return f"{stem}.safetensors"
    if not stored.folder.is_local:
        raise InputError(
            f"Writing back needs all of {stored.source} on disk. "
            f"Run `hf download {stored.source} --local-dir DIR`, and give that folder."
        )
    files_inside(Path(stored.source))
    return stem


def write_checkpoint(path: Path, replacements: Sequence[Replacement]) -> list[str]:
    """Writes the copy to `path`, which must not exist. Returns the files that it leaves out."""
    first = replacements[0].stored
    output_name(first)
    if first.folder is None:
        file = Path(first.source)
        changes = (each for one in replacements for each in _changes(one, one.stored.index, file))
        notice = {key: value for one in replacements for key, value in one.notice.items()}
        open_tensors(file).copy_to(path, changes, {"aewc": json.dumps(notice)})
        return []
    root = Path(first.source)
    folders = {one.stored.folder: one for one in replacements if one.stored.folder}
    inside, outside = files_inside(root)
    holds_old = [Path(), *(Path(folder.subfolder) for folder in folders)]
    for name in inside:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        within = (name.relative_to(each) for each in holds_old if name.is_relative_to(each))
        if not any(map(_is_old_weights, within)):
            _copy(root, name, path)
    for folder, replacement in folders.items():
        _write_encoder(folder, replacement, path / folder.subfolder)
    return [name.as_posix() for name in (*inside, *outside) if not os.path.lexists(path / name)]


def _is_old_weights(name: Path) -> bool:
    is_beside = len(name.parts) == 1 or name.parts[0] in ("onnx", "openvino", "coreml")
    return is_beside and _OLD_WEIGHTS.fullmatch(name.as_posix()) is not None


def _copy(root: Path, name: Path, copy: Path) -> None:
    """Copies a file or link without its permissions, which may be read-only."""
    if (root / name).is_dir():  # a link to another of its folders
        target = copy / (root / name).resolve().relative_to(root.resolve())
        (copy / name).symlink_to(os.path.relpath(target, (copy / name).parent))
    else:
        shutil.copyfile(root / name, copy / name)


def _write_encoder(folder: Folder, replacement: Replacement, copy: Path) -> None:
    for variant in VARIANTS:
        try:
            files = folder.weight_files(variant)
            index = index_of_files(files)
        except InputError:
            continue  # a damaged variant is left out
        if not replacement.stored.shapes.items() <= shapes_of(index).items():
            continue
        for file in files:
            metadata = {"aewc": json.dumps(replacement.notice)}
            SafetensorsFile(file).copy_to(
                copy / file.name, _changes(replacement, index, file), metadata
            )
        shard_list = f"model.safetensors.index{variant}.json"
        if files[0].name != f"model{variant}.safetensors":
            shutil.copyfile(folder.require(shard_list), copy / shard_list)
    config = read_json_object(copy / CONFIG_FILE) | {"aewc": replacement.notice}
    config.pop("transformers_weights", None)
    (copy / CONFIG_FILE).write_text(json.dumps(config, indent=2), "utf-8")


def _changes(
    new: Replacement, index: TensorIndex, file: Path
) -> Iterator[tuple[TensorSpan, np.ndarray]]:
    for name in new.stored.index.keys() & index.keys():
        yield from ((span, new.weight(name)) for span in index[name] if span.path == file)
