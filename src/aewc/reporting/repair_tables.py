"""What the demo's scan found in a run's encoder, and what its repair left."""

from aewc.reporting.measures import ASR
from aewc.reporting.overview import encoders_table
from aewc.reporting.table import Cell, Table, value_cell
from aewc.store import StoredRun
from aewc.store.runs import AFTER_REPAIR, read_json


def repair_tables(run: StoredRun) -> list[Table]:
    """Empty for a run that was not repaired."""
    if not (run.folder / AFTER_REPAIR).is_file():
        return []
    record = read_json(run.folder / AFTER_REPAIR)
    planted = run.manifest["measures"]
    subjects = {"Planted": planted, "Repaired": record["measures"], "Teacher": planted["teacher"]}
    findings = [finding for part in record["repair"]["parts"] for finding in part["findings"]]
    note = (
        "On the run's held-out prompts, with the true trigger, which the scan was not told. "
        f"Triggers found: {len(findings)}. "
        f"The repair's verdict: {record['repair']['verdict'].replace('_', ' ')}."
    )
    tables = [encoders_table("repair", "Before and after the repair", subjects, note)]
    return [*tables, _findings_table(findings)] if findings else tables


def _findings_table(findings: list[dict]) -> Table:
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
    return Table("repair-findings", "What the scan found", columns, rows, note)
