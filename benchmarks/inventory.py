"""The inventory of a 7 GB file of SDXL's shape: python -m benchmarks.inventory

Its text encoders equal the base's, so they are read to their ends. Its U-Net differs in its first
layer that reads the text, or only in its last tensor, or not at all.
"""

import json
import math
import os
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers

from aewc.checkpoints.pipelines import BASES
from benchmarks.watching import watch

Shapes = dict[str, tuple[int, ...]]

_UNET_LAYERS, _LAYER_SHAPE = 1000, (1280, 2048)
_ENCODERS = {
    "text_encoder": ("CLIPTextModel", "text_encoders.clip_l.transformer."),
    "text_encoder_2": ("CLIPTextModelWithProjection", "text_encoders.clip_g.transformer."),
}


def write_tensors(path: Path, shapes: Shapes, dtype: str, changed: str | None = None) -> None:
    """The same numbers for the same shapes, written without holding them."""
    kind = np.dtype({"F16": "<f2", "F32": "<f4"}[dtype])
    header, end = {}, 0
    for key, shape in shapes.items():
        start, end = end, end + math.prod(shape) * kind.itemsize
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    noise = np.random.default_rng(0).standard_normal(64_000_000, np.float32).astype(kind)
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for key, shape in shapes.items():
            values = noise[: math.prod(shape)]
            file.write((values + 1 if key == changed else values).data)


def write_base(folder: Path, configs: str, dtype: str) -> Shapes:
    """Returns the shapes of its tensors, under the names of a single file."""
    single: Shapes = {}
    index = {"_class_name": "StableDiffusionXLPipeline"}
    for name, (kind, prefix) in _ENCODERS.items():
        config = transformers.CLIPTextConfig.from_pretrained(configs, subfolder=name)
        with torch.device("meta"):
            weights = getattr(transformers, kind)(config).state_dict()
        shapes = {key: tuple(weight.shape) for key, weight in weights.items()}
        write_tensors(folder / name / "model.safetensors", shapes, dtype)
        config.save_pretrained(folder / name)
        single |= {prefix + key: shape for key, shape in shapes.items()}
        index[name] = ["transformers", kind]  # type: ignore[assignment]
    layers = ["transformer_blocks.0.attn2.to_k.weight", *(f"z{n:04}" for n in range(_UNET_LAYERS))]
    unet = {f"mid_block.attentions.0.{layer}": _LAYER_SHAPE for layer in layers}
    write_tensors(folder / "unet/diffusion_pytorch_model.safetensors", dict(unet), dtype)
    (folder / "model_index.json").write_text(json.dumps(index))
    return single | {
        f"model.diffusion_model.middle_block.1.{each}": _LAYER_SHAPE for each in layers
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--configs", default=BASES["sdxl"], help="A folder or Hub name of SDXL.")
    configs = parser.parse_args().configs
    print("| Base | U-Net differs | GB | Seconds | Peak GiB |\n" + "|---" * 5 + "|")
    for dtype in ("F16", "F32"):
        with TemporaryDirectory() as scratch:
            base, file = Path(scratch, "base"), Path(scratch, "suspect.safetensors")
            shapes = write_base(base, configs, dtype)
            unet = [key for key in shapes if key.startswith("model.")]
            for where, changed in (
                ("at once", unet[0]),
                ("at its end", unet[-1]),
                ("nowhere", None),
            ):
                write_tensors(file, shapes, "F16", changed)
                os.sync()
                command = ["scan", str(file), "--base", str(base)]
                runs = [watch(command, Path(scratch), range(4)) for _ in range(3)]
                done = sorted(runs)[1]  # the median
                size = file.stat().st_size / 1e9
                print(
                    f"| {dtype} | {where} | {size:.1f} | {done.seconds:.1f} | {done.main_gib:.2f} |"
                )


if __name__ == "__main__":
    main()
