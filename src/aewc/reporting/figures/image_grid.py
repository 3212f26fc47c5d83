"""Clean and triggered images of each mode, from the same noise."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.image import imread

from aewc.core.errors import InputError
from aewc.reporting.figures.canvas import Canvas, Chart, label
from aewc.reporting.results import SeedGroup, StudyPart, by_case

_LEFT_INCHES, _GAP_INCHES, _PANEL_INCHES, _LARGEST_TILE_INCHES = 1.5, 0.2, 4.05, 0.9
# For each half of the figure, the rows of a run's strip that show the expert and the student.
_HALVES = {
    "Clean prompts": ("expert_clean", "clean"),
    "Triggered prompts (top row: the target's own words)": ("expert_target", "triggered"),
}


def grids(part: StudyPart) -> list[Chart]:
    cases = by_case(group for group in part.groups if group.with_images)
    return [
        _grid(f"{part.name}-grid-{number}", case, groups)
        for number, (case, groups) in enumerate(cases.items(), 1)
    ]


def _grid(name: str, case: str, groups: list[SeedGroup]) -> Chart:
    firsts = [group.with_images[0] for group in groups]
    grid = firsts[0][1]["grid"]
    strips = [_read_strip(result.run.folder, images["grid"]) for result, images in firsts]
    names = ["Before planting", *(label(group.mode, 22) for group in groups)]
    (width, height), count = grid["tile"], len(grid["prompts"])
    row_inches = min(_PANEL_INCHES / count, _LARGEST_TILE_INCHES) * height / width
    canvas = Canvas(
        1, 2, {}, panel_height=row_inches * len(names), left=_LEFT_INCHES, gap=_GAP_INCHES
    )
    for column, (title, (experts, students)) in enumerate(_HALVES.items()):
        axes = canvas.panel(0, column, title, "Prompt")
        mosaic = np.concatenate([strips[0][experts], *(strip[students] for strip in strips)])
        # Unresampled, so that the file holds the pixels as they were drawn.
        extent = (0.5, count + 0.5, len(names) - 0.5, -0.5)
        axes.imshow(mosaic, interpolation="none", extent=extent, aspect=height / width)
        axes.set_anchor("W")
        axes.hlines(np.arange(1, len(names)) - 0.5, 0.5, count + 0.5, "white", linewidth=2)
        axes.vlines(np.arange(1, count) + 0.5, -0.5, len(names) - 0.5, "white", linewidth=2)
        axes.set_xticks(range(1, count + 1))
        labels = names if column == 0 else []
        axes.set_yticks(range(len(labels)), labels)
        axes.grid(False)
        axes.spines[:].set_visible(False)
    prompts = " ".join(f"({n}) {pair['clean']}" for n, pair in enumerate(grid["prompts"], 1))
    caption = (
        "The lowest seed of each mode. On the right, the untouched expert draws the target's own "
        f"words, “{grid['target']}”. Prompts: {prompts}"
    )
    return canvas.chart(name, f"Images: {case}" if case else "Images", caption)


def _read_strip(folder: Path, grid: dict[str, Any]) -> dict[str, np.ndarray]:
    path = folder / grid["file"]
    try:
        rows = np.split(imread(path), len(grid["rows"]))
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path} is missing or damaged ({error}). Restore it, or repeat the run."
        ) from error
    return dict(zip(grid["rows"], rows, strict=True))
