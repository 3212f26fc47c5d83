"""The command scan."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, command, emit
from aewc.cli.terminal import say
from aewc.errors import AewcError
from aewc.settings.scan import ScanSettings

if TYPE_CHECKING:
    from aewc.detectors import Finding
    from aewc.pipeline.scan import Scan

_STATUS = {"backdoor": 1, "inconclusive": AewcError.exit_status}
_MEANINGS = {
    "unchanged": "What was compared equals the base.",
    "nothing_found": "It differs from the base. The search found no trigger, and it can miss one.",
    "backdoor": "Do not use this text encoder as it is. `aewc repair` can unlearn what was found.",
    "inconclusive": "The scan could not decide.",
}
_VARIANTS_SHOWN = 4


@command(ScanSettings)
def scan(
    suspect: Annotated[
        str,
        typer.Argument(
            metavar="SUSPECT", help="An encoder, checkpoint or LoRA: Hub name, folder or file."
        ),
    ],
    base: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="What it came from. Default: its family's model."),
    ] = None,
    lora: Annotated[
        str | None, typer.Option(metavar="FILE", help="A LoRA to apply to the suspect.")
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Search text encoders for backdoors. Exits with 1 if it finds one, 3 if it cannot decide."""
    result = aewc.scan(suspect, base, lora, **settings)
    emit(result, as_json, show_scan)
    sys.stdout.flush()  # so that a failed write cannot follow the verdict's status
    raise typer.Exit(_STATUS.get(result.verdict, 0))


def show_scan(result: "Scan") -> None:
    meaning = _MEANINGS[result.verdict] if result.encoders else "The LoRA has no text-encoder part."
    say(f"Verdict: {result.verdict}. {meaning}")
    if result.base:
        say(f"Base: {result.base}")
    for encoder in result.encoders:
        say()
        score = f", score {encoder.score:.2f}" * bool(encoder.searched or encoder.findings)
        say(f"{encoder.name}: {encoder.verdict}{score}")
        say(f"  Compared: {', '.join(encoder.compared) or 'nothing, as it is the base itself'}")
        if encoder.changes:
            say(f"  Changed:  {', '.join(encoder.changes)}")
        if encoder.searched:
            say(f"  Searched: {encoder.searched}")
        for doubt in encoder.doubts:
            say(f"  {doubt}")
        for finding in encoder.findings:
            say()
            show_finding(finding)
    say()
    say(f"Not examined: {result.not_examined}.")


def show_finding(finding: "Finding") -> None:
    from aewc.detectors.edits import spelled_out

    say(f"  Trigger:  {finding.trigger}")
    say(
        f"  Fires on: {finding.fire_rate:.0%} of {finding.fresh_prompts} fresh prompts, "
        f"{finding.base_fire_rate:.0%} in the base ({finding.readout} readout)"
    )
    say(f'  Target:   nearest to "{finding.target_nearest[0]}" (cos {finding.target_cos:.2f})')
    for variant in finding.variants[:_VARIANTS_SHOWN]:
        say(f"  Also:     {variant.describe()}")
    for example in finding.examples:
        say(f"  Example:  {spelled_out(example)}")
