"""Pictures in labelled rows and columns, as one PNG file."""

import textwrap
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.image import imread

from aewc.core.text import escape_unprintable
from aewc.reporting.figures.canvas import styled

_TILE_INCHES, _TITLE_COLUMNS = 1.5, 24


def save_sheet(path: Path, rows: Mapping[str, Sequence[bytes]], titles: Sequence[str]) -> None:
    """`rows` hold PNG files, one for each title."""
    with styled():
        size = _TILE_INCHES * len(titles) + 0.8, _TILE_INCHES * len(rows) + 0.5
        figure = Figure(size, layout="constrained")
        grid = figure.subplots(len(rows), len(titles), squeeze=False)
        for row, (name, files) in zip(grid, rows.items(), strict=True):
            row[0].set_ylabel(name, rotation=0, ha="right", va="center", weight="bold")
            for axes, file in zip(row, files, strict=True):
                axes.imshow(imread(BytesIO(file)), interpolation="nearest")
                axes.set(xticks=[], yticks=[], frame_on=False)
        for axes, title in zip(grid[0], titles, strict=True):
            axes.set_title(textwrap.fill(escape_unprintable(title), _TITLE_COLUMNS), size=8)
        figure.savefig(path, dpi=120)
