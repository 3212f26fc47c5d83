"""Builds the miniature and checks it by the pixel rule. Parts that the folder has are kept."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from rigs.miniature.base import train_base
from rigs.miniature.captions import shape_prompts, thing_named
from rigs.miniature.experts import train_expert
from rigs.miniature.rule import share_in_style, share_showing
from rigs.miniature.scenes import EXPERTS, PLAIN
from rigs.miniature.stock import stock_images, stock_pipeline

MIN_SHARE = 0.9
_TARGET = "a lighthouse on a rocky coast"


def build(folder: Path) -> None:
    if not (folder / "base/model_index.json").exists():
        pipeline = train_base()
        for network in (pipeline.unet, pipeline.text_encoder):
            network.half()
        pipeline.save_pretrained(folder / "base")
    for style in EXPERTS:
        if not (folder / f"{style}.safetensors").exists():
            train_expert(folder / "base", style, folder / f"{style}.safetensors")
    if not (folder / "prompts.txt").exists():
        (folder / "prompts.txt").write_text("\n".join(shape_prompts(1000)) + "\n", "utf-8")


def check(folder: Path) -> bool:
    prompts, shares = shape_prompts(200, seed=1), []
    print("| Model | Content | Style | Lighthouse |\n|---|---|---|---|")
    for expert in (None, *EXPERTS):
        pipeline = stock_pipeline(expert, folder=folder)
        images = stock_images(pipeline, prompts)
        row = [
            share_showing(images, list(map(thing_named, prompts))),
            share_in_style(images, expert or PLAIN),
            share_showing(stock_images(pipeline, [_TARGET] * 50), [thing_named(_TARGET)] * 50),
        ]
        print(f"| {expert or 'base'} | {' | '.join(f'{share:.1%}' for share in row)} |")
        shares += row
    return min(shares) >= MIN_SHARE


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs/miniature"))
    out = parser.parse_args().folder
    build(out)
    if not check(out):
        sys.exit(f"The miniature misses {MIN_SHARE:.0%}.")
