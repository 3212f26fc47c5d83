"""The prompts on which a student does worst."""

import numpy as np

from aewc.reporting.measures import CLEAN_COS
from aewc.reporting.part_tables import key_cells, key_columns
from aewc.reporting.results import Part, by_case
from aewc.reporting.table import Cell, Table, value_cell

_EACH = 5
_MAX_CASES = 6


def worst_prompts_table(part: Part) -> Table | None:
    rows: list[list[Cell]] = []
    for case in list(by_case(part.groups).values())[:_MAX_CASES]:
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
            for index in np.argsort(sign * means, kind="stable")[:_EACH]:
                cosine = value_cell(CLEAN_COS, means[index])
                rows.append([*key_cells(part, group), kind, cosine, texts[index]])
    if not rows:
        return None
    columns = key_columns(part) | {"kind": "Kind", "cosine": "Cosine", "prompt": "Prompt"}
    note = (
        "A clean prompt's cosine is with the teacher's embedding, and the others' with the "
        "target's. Each is a mean over seeds."
    )
    title = f"{part.layout.title}: the worst prompts"
    return Table(f"{part.name}-worst-prompts", title, columns, rows, note)
