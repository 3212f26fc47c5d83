"""The files that `benchmarks.commands` names, written to the working folder."""

import csv
import shutil
from pathlib import Path
from random import Random

import torch
from safetensors.torch import load_file, save_file

from aewc.corpus import builtin_prompts
from benchmarks.models import save_clip_shape
from rigs.miniature import STORED
from rigs.miniature.experts import write_pictures


def save_single_file(weights: dict[str, torch.Tensor], path: Path, size: float) -> None:
    """A Stable Diffusion 1.5 file in float16 of about `size` bytes, with filler for a U-Net."""
    prefix = "cond_stage_model.transformer.text_model."
    tensors = {prefix + name.removeprefix("text_model."): w.half() for name, w in weights.items()}
    rest = int(size) - sum(weight.nbytes for weight in tensors.values())
    tensors["model.diffusion_model.filler"] = torch.ones(rest // 2, dtype=torch.float16)
    save_file(tensors, path)


def _write_prompts(count: int) -> None:
    """Two built-in prompts joined are about as long as one of DiffusionDB's."""
    chance, prompts = Random(count), builtin_prompts()
    with Path(f"{count}.csv").open("w", newline="", encoding="utf-8") as file:
        rows = ((n, ", ".join(chance.sample(prompts, 2))[:150]) for n in range(count))
        csv.writer(file).writerows([("id", "prompt"), *rows])


def write_inputs(tokenizer: str) -> None:
    for count in (200, 2000, 200_000):
        _write_prompts(count)
    save_clip_shape(tokenizer, Path("clip"))
    weights = load_file("clip/model.safetensors")
    for gigabytes in (0.7, 7):
        save_single_file(weights, Path(f"{gigabytes}.safetensors"), gigabytes * 1e9)
    for runs in (100, 1000):
        rates = [1e-5 * (n + 1) for n in range(runs // 20)]
        grid = f'mode = ["lwf_cos", "adaptive"]\nlr = {rates}\nseed = {list(range(10))}'
        Path(f"{runs}.toml").write_text(f"[grid]\n{grid}\n")
    shutil.copytree(STORED, "miniature")
    Path("loras").mkdir()
    for number in range(10):
        shutil.copy(
            STORED / f"{('sea', 'dusk')[number % 2]}.safetensors", f"loras/{number}.safetensors"
        )
    for count in (20, 2000):
        write_pictures(Path(str(count)), "sea", count)
