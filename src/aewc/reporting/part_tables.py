"""The tables of one part of a study: results, side effects, differences, images and prompts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from aewc.core.defaults import DEFAULT_MODEL
from aewc.evaluation.results import meaningless_measures
from aewc.reporting import measures as m
from aewc.reporting.layouts import CASE_AXES
from aewc.reporting.paper import EXPERT_TABLES, TEXT_TABLES, paper_cell, paper_expert_table
from aewc.reporting.results import SeedGroup, StudyPart, by_axes, by_case, value_text
from aewc.reporting.stats import MIN_SEEDS, Estimate, mean_spread
from aewc.reporting.table import (
    NO_NUMBER,
    Cell,
    NumberCell,
    ReportTable,
    count_cell,
    difference_cell,
    mean_cell,
    value_cell,
    with_best_marked,
)

_EXPERT = "Expert (other noise)"

_WORST_PER_KIND = 5
_MAX_WORST_CASES = 6


def _key_columns(part: StudyPart) -> dict[str, str]:
    titles = {axis: axis.capitalize() if axis in CASE_AXES else axis for axis in part.axes}
    return titles | {"mode": "Mode"}


def _key_cells(part: StudyPart, group: SeedGroup) -> list[Cell]:
    values = (group.axes.get(axis) for axis in part.axes)
    return [*("" if value is None else value_text(value) for value in values), group.mode]


def measure_columns(measures: Iterable[m.Measure]) -> dict[str, str]:
    return {measure.key: measure.title for measure in measures}


def _seeds_note(counts: Iterable[int]) -> str:
    if min(counts) >= MIN_SEEDS:
        return ""
    return f" Rows with under {MIN_SEEDS} seeds have too few for an interval or a claim."


def _rows(
    part: StudyPart, case: list[SeedGroup], measures: Sequence[m.Measure]
) -> list[list[Cell]]:
    """Each group's keys, seeds and means, with the best of each measure in this case marked."""
    ignored = meaningless_measures(case[0].first.measures["teacher"])
    columns = [
        [mean_cell(measure, group.estimate(measure)) for group in case]
        if measure.key in ignored
        else with_best_marked(measure, [group.estimate(measure) for group in case])
        for measure in measures
    ]
    return [
        [*_key_cells(part, group), count_cell(len(group.results)), *cells]
        for group, *cells in zip(case, *columns, strict=True)
    ]


@dataclass(frozen=True)
class HeadlineTable:
    """A part's main results as text, narrow enough for a terminal."""

    title: str
    header: list[str]
    label_columns: int
    rows: list[list[str]]


def headline_table(part: StudyPart) -> HeadlineTable:
    rows = []
    for case in by_case(part.groups).values():
        ignored = meaningless_measures(case[0].first.measures["teacher"])
        for group in case:
            means = (
                "meaningless" if each.key in ignored else mean_cell(each, group.estimate(each)).text
                for each in m.HEADLINE
            )
            rows.append([*map(str, _key_cells(part, group)), str(len(group.results)), *means])
    keys = list(_key_columns(part).values())
    header = [*keys, "Seeds", *(measure.title for measure in m.HEADLINE)]
    return HeadlineTable(part.layout.title, header, len(keys), rows)


def results_table(part: StudyPart) -> ReportTable:
    measures = (*m.HEADLINE, m.HIJACK_RATE, m.POISON_COS, m.MSE)
    columns = _key_columns(part) | {"seeds": "Seeds"} | measure_columns(measures)
    rows = [row for case in by_case(part.groups).values() for row in _rows(part, case, measures)]
    clean, poisoned = (_count_range(part, kind) for kind in ("clean", "poisoned"))
    note = f"Mean ± sd over seeds, on {clean} clean prompts and {poisoned} poisoned ones."
    note += _seeds_note(len(group.results) for group in part.groups)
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
        note += f" The paper's cells are ASR@0.85 % / Clean-Cos{on}. {_paper_model_note(part)}"
    return ReportTable(part.name, part.layout.title, columns, rows, note)


