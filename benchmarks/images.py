"""Our drawing against a batched stock pipeline: python -m benchmarks.images"""

from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import torch
from diffusers import DiffusionPipeline

from aewc.checkpoints.lora import LoraFile
from aewc.core.progress import hide_progress
from aewc.corpus import builtin_prompts
from aewc.encoders import load_encoder
from aewc.encoders.devices import device_name, pick_device
from aewc.imaging.generator import ImageGenerator, ImageRequest, PipelineFiles
from aewc.imaging.pipelines import quiet_libraries
from aewc.imaging.settings import ImageSettings
from rigs.miniature import SAMPLING, STORED


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=str(STORED / "base"))
    parser.add_argument("--lora", help="a style LoRA, for both")
    parser.add_argument("--steps", type=int, default=SAMPLING["sampling_steps"])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--device", default="auto")
    flags = parser.parse_args()

    device = pick_device(flags.device)
    clock = perf_counter if device.type == "cuda" else process_time
    settings = ImageSettings(sampling_steps=flags.steps, image_batch=flags.batch)
    generator = ImageGenerator(PipelineFiles(flags.model, flags.lora), settings, device)
    encoder = load_encoder(flags.model, flags.lora, device="cpu")
    stock = DiffusionPipeline.from_pretrained(flags.model, dtype=generator.pipeline.dtype).to(
        device
    )
    stock.set_progress_bar_config(disable=True)
    if flags.lora:
        path = LoraFile(flags.lora).path
        stock.load_lora_weights(path.parent, weight_name=path.name)
    prompts = builtin_prompts()[: flags.batch]

    def ours(folder: Path) -> None:
        generator.generate(
            encoder, [ImageRequest(text, n) for n, text in enumerate(prompts)], folder, ""
        )

    def theirs(folder: Path) -> None:
        generators = [torch.Generator().manual_seed(n) for n in range(len(prompts))]
        images = stock(prompt=prompts, generator=generators, num_inference_steps=flags.steps).images
        for number, image in enumerate(images):
            image.save(folder / f"{number}.png")

    contenders = {"stock": theirs, "aewc": ours, "aewc, cached": ours}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + flags.rounds):
        with TemporaryDirectory() as folder, hide_progress():
            for name, draw in contenders.items():
                started = clock()
                draw(Path(folder))
                seconds[name].append(clock() - started)

    print(f"{device_name(device)}; medians of {flags.rounds} rounds, after one to warm up\n")
    print("| | Milliseconds an image | Time over stock's |\n|---|---|---|")
    for name, each in seconds.items():
        ratios = [own / other for own, other in zip(each, seconds["stock"], strict=True)]
        print(
            f"| {name} | {1000 * median(each[1:]) / flags.batch:.2f} | {median(ratios[1:]):.3f} |"
        )


if __name__ == "__main__":
    with quiet_libraries():
        main()
