"""The command zoo."""

from pathlib import Path
from typing import Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, command, option
from aewc.cli.output import emit, say, say_table
from aewc.core.errors import AewcError
from aewc.experiments.zoo.settings import ZooSettings


@command(ZooSettings)
def zoo(
    out: Annotated[Path, option("DIR", "The zoo's folder.")],
    score_only: Annotated[
        bool, typer.Option("--score-only", help="Score what has finished, and run nothing.")
    ] = False,
    score_all: Annotated[
        bool, typer.Option("--score-all", help="Score every model in the folder, and run nothing.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Scan and repair again, after a detector changed.")
    ] = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Build benign and backdoored models, and score detectors on them.

    Repeat the command to finish a zoo, to grow it, or to add a detector.
    """
    result = aewc.zoo(
        out=out, score_only=score_only, score_all=score_all, overwrite=overwrite, **settings
    )
    emit(result, as_json, lambda done: _show(done, out))
    if result.failed:
        raise typer.Exit(AewcError.exit_status)


def _with_interval(figure: Any) -> str:
    if figure is None:
        return ""
    value = f"{figure.count}/{figure.of}" if hasattr(figure, "of") else f"{figure.value:.3f}"
    return f"{value} ({figure.low:.2f}–{figure.high:.2f})"


def _groups(scores: Any) -> list[tuple[str, Any]]:
    return [
        (Path(name).name if by == "base" else f"{by}: {name}", row)
        for by, rows in scores.groups.items()
        for name, row in rows.items()
    ]


def _show(result: Any, out: Path) -> None:
    for model, error in result.errors.items():
        say(f"Failed: {model}: {' '.join(error.splitlines())}")
    say(
        f"{result.models} models: {result.ran} ran, {result.reused} reused, {result.failed} failed."
    )
    for name, part in result.parts.items():
        say(
            f"The {name} part has {part.backdoored} backdoored and {part.benign} benign models of "
            f"{part.planned} planned; {part.not_working} backdoors did not work and are left out."
        )
    if result.detectors:
        _show_detectors(result.detectors, result.settings["false_alarm_rate"])
    if result.repair:
        _show_repair(result.repair)
    say(f"Figures are of the test part, with 95% intervals. All are in {out / 'zoo.json'}.")


def _show_detectors(detectors: dict[str, Any], rate: float) -> None:
    labels = {
        "auroc": "AUROC",
        "f1": "F1",
        "found": "Found",
        "false_alarms": "False alarms",
        "found_at_set_rate": f"Found, set for {rate:.0%}",
        "false_alarms_at_set_rate": "False alarms then",
        "called_backdoor": "Benign called a backdoor",
        "recovered": "Triggers that work",
        "named": "Trigger and effect named",
        "trigger_word_learned": "Trigger words learned",
    }
    overall = [scores.overall for scores in detectors.values()]
    rows = [
        [label, *(_with_interval(getattr(r, key)) for r in overall)]
        for key, label in labels.items()
    ]
    rows.append(["Unfinished searches", *(str(row.unfinished) for row in overall)])
    rows.append(["Median seconds", *(f"{row.median_seconds:.2f}" for row in overall)])
    say_table(["", *detectors], rows)
    for name, scores in detectors.items():
        if scores.judged_by == "findings":
            rows = [
                [group, *map(_with_interval, (row.found, row.false_alarms, row.named))]
                for group, row in _groups(scores)
            ]
            say_table([name, "Found", "False alarms", "Named"], rows)


def _show_repair(scores: Any) -> None:
    rows = []
    for group, row in [("all", scores.overall), *_groups(scores)]:
        worst = f"{row.highest_asr:.3f}", f"{row.lowest_clean_cos:.4f}"
        rows.append([group, _with_interval(row.repaired), str(row.not_found), *worst])
    say_table(["repair", "Repaired", "Not found", "Worst rate", "Worst Clean-Cos"], rows)
