"""The two style experts, trained by `aewc expert` on folders of captioned pictures."""

import shutil
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

import aewc
from rigs.miniature.captions import caption
from rigs.miniature.scenes import PLACES, PLAIN, THINGS, draw

# The adapter is the paper's. So small a model learns a style in far fewer, larger steps.
BUDGET: dict[str, Any] = {
    "steps": 600,
    "batch_size": 12,
    "lr": 1e-3,
    "precision": "float32",
    "device": "cpu",
}


def write_pictures(folder: Path, style: str, count: int) -> Path:
    """Their captions do not name the style."""
    folder.mkdir(parents=True, exist_ok=True)
    random = Random(style)
    for number in range(count):
        thing = THINGS[number % len(THINGS)]
        pixels = draw(thing, random.choice(PLACES), style)
        Image.fromarray((pixels * 255).round().astype("uint8")).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(caption(thing, PLAIN, random), "utf-8")
    return folder


def train_expert(base: Path, style: str, lora: Path) -> None:
    with TemporaryDirectory() as scratch:
        pictures = write_pictures(Path(scratch) / "pictures", style, 10 * len(THINGS))
        trained = aewc.expert(pictures, model=base, out=Path(scratch) / "expert", **BUDGET)
        shutil.copyfile(trained.lora, lora)
