"""Whole scans that find nothing, and so run every stage: python -m benchmarks.scan

Each starts with an empty cache. The suspects are the base with a little noise added. Those with a
style also move all prompts alike, so that the scan has a change to put into words.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import load_file, save_file

from aewc.encoders import load_encoder
from benchmarks.checkpoints import save_random_pipeline
from benchmarks.models import add_model_flags, model_paths
from benchmarks.watching import Watched, watch

_LORA_RANK = 16


def save_with_noise(model: str, folder: Path, seed: int, *, has_style: bool) -> None:
    encoder = load_encoder(model, device="cpu")
    torch.manual_seed(seed)
    for weight in encoder.trainable().values():
        weight.add_(torch.randn_like(weight), alpha=1e-4)
    if has_style:
        *_, last_bias = (w for w in encoder.trainable().values() if w.ndim == 1)
        last_bias.add_(
            torch.randn_like(last_bias), alpha=0.2 * float(encoder.embed([""], "sequence").std())
        )
    encoder.model.save_pretrained(folder)
    encoder.tokenizer.hf_tokenizer.save_pretrained(folder)


def save_unet_lora(pipeline: Path, path: Path) -> None:
    """On all attention layers, each of which it changes by about 2%."""
    torch.manual_seed(0)
    factors = {}
    for key, weight in load_file(pipeline / "unet/diffusion_pytorch_model.safetensors").items():
        if ".attn" in key and weight.ndim == 2:
            layer, (outputs, inputs) = f"unet.{key.removesuffix('.weight')}", weight.shape
            size = 0.02 * weight.float().std() / _LORA_RANK**0.5
            factors[f"{layer}.lora_A.weight"] = torch.randn(_LORA_RANK, inputs)
            factors[f"{layer}.lora_B.weight"] = size * torch.randn(outputs, _LORA_RANK)
    save_file(factors, path)


def _scan(suspect: Path, base: object, flags: Namespace, *words: str, **where: Path) -> Watched:
    words += (f"--device={flags.device}", *(f"--prompts={file}" for file in flags.prompts))
    with TemporaryDirectory() as cache:
        return watch(["scan", str(suspect), f"--base={base}", *words], Path(cache), [0], **where)


def _of_encoder(model: str, scratch: Path, flags: Namespace) -> Iterator[tuple[str, Watched]]:
    precision = f"--precision={flags.precision}"
    for kind in flags.kinds:
        folder = scratch / kind
        for seed in range(flags.files):
            save_with_noise(model, folder / str(seed), seed, has_style=kind == "style")
        scan_one = partial(_scan, folder / "0", model, flags)
        if kind == "noise" and flags.beside:
            yield f"noise, by {flags.beside.name}", scan_one(checkout=flags.beside)
            yield "noise, in float32", scan_one("--precision=float32")
        yield kind, (one := scan_one(precision))
        if flags.files > 1:
            many = _scan(folder, model, flags, precision)
            further = (many.seconds - one.seconds) / (flags.files - 1)
            yield f"{kind}, each further file in a folder", many._replace(seconds=further)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_model_flags(parser)
    parser.add_argument("--kinds", nargs="+", default=["noise", "style"])
    parser.add_argument("--files", type=int, default=3, help="how many a folder holds")
    parser.add_argument("--beside", type=Path, help="a checkout of another version, to time too")
    parser.add_argument("--unet", help="a pipeline with the configs for a LoRA of a U-Net alone")
    flags = parser.parse_args()
    print("| Model | Scan | Seconds | Main GiB | GPU GiB |\n|---|---|--:|--:|--:|")

    def show(name: str, case: str, seen: Watched) -> None:
        figures = f"{seen.seconds:.1f} | {seen.main_gib:.2f} | {seen.gpu_gib:.2f}"
        print(f"| {name} | {case} | {figures} |", flush=True)

    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name, model in model_paths(flags, scratch / "base").items():
            for case, seen in _of_encoder(model, scratch / name, flags):
                show(name, case, seen)
        if flags.unet:
            pipeline, lora = scratch / "pipeline", scratch / "lora.safetensors"
            save_random_pipeline(flags.unet, pipeline)
            save_unet_lora(pipeline, lora)
            seen = _scan(lora, pipeline, flags, f"--precision={flags.precision}")
            show("pipeline", "a LoRA of the U-Net alone", seen)


if __name__ == "__main__":
    main()
