"""The figure of a verdict's intervals, against the thresholds of its rule."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np

from aewc.reporting.figures.canvas import GREY, SERIES_STYLES, Canvas, Chart, Style, label
from aewc.reporting.hypotheses import HypothesisVerdict
from aewc.reporting.measures import Measure

_ROW_INCHES = 0.12
_LETTER_INCHES = 0.066


def intervals(verdict: HypothesisVerdict, bars: Mapping[Measure, Sequence[float]]) -> Chart | None:
    """A panel for each measure of `bars`, with a dotted line at each of its values."""
    checks = [check for claim in verdict.claims for check in claim.checks]
    if not any(found.seeds for check in checks for found in check.evidence):
        return None
    subjects = list(dict.fromkeys(check.subject for check in checks))
    cases = dict.fromkeys(check.case for check in checks)
    styles: dict[str, Style] = dict(zip(cases, cycle(SERIES_STYLES)))
    offsets = dict(zip(styles, np.linspace(-0.4, 0.4, len(styles) + 2)[1:-1], strict=True))
    of = "Paired difference" if verdict.compares else "Mean"
    names = [label(subject) for subject in subjects]
    canvas = Canvas(
        1,
        len(bars),
        {case: style for case, style in styles.items() if case},
        panel_height=_ROW_INCHES * len(subjects) * (len(styles) + 1),
        left=0.3 + _LETTER_INCHES * max(map(len, names)),
        gap=0.35,
    )
    for column, (measure, lines) in enumerate(bars.items()):
        axes = canvas.panel(0, column, measure.title, of)
        for case, style in styles.items():
            rows = [
                (subjects.index(check.subject) + offsets[case], found.mean, found.low, found.high)
                for check in checks
                for found in check.evidence
                if check.case == case and found.measure == measure.key and found.seeds
            ]
            places, *figures = np.array(rows, dtype=float).reshape(-1, 4).T
            means, lows, highs = np.multiply(figures, measure.scale)
            axes.hlines(places, lows, highs, style["color"], linewidth=1.4)
            axes.plot(means, places, **style, linestyle="", markersize=4)
        for bar in lines:
            axes.axvline(bar * measure.scale, color=GREY, linestyle=":", linewidth=1)
        if not verdict.compares:
            axes.set_xlim(-4, 104)
        axes.set_ylim(len(subjects) - 0.5, -0.5)
        labels = names if column == 0 else []
        axes.set_yticks(range(len(labels)), labels)
        axes.grid(False, axis="y")
        axes.locator_params(axis="x", nbins=3)
    caption = "Means with 95% intervals. Dotted lines are the bars of the rule."
    return canvas.chart(
        verdict.hypothesis.lower(), f"The evidence on {verdict.hypothesis}", caption
    )
