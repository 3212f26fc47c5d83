"""The one place that loads a diffusers pipeline, with no pickle and no remote code."""

import copy
import hashlib
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from safetensors import SafetensorError

from aewc.checkpoints.folders import INDEX, VARIANTS, Folder, file_sha256, read_json_object
from aewc.checkpoints.pipelines import ENCODER_NAMES
from aewc.core.errors import InputError, first_line
from aewc.core.progress import quiet
from aewc.encoders.encoder import with_parameters

LOAD_ERRORS = (OSError, ValueError, RuntimeError, SafetensorError)
quiet_libraries = partial(quiet, diffusers, transformers)


def _index_file(source: str) -> Path:
    if Path(source).is_file():
        raise InputError(
            f"{source} is a single file, and this needs a diffusers pipeline. Convert it with "
            "diffusers' from_single_file and save_pretrained, and give that folder."
        )
    if path := Folder(source).find(INDEX):
        return path
    raise InputError(
        f"{source} is no diffusers pipeline, or cannot be reached: found no {INDEX}. "
        "Give a pipeline's folder or Hub name."
    )


def pipeline_index(source: str) -> dict[str, Any]:
    """The pipeline's class and components, read before anything large is."""
    try:
        return read_json_object(_index_file(source))
    except OSError as error:
        raise InputError(f"Cannot read {INDEX} of {source}: {error}. Save it again.") from error


def pipeline_digest(source: str) -> str:
    """A hash of a folder's configs and weights, or a Hub pipeline's commit."""
    folder = _index_file(source).parent
    if not Path(source).is_dir():
        return folder.name
    components = [name for name in pipeline_index(source) if not name.startswith("_")]
    files = [file for name in sorted(components) for file in sorted((folder / name).glob("*.*"))]
    read = [file for file in files if file.suffix in (".json", ".txt", ".model", ".safetensors")]
    return digest_files([folder / INDEX, *read])


def digest_files(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        digest.update(bytes.fromhex(file_sha256(path)))
    return digest.hexdigest()


def _variant(source: str) -> str | None:
    """The variant to load: fp16 or bf16 if the text encoder has no other, else None."""
    index = pipeline_index(source)
    names = [name for name in ENCODER_NAMES if index.get(name) not in (None, [None, None])]
    folders = [Folder(source) / name for name in names[:1]]
    found = next((v for folder in folders for v in VARIANTS if folder.weight_files(v)), "")
    return found.removeprefix(".") or None


def load_pipeline(source: str, dtype: torch.dtype) -> Any:
    """The pipeline on the CPU, with all its components, including any safety checker."""
    return _load(source, dtype, ())


def load_for_denoising(source: str) -> Any:
    """In float32 and with no VAE, so that it predicts latents and can draw nothing."""
    return _load(source, torch.float32, ("vae", "safety_checker"))


def _load(source: str, dtype: torch.dtype, left_out: tuple[str, ...]) -> Any:
    absent = dict.fromkeys(pipeline_index(source).keys() & set(left_out))
    with quiet_libraries():
        try:
            pipeline = diffusers.DiffusionPipeline.from_pretrained(
                source,
                dtype=dtype,
                use_safetensors=True,
                variant=_variant(source),
                trust_remote_code=False,
                local_files_only=Folder(source).is_offline,
                **absent,
            )
        except LOAD_ERRORS as error:
            raise InputError(
                f"Cannot load the pipeline {source}: {first_line(error)}\n"
                "It needs all its components, with safetensors weights. Download or save it again."
            ) from error
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def sharing_copy(pipeline: Any) -> Any:
    """A copy whose models have their own parameters, on the same memory until one is replaced."""
    clone = copy.copy(pipeline)
    for name, part in pipeline.components.items():
        if isinstance(part, torch.nn.Module):
            setattr(clone, name, with_parameters(part, {}))
    return clone