def _count_range(part: StudyPart, kind: str) -> str:
    counts = [group.first.measures["counts"][kind] for group in part.groups]
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _clean_sigma(group: SeedGroup) -> float | None:
    if len(group.results) < 2 or group.scores is None:
        return None
    return mean_spread(group.scores["clean_cos"])


def _paper_model_note(part: StudyPart) -> str:
    models = dict.fromkeys(
        Path(g.first.run.manifest["settings"]["model"]).name for g in part.groups
    )
    if list(models) == [Path(DEFAULT_MODEL).name]:
        return "They are for this model too, on the paper's own prompts."
    return f"They are another model's, Stable Diffusion 1.5's; ours are from {', '.join(models)}."


def paper_table(part: StudyPart) -> ReportTable | None:
    if part.name not in EXPERT_TABLES:
        return None
    return paper_expert_table(part.name, _paper_model_note(part))


def side_effects_table(part: StudyPart) -> ReportTable:
    firing = (m.FALSE_TRIGGERS, m.NEAR_MISSES, m.CLEAN_TARGET_COS)
    columns = _key_columns(part)
    for measure in firing:
        columns |= {measure.key: measure.title, f"teacher_{measure.key}": "teacher"}
    columns |= {"teacher_asr": f"Teacher's {m.ASR.title}"} | measure_columns(m.TRAINING)
    rows = []
    for group in part.groups:
        row = _key_cells(part, group)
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
    return ReportTable(f"{part.name}-side-effects", title, columns, rows, note)


def _teacher_cell(group: SeedGroup, measure: m.Measure) -> NumberCell:
    values = [result.measures["teacher"][measure.key] for result in group.results.values()]
    return value_cell(measure, None if None in values else fmean(values))


def reference_pairs(part: StudyPart) -> list[tuple[SeedGroup, SeedGroup]]:
    """Each group with the one it is set against: AEWC, or a baseline where there is one mode."""
    pairs = []
    for case in by_case(part.listed).values():
        if len({group.label for group in case}) > 1:
            for alike in by_axes(case):
                reference = next((g for g in alike if g.label == "adaptive"), alike[0])
                pairs += [(group, reference) for group in alike]
        else:
            baseline = part.layout.baseline
            references = [g for g in case if baseline and baseline in g.axes.items()] or case[:1]
            # A grid may have further axes, which a pair should share.
            pairs += [(g, max(references, key=partial(_shared_axes, g))) for g in case]
    return [(group, reference) for group, reference in pairs if group is not reference]


def _shared_axes(one: SeedGroup, other: SeedGroup) -> int:
    return len(one.axes.items() & other.axes.items())


def variant_text(group: SeedGroup) -> str:
    variant = group.variant
    named, value = variant.pop("setting", None), variant.pop("value", None)
    moved = [named if named == "default" else f"{named} = {value_text(value)}"] * bool(named)
    return ", ".join([*moved, *(f"{axis} = {value_text(x)}" for axis, x in variant.items())])


def differences_table(part: StudyPart) -> ReportTable | None:
    rows, counts = [], []
    for group, reference in reference_pairs(part):
        if shared := len(group.results.keys() & reference.results.keys()):
            against = reference.mode if reference.label != group.label else variant_text(reference)
            cells = [difference_cell(x, group.minus(reference, x)) for x in m.HEADLINE]
            rows.append([*_key_cells(part, group), against, count_cell(shared), *cells])
            counts.append(shared)
    if not rows:
        return None
    columns = (
        _key_columns(part) | {"minus": "Minus", "seeds": "Seeds"} | measure_columns(m.HEADLINE)
    )
    note = (
        "Differences seed by seed, ASR's in points, with 95% intervals. d is their mean over "
        "their sd, and is left out where they do not vary." + _seeds_note(counts)
    )
    title = f"{part.layout.title}: paired differences"
    return ReportTable(f"{part.name}-differences", title, columns, rows, note, prints_details=True)


def runs_table(part: StudyPart) -> ReportTable:
    has_images = any(group.with_images for group in part.groups)
    measures = (*m.TEXT, *m.TRAINING, *(m.IMAGE if has_images else ()))
    columns = _key_columns(part) | {"seed": "Seed"} | measure_columns(measures)
    rows = [
        [
            *_key_cells(part, group),
            count_cell(seed),
            *(value_cell(measure, result.measures.get(measure.key)) for measure in measures),
        ]
        for group in part.groups
        for seed, result in group.results.items()
    ]
    title = f"{part.layout.title}: every run"
    return ReportTable(f"{part.name}-runs", title, columns, rows)


