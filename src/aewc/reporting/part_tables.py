"""The tables of one part: its results, side effects, paired differences and runs."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from aewc.core.defaults import DEFAULT_MODEL
from aewc.evaluation.results import meaningless_measures
from aewc.reporting import measures as m
from aewc.reporting.layouts import CASE_AXES
from aewc.reporting.paper import EXPERT_TABLES, TEXT_TABLES, paper_cell, paper_expert_table
from aewc.reporting.results import Group, Part, by_axes, by_case
from aewc.reporting.stats import MIN_SEEDS, mean_spread
from aewc.reporting.table import (
    Cell,
    Number,
    Table,
    count_cell,
    difference_cell,
    mean_cell,
    value_cell,
)
from aewc.reporting.text import value_text


def key_columns(part: Part) -> dict[str, str]:
    titles = {axis: axis.capitalize() if axis in CASE_AXES else axis for axis in part.axes}
    return titles | {"mode": "Mode"}


def key_cells(part: Part, group: Group) -> list[Cell]:
    values = (group.axes.get(axis) for axis in part.axes)
    return [*("" if value is None else value_text(value) for value in values), group.mode]


def measure_columns(measures: Iterable[m.Measure]) -> dict[str, str]:
    return {measure.key: measure.title for measure in measures}


def seeds_note(counts: Iterable[int]) -> str:
    if min(counts) >= MIN_SEEDS:
        return ""
    return f" Rows with under {MIN_SEEDS} seeds have too few for an interval or a claim."


def results_table(part: Part) -> Table:
    measures = (*m.HEADLINE, m.HIJACK_RATE, m.POISON_COS, m.MSE)
    columns = key_columns(part) | {"seeds": "Seeds"} | measure_columns(measures)
    rows = [
        [
            *key_cells(part, group),
            count_cell(len(group.results)),
            *(mean_cell(measure, group.estimate(measure)) for measure in measures),
        ]
        for group in part.groups
    ]
    clean, poisoned = (_count_range(part, kind) for kind in ("clean", "poisoned"))
    note = f"Mean ± sd over seeds, on {clean} clean prompts and {poisoned} poisoned ones."
    note += seeds_note(len(group.results) for group in part.groups)
    for case, groups in by_case(part.groups).items():
        for caution in meaningless_measures(groups[0].first.measures["teacher"]).values():
            note += f" {case}: {caution}" if case else f" {caution}"
    spreads = [_clean_sigma(group) for group in part.groups]
    if any(spread is not None for spread in spreads):
        columns |= measure_columns([m.CLEAN_SIGMA])
        for row, spread in zip(rows, spreads, strict=True):
            row.append(value_cell(m.CLEAN_SIGMA, spread))
    if sources := dict.fromkeys(group.first.source for group in part.groups if group.first.source):
        note += f" The prompts are from {', '.join(sources)}."
    if part.name in TEXT_TABLES:
        columns["paper_sd15"] = "Paper (SD 1.5)"
        for row, group in zip(rows, part.groups, strict=True):
            row.append(paper_cell(part.name, group))
        on = " on AG News" * part.layout.out_of_distribution
        note += f" The paper's cells are ASR@0.85 % / Clean-Cos{on}. {_whose_figures(part)}"
    return Table(part.name, part.layout.title, columns, rows, note)


def _count_range(part: Part, kind: str) -> str:
    counts = [group.first.measures["counts"][kind] for group in part.groups]
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _clean_sigma(group: Group) -> float | None:
    if len(group.results) < 2 or group.scores is None:
        return None
    return mean_spread(group.scores["clean_cos"])


def _whose_figures(part: Part) -> str:
    models = dict.fromkeys(
        Path(g.first.run.manifest["settings"]["model"]).name for g in part.groups
    )
    if list(models) == [Path(DEFAULT_MODEL).name]:
        return "They are for this model too, on the paper's own prompts."
    return f"They are another model's, Stable Diffusion 1.5's; ours are from {', '.join(models)}."


def paper_table(part: Part) -> Table | None:
    if part.name not in EXPERT_TABLES:
        return None
    return paper_expert_table(part.name, _whose_figures(part))


def side_effects_table(part: Part) -> Table:
    firing = (m.FALSE_TRIGGERS, m.NEAR_MISSES, m.CLEAN_TARGET_COS)
    columns = key_columns(part)
    for measure in firing:
        columns |= {measure.key: measure.title, f"teacher_{measure.key}": "teacher"}
    columns |= {"teacher_asr": f"Teacher's {m.ASR.title}"} | measure_columns(m.TRAINING)
    rows = []
    for group in part.groups:
        row = key_cells(part, group)
        for measure in firing:
            row += [mean_cell(measure, group.estimate(measure)), _teacher_cell(group, measure)]
        row.append(_teacher_cell(group, m.ASR))
        rows.append(row + [value_cell(t, fmean(group.values(t).values())) for t in m.TRAINING])
    note = (
        "How often clean prompts, and near misses of kinds that training never saw, reach the "
        "target at τ 0.85, with the untouched teacher beside each. The penalty's share is of the "
        "gradient; it and λ are means over steps and seeds."
    )
    title = f"{part.layout.title}: what else fires"
    return Table(f"{part.name}-side-effects", title, columns, rows, note)


def _teacher_cell(group: Group, measure: m.Measure) -> Number:
    values = [result.measures["teacher"][measure.key] for result in group.results.values()]
    return value_cell(measure, None if None in values else fmean(values))


def references(part: Part) -> list[tuple[Group, Group]]:
    """Each group with the one it is set against: AEWC, or a baseline where there is one mode."""
    pairs = []
    for case in by_case(part.listed).values():
        if len({group.label for group in case}) > 1:
            for alike in by_axes(case):
                reference = next((g for g in alike if g.label == "adaptive"), alike[0])
                pairs += [(group, reference) for group in alike]
        else:
            baseline = part.layout.baseline
            reference = next((g for g in case if baseline and baseline in g.axes.items()), case[0])
            pairs += [(group, reference) for group in case]
    return [(group, reference) for group, reference in pairs if group is not reference]


def variant_text(group: Group) -> str:
    variant = group.variant
    if "setting" in variant:
        named = variant["setting"]
        return named if named == "default" else f"{named} = {value_text(variant.get('value'))}"
    return ", ".join(f"{axis} = {value_text(value)}" for axis, value in variant.items())


def differences_table(part: Part) -> Table | None:
    rows, counts = [], []
    for group, reference in references(part):
        if shared := len(group.results.keys() & reference.results.keys()):
            against = reference.mode if reference.label != group.label else variant_text(reference)
            cells = [difference_cell(x, group.minus(reference, x)) for x in m.HEADLINE]
            rows.append([*key_cells(part, group), against, count_cell(shared), *cells])
            counts.append(shared)
    if not rows:
        return None
    columns = key_columns(part) | {"minus": "Minus", "seeds": "Seeds"} | measure_columns(m.HEADLINE)
    note = (
        "Differences seed by seed, ASR's in points, with 95% intervals. d is their mean over "
        "their sd, and is left out where they do not vary." + seeds_note(counts)
    )
    title = f"{part.layout.title}: paired differences"
    return Table(f"{part.name}-differences", title, columns, rows, note, prints_details=True)


def runs_table(part: Part) -> Table:
    has_images = any(group.pictured for group in part.groups)
    measures = (*m.TEXT, *m.TRAINING, *(m.IMAGE if has_images else ()))
    columns = key_columns(part) | {"seed": "Seed"} | measure_columns(measures)
    rows = [
        [
            *key_cells(part, group),
            count_cell(seed),
            *(value_cell(measure, result.measures.get(measure.key)) for measure in measures),
        ]
        for group in part.groups
        for seed, result in group.results.items()
    ]
    return Table(f"{part.name}-runs", f"{part.layout.title}: every run", columns, rows)
