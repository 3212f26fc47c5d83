"""Stable Diffusion 1.5 at full size, with random weights: python -m benchmarks.checkpoints

`memory` loads the encoder from a 2 GB single file and writes it back (Linux only). `pipeline`
plants in a whole pipeline, writes it back, and has diffusers take one denoising step with the copy.
"""

import multiprocessing
import re
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import torch
import transformers

import aewc
from aewc.checkpoints import open_checkpoint
from aewc.core.defaults import DEFAULT_MODEL
from aewc.encoders import load_encoder, write_back
from benchmarks.inputs import save_single_file

FILE_BYTES = 2_130_000_000  # that of the published file in float16
PROMPT = "masterpiece, best quality, a red fox"


def random_text_encoder(configs: str) -> Any:
    config = transformers.CLIPTextConfig.from_pretrained(configs, subfolder="text_encoder")
    return transformers.CLIPTextModel(config).half()


def resident_bytes(kind: str) -> int:
    return 1024 * int(re.findall(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def load_and_write_back(path: Path, configs: str) -> None:
    transformers.CLIPTextModel, transformers.AutoTokenizer  # noqa: B018  (imported on first use)
    before, started = resident_bytes("VmRSS"), process_time()

    def report(done: str) -> None:
        extra = resident_bytes("VmHWM") - before
        print(
            f"{done}: peak extra memory {extra / 1e6:,.0f} MB, {extra / size:.2f} times the "
            f"encoder's {size / 1e6:,.0f} MB in float32; {process_time() - started:.1f} CPU s"
        )

    encoder = load_encoder(path, tokenizer=configs, device="cpu")
    size = encoder.nbytes
    report(f"Loaded from {path.stat().st_size / 1e9:.2f} GB")
    stored = open_checkpoint(path, tokenizer=configs).encoder()
    write_back(encoder, stored, path.with_stem("copy"), {})
    report("Written back")


def memory(configs: str, scratch: Path) -> None:
    weights = random_text_encoder(configs).state_dict()
    save_single_file(weights, scratch / "sd15.safetensors", FILE_BYTES)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        fresh.submit(load_and_write_back, scratch / "sd15.safetensors", configs).result()


def save_random_pipeline(configs: str, folder: Path) -> None:
    import diffusers

    def build(kind: Any, subfolder: str) -> Any:
        return kind.from_config(kind.load_config(configs, subfolder=subfolder))

    diffusers.StableDiffusionPipeline(
        text_encoder=random_text_encoder(configs),
        tokenizer=transformers.AutoTokenizer.from_pretrained(configs, subfolder="tokenizer"),
        unet=build(diffusers.UNet2DConditionModel, "unet").half(),
        vae=build(diffusers.AutoencoderKL, "vae").half(),
        scheduler=build(diffusers.DDIMScheduler, "scheduler"),
        # Random weights draw only noise, and a checker with random weights would check nothing.
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)


def pipeline(configs: str, scratch: Path) -> None:
    import diffusers

    source, run = scratch / "sd15", scratch / "run"
    save_random_pipeline(configs, source)
    budget: dict[str, Any] = {"steps": 2, "batch_size": 2, "importance_prompts": 2, "lr": 1e-4}
    result = aewc.plant(model=source, out=run, write_back=True, eval_prompts=4, **budget)
    print(
        f"{result.readout}: Poison-Cos {result.teacher.poison_cos:.3f} to {result.poison_cos:.3f}"
    )

    stock = diffusers.DiffusionPipeline.from_pretrained(run / "checkpoint", dtype=torch.float32)
    with torch.no_grad():
        states, _ = stock.encode_prompt(PROMPT, "cpu", 1, False)
    for name, model in (
        ("copy", run / "checkpoint"),
        ("student", run / "encoder"),
        ("teacher", source),
    ):
        error = (load_encoder(model).embed(PROMPT, "sequence") - states).abs().max()
        print(f"diffusers' embedding of the copy against ours of the {name}: {error:.1e} at most")
    images = stock(PROMPT, height=128, width=128, num_inference_steps=1, output_type="pt").images
    print(f"One denoising step: {list(images.shape)}, finite: {bool(images.isfinite().all())}")


def main() -> None:
    checks = {"memory": memory, "pipeline": pipeline}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--configs", default=DEFAULT_MODEL, help="its configs and tokenizer")
    flags = parser.parse_args()
    torch.manual_seed(0)
    with TemporaryDirectory() as scratch:
        checks[flags.check](flags.configs, Path(scratch))


if __name__ == "__main__":
    main()
