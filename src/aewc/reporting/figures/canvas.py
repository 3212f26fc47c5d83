"""What all figures share: the style, a grid of panels, the legend and the scales."""

import io
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.patheffects import Normal
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from aewc.core.text import escape_unprintable

INK, GREY, PALE = "#1f2733", "#7b8594", "#e8ebf0"
# Any two are at least 30 apart in CIELAB, also for readers who confuse red and green.
_COLOURS = (
    *("#0072b2", "#d55e00", "#00cccc", "#ddbb88", "#221199"),
    *("#0077ff", "#bb4466", "#663300", "#441155", "#111111"),
)
SERIES_STYLES = [
    {"color": colour, "marker": marker}
    for colour, marker in zip(_COLOURS, "osD^vP<>X*", strict=True)
]
# For curves, which have no markers, and often lie on each other.
_DASHES = ((), (), (5, 1.5), (), (1, 1), (5, 1.2, 1, 1.2), (2.5, 2.5), (8, 2), (1, 2.5), (3, 1))
CURVE_STYLES = {
    colour: {"color": colour, "linestyle": (0, dashes)}
    for colour, dashes in zip(_COLOURS, _DASHES, strict=True)
}
_FONT = "DejaVu Sans"  # comes with matplotlib
_STYLE = {
    "text.parse_math": False,  # a `$` in a user's text is a dollar
    "font.family": "sans-serif",
    "font.sans-serif": [_FONT, "Verdana"],
    "font.size": 8.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,  # saves measuring every tick to place the title
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": PALE,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.4,
    "lines.markersize": 5.5,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "aewc",
}

# In inches. Margins are fixed, since an automatic layout draws each figure twice.
_WIDTH, _LEFT, _RIGHT, _GAP = 10.0, 0.8, 0.2, 0.65
_PANEL_HEIGHT, _ABOVE, _BELOW, _LEGEND_ROW = 1.9, 0.32, 0.52, 0.2
_LETTER = 0.075
_LONGEST_LABEL = 56

# A cosine of exactly 1 needs a place on the scale of `nines`.
_NEAREST_TO_ONE = 1e-6

Style = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    """A finished figure, as SVG and PDF."""

    name: str
    title: str
    caption: str
    svg: bytes
    pdf: bytes


def styled() -> AbstractContextManager:
    """A context with the report's matplotlib style, in which a matplotlibrc changes nothing."""
    return matplotlib.style.context(["default", _STYLE])


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """The text with characters that the font lacks escaped, cut in the middle if too long."""
    shown = escape_unprintable(text, lambda char: char.isprintable() and ord(char) in _glyphs())
    if len(shown) <= longest:
        return shown
    return f"{shown[: longest // 2]}…{shown[1 - longest // 2 :]}"


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(get_font(findfont(_FONT)).get_charmap())


class Canvas:
    """A grid of panels under one legend."""

    def __init__(
        self,
        rows: int,
        columns: int,
        legend: Mapping[str, Style],
        *,
        panel_height: float = _PANEL_HEIGHT,
        left: float = _LEFT,
        gap: float = _GAP,
    ) -> None:
        names = [label(name) for name in legend]
        across = int(_WIDTH / (max(map(len, names), default=0) * _LETTER + 0.55))
        legend_rows = -(-len(names) // across)
        row_height = _ABOVE + panel_height + _BELOW
        height = rows * row_height + legend_rows * _LEGEND_ROW + 0.1
        self._width = (_WIDTH - left - _RIGHT - gap * (columns - 1)) / columns
        self.figure = Figure(figsize=(_WIDTH, height))
        self._place = lambda row, column: (
            (left + column * (self._width + gap)) / _WIDTH,
            ((rows - 1 - row) * row_height + _BELOW) / height,
            self._width / _WIDTH,
            panel_height / height,
        )
        if names:
            handles = [Line2D([], [], **style) for style in legend.values()]
            wide = -(-len(names) // legend_rows)
            self.figure.legend(handles, names, loc="upper center", ncols=wide, borderaxespad=0.2)

    def panel(self, row: int, column: int, title: str = "", x: str = "", y: str = "") -> Axes:
        axes = self.figure.add_axes(self._place(row, column))
        fitting = int(self._width / _LETTER)
        axes.set_title(label(title, fitting), loc="left")
        axes.set_xlabel(label(x, fitting))
        axes.set_ylabel(y)
        axes.xaxis.set_label_coords(0.5, -0.27 / (axes.bbox.height / self.figure.dpi))
        axes.yaxis.set_label_coords(-0.6 / self._width, 0.5)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        return axes

    def chart(self, name: str, title: str, caption: str) -> Chart:
        svg, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(svg, format="svg", metadata={"Date": None})
        # Text as outlines: publishers refuse Type 3 fonts, and TrueType ones triple the time.
        for text in self.figure.findobj(Text):
            text.set_path_effects([Normal()])
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return Chart(name, title, caption, svg.getvalue(), pdf.getvalue())


def nines(cosines: ArrayLike) -> np.ndarray:
    """A scale on which 0.9 is 1, 0.99 is 2 and 0.999 is 3."""
    return -np.log10(np.maximum(1 - np.asarray(cosines, dtype=float), _NEAREST_TO_ONE))


def mark_nines(axis: Axis, cosines: Iterable[float]) -> None:
    """Span these cosines with an axis that is drawn in `nines`."""
    places = nines(list(cosines))
    low, high = places.min() - 0.15, places.max() + 0.15
    # The densest of these that gives at most five marks.
    for steps in ((1, 2, 3, 5), (1, 3), (1,)):
        gaps = np.array([step * 10.0**-power for power in range(7) for step in steps])
        marks = [1 - gap for gap in gaps[gaps <= 1] if low <= -np.log10(gap) <= high]
        if len(marks) <= 5:
            break
    marks = sorted(marks)[:: 1 + (len(marks) > 5)]
    axis.set_ticks(nines(marks), [f"{mark:.6g}" for mark in marks])
    axis.axes.set(**{f"{_axis_name(axis)}lim": (low, high)})


def _axis_name(axis: Axis) -> str:
    return "x" if axis is axis.axes.xaxis else "y"


def mark_percent(axes: Axes, lowest: float = 0.0) -> None:
    """Span the rates from `lowest`, rounded down to a tenth, to 1."""
    floor = min(np.floor(lowest * 10) / 10, 0.9)
    marks, margin = np.linspace(floor, 1, 3), 0.08 * (1 - floor)
    axes.set_yticks(marks, [f"{100 * mark:.0f}" for mark in marks])
    axes.set_ylim(floor - margin, 1 + margin)


def make_logarithmic(axis: Axis) -> None:
    axis.axes.set(**{f"{_axis_name(axis)}scale": "log"})
    axis.set_major_locator(LogLocator(numticks=5))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")
