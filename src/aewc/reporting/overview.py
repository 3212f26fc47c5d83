"""Tables about the whole folder: verdicts, settings, and a single run's measures and repair."""

import json

from aewc.evaluation.results import meaningless_measures
from aewc.reporting.hypotheses import HypothesisVerdict
from aewc.reporting.measures import ASR, HEADLINE, TEXT
from aewc.reporting.part_tables import measure_columns
from aewc.reporting.results import value_text
from aewc.reporting.table import (
    Cell,
    ReportTable,
    count_cell,
    difference_cell,
    mean_cell,
    value_cell,
)
from aewc.store import StoredRun
from aewc.store.runs import AFTER_REPAIR, read_json

_MAX_VALUES = 12


def verdict_table(verdict: HypothesisVerdict) -> ReportTable:
    cell = difference_cell if verdict.compares else mean_cell
    rows: list[list[Cell]] = []
    checks = [check for claim in verdict.claims for check in claim.checks]
    used = {found.measure for check in checks for found in check.evidence}
    measures = [measure for measure in HEADLINE if measure.key in used]
    for check in checks:
        estimates = {found.measure: found.estimate for found in check.evidence}
        rows.append(
            [
                check.subject,
                check.case,
                count_cell(min(found.seeds for found in check.evidence)),
                *(cell(measure, estimates.get(measure.key)) for measure in measures),
                check.outcome,
                check.reason,
            ]
        )
    columns = {"subject": "Comparison" if verdict.compares else "Mode", "case": "Case"}
    columns |= {"seeds": "Seeds", **measure_columns(measures), "outcome": "Outcome", "why": "Why"}
    title = f"{verdict.hypothesis}. {verdict.statement}: {verdict.outcome}"
    name = verdict.hypothesis.lower()
    return ReportTable(name, title, columns, rows, verdict.rule, prints_details=True)


def distinct_values(runs: list[StoredRun], section: str, key: str) -> str:
    """The distinct values of `manifest[section][key]` over the runs, as one line."""
    values = {repr(v := run.manifest[section].get(key)): v for run in runs}.values()
    texts = [value_text(v) for v in sorted(values, key=_numbers_first) if v not in (None, [])]
    more = f", and {len(texts) - _MAX_VALUES} more" * (len(texts) > _MAX_VALUES)
    return ", ".join(texts[:_MAX_VALUES]) + more


def _numbers_first(value: object) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (float("inf"), json.dumps(value))


def provenance(runs: list[StoredRun]) -> dict[str, str]:
    """Settings, versions and devices. These name paths and machines, so only the page has them."""
    keys = {(s, key): None for s in ("settings", "versions") for r in runs for key in r.manifest[s]}
    facts = {key: distinct_values(runs, section, key) for section, key in keys}
    facts |= {
        f"{key} used": distinct_values(runs, "training", key) for key in ("device", "precision")
    }
    return {key: text for key, text in facts.items() if text}


def _encoders_table(name: str, title: str, subjects: dict[str, dict], note: str) -> ReportTable:
    rows: list[list[Cell]] = [
        [subject, *(value_cell(measure, measures.get(measure.key)) for measure in TEXT)]
        for subject, measures in subjects.items()
    ]
    return ReportTable(name, title, {"subject": "Encoder"} | measure_columns(TEXT), rows, note)


def readouts_table(run: StoredRun) -> ReportTable:
    """A single run's student and teacher on both readouts, and each backdoor if it has several."""
    own = run.manifest["measures"]
    other = own["other_readout"]
    subjects = {
        f"{who}, {measured['readout']}": measures
        for measured in (own, other)
        for who, measures in (("Planted", measured), ("Original", measured["teacher"]))
    }
    if len(own["backdoors"]) > 1:
        subjects |= {f"Backdoor {n}": each for n, each in enumerate(own["backdoors"], 1)}
    counts = own["counts"]
    note = (
        f"On {counts['clean']:,} clean prompts, {counts['poisoned']:,} poisoned ones and "
        f"{counts['near_misses']:,} near misses; the {other['readout']} readout, which was not "
        f"trained, on {other['prompts']:,}. One seed is too few for an interval or a claim."
    )
    cautions = meaningless_measures(own["teacher"]).values()
    return _encoders_table("run", "Measures", subjects, " ".join([*cautions, note]))


def repair_tables(run: StoredRun) -> list[ReportTable]:
    """What the demo's scan found and its repair left. Empty for a run that was not repaired."""
    if not (run.folder / AFTER_REPAIR).is_file():
        return []
    record = read_json(run.folder / AFTER_REPAIR)
    planted = run.manifest["measures"]
    subjects = {"Planted": planted, "Repaired": record["measures"], "Original": planted["teacher"]}
    findings = [finding for part in record["repair"]["parts"] for finding in part["findings"]]
    note = (
        "On the run's held-out prompts, with the true trigger, which the scan was not told. "
        f"Triggers found: {len(findings)}. "
        f"The repair's verdict: {record['repair']['verdict'].replace('_', ' ')}."
    )
    tables = [_encoders_table("repair", "Before and after the repair", subjects, note)]
    return [*tables, _findings_table(findings)] if findings else tables


def _findings_table(findings: list[dict]) -> ReportTable:
    rows: list[list[Cell]] = [
        [
            finding["trigger"],
            value_cell(ASR, finding["fire_rate"]),
            *(next(iter(finding[key]), "") for key in ("target_nearest", "examples")),
        ]
        for finding in findings
    ]
    columns = {"trigger": "Trigger", "fire_rate": "Fires %"}
    columns |= {"target_nearest": "Nearest text to its target", "example": "Example"}
    note = "The rate is on fresh prompts, which the search never saw."
    return ReportTable("repair-findings", "What the scan found", columns, rows, note)
