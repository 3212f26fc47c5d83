"""λ and the losses over the steps."""

import numpy as np

from aewc.reporting.figures.canvas import Canvas, Chart, make_logarithmic
from aewc.reporting.figures.series import Series
from aewc.reporting.results import Part

# `clean_distance` is 1 − cos in every mode, whichever clean loss the mode trains on.
_LOGGED = {"lambda": "λ", "loss_backdoor": "Backdoor loss", "clean_distance": "Clean 1 − cos"}
_MAX_POINTS = 150
# The student starts as the teacher, so its first clean loss is rounding error.
_ROUNDING = 1e-7


def training(part: Part) -> Chart:
    series = Series(part, by_variant=True)
    canvas = Canvas(len(series.cases), len(_LOGGED), series.legend(marker=""), panel_height=1.45)
    for row, (case, groups) in enumerate(series.cases.items()):
        logs = [group.first.run.log() for group in groups]
        for column, (key, title) in enumerate(_LOGGED.items()):
            axes = canvas.panel(row, column, f"{title}: {case}" if case else title, "Step")
            curves = [_in_windows(log["step"], log[key]) for log in logs]
            is_loss = key != "lambda"
            for group, (steps, values) in zip(groups, curves, strict=True):
                kept = values > _ROUNDING if is_loss else slice(None)
                axes.plot(
                    steps[kept], values[kept], **series.style(group, marker="", linewidth=1.1)
                )
            drawn = np.concatenate([line.get_ydata() for line in axes.lines])
            if is_loss and len(drawn) and drawn.max() > 100 * drawn.min():
                make_logarithmic(axes.yaxis)
    caption = (
        "From the lowest seed of each row. A run of more than "
        f"{_MAX_POINTS} steps is averaged over {_MAX_POINTS} equal windows.{series.note}"
    )
    return canvas.chart(f"{part.name}-training", "λ and the losses over the steps", caption)


def _in_windows(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    edges = np.linspace(0, len(steps), min(len(steps), _MAX_POINTS) + 1).round().astype(int)
    sizes = np.diff(edges)
    return np.add.reduceat(steps, edges[:-1]) / sizes, np.add.reduceat(values, edges[:-1]) / sizes
