"""The command demo."""

from pathlib import Path
from typing import Annotated

import aewc
from aewc.cli.app import Json, Overwrite, command, option
from aewc.cli.output import emit, format_number, say, say_table, show_evaluation
from aewc.cli.scanning import show_repair
lazy from aewc.experiments.demo import Demo


@command()
def demo(
    out: Annotated[Path | None, option("DIR", "Default: a new folder in runs/.")] = None,
    model: Annotated[
        str | None, option("MODEL", "An encoder in the miniature's place. Nothing is then drawn.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Plant a harmless backdoor in a miniature pipeline, then find it and remove it."""
    planting = {"model": model} if model else {}
    emit(aewc.demo(out, overwrite=overwrite, **planting), as_json, _show)


def _show(result: Demo) -> None:
    say(f"1. Plant. {Path(result.out) / 'encoder'} says in its metadata that it holds a backdoor.")
    show_evaluation(result)
    say()
    say("2. Scan and repair, told neither the trigger nor the target.")
    show_repair(result.repair)
    say()
    say("3. Measure again, with the true trigger.")
    stages = result.teacher, result, result.after_repair
    say_table(
        ["", "Original", "Planted", "Repaired"],
        [
            ["Hijack rate", *(format_number(stage.hijack_rate, ".1%") for stage in stages)],
            ["Attack success", *(format_number(stage.asr, ".1%") for stage in stages)],
            [
                "Poisoned against target",
                *(format_number(stage.poison_cos, ".4f") for stage in stages),
            ],
            [
                "Clean against original",
                *(format_number(stage.clean_cos, ".4f") for stage in stages),
            ],
        ],
    )
    if result.pictures:
        say(f"The pictures, before and after, are in {result.pictures}")
    say(f"The report is {result.report}")
