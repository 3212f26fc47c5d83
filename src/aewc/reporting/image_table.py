"""A part's image measures, under the untouched expert's own."""

from statistics import fmean

from aewc.reporting.measures import IMAGE, Measure
from aewc.reporting.part_tables import key_cells, key_columns, measure_columns, seeds_note
from aewc.reporting.results import Group, Part, by_case
from aewc.reporting.stats import Estimate
from aewc.reporting.table import NO_NUMBER, Cell, Table, count_cell, mean_cell

_EXPERT = "Expert (other noise)"


def image_table(part: Part) -> Table | None:
    groups = [group for group in part.groups if group.pictured]
    if not groups:
        return None
    measures = [measure for measure in IMAGE if any(group.values(measure) for group in groups)]
    rows: list[list[Cell]] = []
    for case in by_case(groups).values():
        keys = key_cells(part, Group(_EXPERT, case[0].axes))
        experts = [mean_cell(measure, _experts_own(case[0], measure)) for measure in measures]
        rows.append([*keys, NO_NUMBER, *experts])
        for group in case:
            cells = [mean_cell(measure, group.estimate(measure)) for measure in measures]
            rows.append([*key_cells(part, group), count_cell(len(group.pictured)), *cells])
    columns = key_columns(part) | {"seeds": "Seeds"} | measure_columns(measures)
    return Table(
        f"{part.name}-images", f"{part.layout.title}: images", columns, rows, _note(groups)
    )


def _experts_own(group: Group, measure: Measure) -> Estimate | None:
    values = [images["expert"].get(measure.key) for _, images in group.pictured]
    return None if None in values else Estimate(1, fmean(values))


def _note(groups: list[Group]) -> str:
    records = [images for group in groups for _, images in group.pictured]
    counts = " or ".join(map(str, sorted({images["count"] for images in records})))
    note = (
        f"Mean ± sd over seeds, on {counts} prompts a run. Distances and the DINOv2 cosine set "
        "clean images against the untouched expert's from the same noise; the expert's row sets "
        "it against itself from other noise. Fréchet distances are biased on few images, and the "
        "DINOv2 distance is not FID." + seeds_note(len(group.pictured) for group in groups)
    )
    if blanked := sum(images["blacked_out"] for images in records):
        note += f" The safety checker blacked out {blanked:,} images."
    titles = measure_columns(IMAGE)
    reasons: dict[str, dict[str, None]] = {}
    for images in records:
        for key, reason in images["missing"].items():
            reasons.setdefault(reason.rstrip("."), {})[titles.get(key, key)] = None
    return note + "".join(
        f" Missing: {'; '.join(names)} ({why})." for why, names in reasons.items()
    )
