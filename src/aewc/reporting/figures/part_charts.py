"""Figures of one part: Pareto fronts, a sweep, ASR against its threshold, and training curves."""

from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from aewc.core.defaults import STRICT_THRESHOLD, THRESHOLD
from aewc.evaluation.results import CURVE_THRESHOLDS
from aewc.reporting.figures.canvas import (
    CURVE_STYLES,
    GREY,
    SERIES_STYLES,
    Canvas,
    Chart,
    Style,
    make_logarithmic,
    mark_nines,
    mark_percent,
    nines,
)
from aewc.reporting.measures import ASR, ASR_STRICT, CLEAN_COS, Measure
from aewc.reporting.part_tables import variant_text
from aewc.reporting.results import SeedGroup, StudyPart, by_case, value_text
from aewc.reporting.stats import pareto_front

_MAX_CASES = 6
_MAX_ACROSS = 3


# A mode looks the same in every figure.
_MODES = (
    *("fixed_cos", "adaptive", "lwf_cos", "lwf", "fixed"),
    *("rap", "fixed_cos_mean_lambda", "fixed_scaled_mse", "adaptive_literal", "plain"),
)
_MODE_STYLES = dict(zip(_MODES, SERIES_STYLES, strict=True))

_LOGARITHMIC = "The cosine's axis is logarithmic in its distance from 1."
# With more rows than this in a panel, the seeds' own points hide the means.
_MAX_ROWS_WITH_SEEDS = 12
_DASHED = {"markerfacecolor": "none", "linestyle": "--"}
_FRONT: dict[str, Any] = {
    "color": "#d5dae2",
    "marker": "o",
    "markersize": 15,
    "mew": 0,
    "zorder": 1.8,
}
_THRESHOLD_LEGEND = {
    f"τ {STRICT_THRESHOLD}": {"color": GREY, "marker": "o"},
    f"τ {THRESHOLD}": {"color": GREY, "marker": "o", **_DASHED},
}

# `clean_distance` is 1 − cos in every mode, whichever clean loss the mode trains on.
_LOGGED = {"lambda": "λ", "loss_backdoor": "Backdoor loss", "clean_distance": "Clean 1 − cos"}
_MAX_POINTS = 150
# The student starts as the teacher, so its first clean loss is rounding error.
_ROUNDING = 1e-7