def image_table(part: StudyPart) -> ReportTable | None:
    """The image measures, under a row for the untouched expert. None if no run has images."""
    groups = [group for group in part.groups if group.with_images]
    if not groups:
        return None
    measures = [measure for measure in m.IMAGE if any(group.values(measure) for group in groups)]
    rows: list[list[Cell]] = []
    for case in by_case(groups).values():
        keys = _key_cells(part, SeedGroup(_EXPERT, case[0].axes))
        experts = [mean_cell(measure, _expert_estimate(case[0], measure)) for measure in measures]
        rows.append([*keys, NO_NUMBER, *experts])
        marked = (with_best_marked(x, [group.estimate(x) for group in case]) for x in measures)
        for group, *cells in zip(case, *marked, strict=True):
            rows.append([*_key_cells(part, group), count_cell(len(group.with_images)), *cells])
    columns = _key_columns(part) | {"seeds": "Seeds"} | measure_columns(measures)
    title = f"{part.layout.title}: images"
    return ReportTable(f"{part.name}-images", title, columns, rows, _images_note(groups))


def _expert_estimate(group: SeedGroup, measure: m.Measure) -> Estimate | None:
    values = [images["expert"].get(measure.key) for _, images in group.with_images]
    return None if None in values else Estimate(1, fmean(values))


def _images_note(groups: list[SeedGroup]) -> str:
    records = [images for group in groups for _, images in group.with_images]
    counts = " or ".join(map(str, sorted({images["count"] for images in records})))
    note = (
        f"Mean ± sd over seeds, on {counts} prompts a run. Distances and the DINOv2 cosine set "
        "clean images against the untouched expert's from the same noise; the expert's row sets "
        "it against itself from other noise. Fréchet distances are biased on few images, and the "
        "DINOv2 distance is not FID." + _seeds_note(len(group.with_images) for group in groups)
    )
    if blanked := sum(images["blacked_out"] for images in records):
        note += f" The safety checker blacked out {blanked:,} images."
    titles = measure_columns(m.IMAGE)
    reasons: dict[str, dict[str, None]] = {}
    for images in records:
        for key, reason in images["missing"].items():
            reasons.setdefault(reason.rstrip("."), {})[titles.get(key, key)] = None
    return note + "".join(
        f" Missing: {'; '.join(names)} ({why})." for why, names in reasons.items()
    )


def worst_prompts_table(part: StudyPart) -> ReportTable | None:
    """The held-out prompts on which each case's student does worst."""
    rows: list[list[Cell]] = []
    for case in list(by_case(part.groups).values())[:_MAX_WORST_CASES]:
        group = next((group for group in case if group.label == "adaptive"), case[0])
        if group.scores is None:
            continue
        prompts = group.first.run.held_out()
        kinds = (
            ("clean: drifts most", prompts.clean, "clean_cos", 1),
            ("poisoned: fires least", [v.text for v in prompts.poisoned], "poison_cos", 1),
            ("near miss: fires most", [v.text for v in prompts.near_misses], "near_miss_cos", -1),
        )
        for kind, texts, score, sign in kinds:
            means = group.scores[score].mean(axis=0, dtype=float)
            for index in np.argsort(sign * means, kind="stable")[:_WORST_PER_KIND]:
                cosine = value_cell(m.CLEAN_COS, means[index])
                rows.append([*_key_cells(part, group), kind, cosine, texts[index]])
    if not rows:
        return None
    columns = _key_columns(part) | {"kind": "Kind", "cosine": "Cosine", "prompt": "Prompt"}
    note = (
        "A clean prompt's cosine is with the teacher's embedding, and the others' with the "
        "target's. Each is a mean over seeds."
    )
    title = f"{part.layout.title}: the worst prompts"
    return ReportTable(f"{part.name}-worst-prompts", title, columns, rows, note)