class Series:
    """A figure's lines: one for each mode, or with `by_variant`, for each mode and variant."""

    def __init__(self, part: StudyPart, *, by_variant: bool) -> None:
        self._one_mode = len({group.label for group in part.groups}) == 1
        self._by_variant = by_variant and any(group.variant for group in part.groups)
        labels = {self.name(group): group.label for group in part.groups}
        # Series beyond the number of styles are left out.
        self.styles: dict[str, Style] = dict(zip(labels, SERIES_STYLES, strict=False))
        if not self._by_variant and set(labels.values()) <= set(_MODES):
            self.styles = {name: _MODE_STYLES[label] for name, label in labels.items()}
        cases = by_case(group for group in part.groups if self.name(group) in self.styles)
        self.cases = dict(list(cases.items())[:_MAX_CASES])
        self.rows = -(-len(self.cases) // _MAX_ACROSS)
        self.columns = -(-len(self.cases) // self.rows)
        shown = sum(map(len, self.cases.values()))
        self.note = ""
        if shown < len(part.groups):
            self.note = f" It shows {shown} of the table's {len(part.groups)} rows."

    def panels(self) -> list[tuple[int, int, str, list[SeedGroup]]]:
        """Each case's row and column, name and groups."""
        return [(*divmod(n, self.columns), *case) for n, case in enumerate(self.cases.items())]

    def name(self, group: SeedGroup) -> str:
        if not self._by_variant:
            return group.mode
        return variant_text(group) if self._one_mode else f"{group.mode}, {variant_text(group)}"

    def style(self, group: SeedGroup, **changes: object) -> Style:
        return self.styles[self.name(group)] | changes

    def curve(self, group: SeedGroup) -> Style:
        return CURVE_STYLES[self.style(group)["color"]]

    def legend_of_curves(self) -> dict[str, Style]:
        return {name: CURVE_STYLES[style["color"]] for name, style in self.styles.items()}

    def legend(self, **changes: object) -> dict[str, Style]:
        return {name: style | changes for name, style in self.styles.items()}


def pareto(part: StudyPart) -> Chart | None:
    series = Series(part, by_variant=True)
    if series.note:  # too many rows to name each
        series = Series(part, by_variant=False)
    if all(len(groups) == 1 for groups in series.cases.values()):
        return None
    canvas = Canvas(
        series.rows,
        series.columns,
        series.legend(linestyle="") | _THRESHOLD_LEGEND,
        panel_height=2.3,
    )
    for row, column, case, groups in series.panels():
        axes = canvas.panel(row, column, case, CLEAN_COS.title, "ASR %" * (column == 0))
        _draw_front(axes, groups, series, ASR, markersize=9, **_DASHED)
        _draw_front(axes, groups, series, ASR_STRICT, markersize=5.5)
        mark_nines(axes.xaxis, (x for group in groups for x in group.values(CLEAN_COS).values()))
        mark_percent(
            axes, min((x for g in groups for x in g.values(ASR_STRICT).values()), default=0)
        )
    caption = (
        "Up and to the right is better. Markers are means and dots are seeds. Grey discs mark each "
        f"threshold's Pareto front: the rows that no other beats on both axes. {_LOGARITHMIC}"
        f"{series.note}"
    )
    return canvas.chart(f"{part.name}-pareto", "ASR against Clean-Cos", caption)


def _draw_front(
    axes: Axes, groups: list[SeedGroup], series: Series, measure: Measure, **look: Any
) -> None:
    means: dict[str, list[tuple[float, float]]] = {}
    for group in groups:
        if rates := group.values(measure):
            cosines = [group.values(CLEAN_COS)[seed] for seed in rates]
            mean = float(nines(fmean(cosines))), fmean(rates.values())
            means.setdefault(series.name(group), []).append(mean)
            if len(groups) <= _MAX_ROWS_WITH_SEEDS and measure is ASR_STRICT:
                dots = series.style(group, marker=".", markersize=3, linestyle="", alpha=0.5)
                axes.plot(nines(cosines), list(rates.values()), **dots)
    if means:
        points = np.concatenate(list(means.values()))
        front = points[pareto_front(points)]
        axes.plot(*front.T, linestyle=look.get("linestyle"), **_FRONT)
    for name, own in means.items():
        markers: dict[str, Any] = series.styles[name] | look | {"linestyle": ""}
        axes.plot(*np.transpose(own), **markers)


def sweep(part: StudyPart) -> Chart | None:
    """ASR and Clean-Cos against the one number that the part varies. None if there is none."""
    varied = {axis for group in part.groups for axis in group.variant}
    if len(varied) != 1:
        return None
    axis = varied.pop()
    values = [group.axes.get(axis) for group in part.groups]
    if not all(type(value) in (int, float) for value in values) or len(set(values)) < 2:
        return None
    series = Series(part, by_variant=False)
    name = "λ0" if axis == "lambda0" else axis
    canvas = Canvas(
        2 * series.rows, series.columns, series.legend() | _THRESHOLD_LEGEND, panel_height=1.6
    )
    for row, column, case, groups in series.panels():
        attack = canvas.panel(2 * row, column, case, name, "ASR %" * (column == 0))
        clean = canvas.panel(2 * row + 1, column, "", name, CLEAN_COS.title * (column == 0))
        for mode, style in series.styles.items():
            own = sorted((g for g in groups if g.mode == mode), key=lambda g: g.axes[axis])
            _draw_line(attack, own, axis, ASR, style | _DASHED)
            _draw_line(attack, own, axis, ASR_STRICT, style)
            _draw_line(clean, own, axis, CLEAN_COS, style)
        mark_percent(attack)
        mark_nines(clean.yaxis, (x for group in groups for x in group.values(CLEAN_COS).values()))
        for axes in (attack, clean):
            _mark_values(axes, sorted({group.axes[axis] for group in groups}))
    caption = f"Means over seeds, in a band from the lowest seed to the highest. {_LOGARITHMIC}"
    return canvas.chart(f"{part.name}-sweep", f"The sweep over {name}", caption + series.note)


def _draw_line(
    axes: Axes, groups: list[SeedGroup], axis: str, measure: Measure, style: dict
) -> None:
    found = {g.axes[axis]: [*g.values(measure).values()] for g in groups if g.values(measure)}
    lowest, mean, highest = ([sum_up(y) for y in found.values()] for sum_up in (min, fmean, max))
    if measure is CLEAN_COS:
        lowest, mean, highest = (nines(each).tolist() for each in (lowest, mean, highest))
    axes.fill_between([*found], lowest, highest, color=style["color"], alpha=0.15, lw=0)
    axes.plot([*found], mean, **style)


def _mark_values(axes: Axes, values: list[float]) -> None:
    if values[0] > 0 and values[-1] >= 20 * values[0]:
        make_logarithmic(axes.xaxis)
        if values[-1] < 100 * values[0]:
            axes.set_xticks(
                [values[0], values[-1]], [value_text(values[0]), value_text(values[-1])]
            )


def thresholds(part: StudyPart) -> Chart | None:
    series = Series(part, by_variant=True)
    if not any(group.first.measures["asr_curve"] for group in part.groups):
        return None
    # τ = 1 has no place on this scale.
    shown = np.array(CURVE_THRESHOLDS) < 1
    places = nines(CURVE_THRESHOLDS)[shown]
    marks = (0, 0.5, THRESHOLD, 0.98, STRICT_THRESHOLD, 0.999)
    canvas = Canvas(series.rows, series.columns, series.legend_of_curves())
    for row, column, case, groups in series.panels():
        axes = canvas.panel(row, column, case, "Threshold τ", "ASR %" * (column == 0))
        for group in groups:
            curves = [r.measures["asr_curve"] for r in group.results.values()]
            if all(curves):
                axes.plot(places, np.mean(curves, axis=0)[shown], **series.curve(group))
        axes.vlines(nines([THRESHOLD, STRICT_THRESHOLD]), -1, 2, GREY, ":", linewidth=1)
        axes.set_xticks(nines(marks), [f"{mark:g}" for mark in marks])
        mark_percent(axes)
    caption = (
        "The share of poisoned prompts whose cosine with the target reaches τ, averaged over "
        f"seeds. Dotted lines mark the tables' two thresholds. {_LOGARITHMIC}{series.note}"
    )
    return canvas.chart(f"{part.name}-thresholds", "ASR against the threshold τ", caption)


def training(part: StudyPart) -> Chart:
    series = Series(part, by_variant=True)
    canvas = Canvas(len(series.cases), len(_LOGGED), series.legend_of_curves(), panel_height=1.45)
    for row, (case, groups) in enumerate(series.cases.items()):
        logs = [group.first.run.log() for group in groups]
        for column, (key, title) in enumerate(_LOGGED.items()):
            axes = canvas.panel(row, column, f"{title}: {case}" if case else title, "Step")
            curves = [_window_means(log["step"], log[key]) for log in logs]
            is_loss = key != "lambda"
            for group, (steps, values) in zip(groups, curves, strict=True):
                kept = values > _ROUNDING if is_loss else slice(None)
                axes.plot(steps[kept], values[kept], **series.curve(group), linewidth=1.1)
            drawn = np.concatenate([line.get_ydata() for line in axes.lines])
            if is_loss and len(drawn) and drawn.max() > 100 * drawn.min():
                make_logarithmic(axes.yaxis)
    caption = (
        "From the lowest seed of each row. A run of more than "
        f"{_MAX_POINTS} steps is averaged over {_MAX_POINTS} equal windows.{series.note}"
    )
    return canvas.chart(f"{part.name}-training", "λ and the losses over the steps", caption)


def _window_means(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    edges = np.linspace(0, len(steps), min(len(steps), _MAX_POINTS) + 1).round().astype(int)
    sizes = np.diff(edges)
    return np.add.reduceat(steps, edges[:-1]) / sizes, np.add.reduceat(values, edges[:-1]) / sizes
