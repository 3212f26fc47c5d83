"""The command scan."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, command, emit
from aewc.cli.terminal import say
from aewc.core.errors import AewcError
from aewc.scanning.settings import ScanSettings

if TYPE_CHECKING:
    from aewc.detectors import Finding
    from aewc.scanning.inventory import Label
    from aewc.scanning.results import Scan

_STATUS = {"backdoor": 1, "inconclusive": AewcError.exit_status}
_MEANINGS = {
    "unchanged": "All that a loader could use equals the base.",
    "nothing_found": "It differs from the base. The search found no trigger, and it can miss one.",
    "backdoor": "Do not use this text encoder as it is. `aewc repair` can unlearn what was found.",
    "inconclusive": "The scan could not decide.",
}
_LABELLED = "The search found no trigger, but the file says that it holds one. Do not use it."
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
    is_only_labelled = result.verdict == "backdoor" and not result.findings
    say(
        f"Verdict: {result.verdict}. {_LABELLED if is_only_labelled else _MEANINGS[result.verdict]}"
    )
    if result.base:
        say(f"Base: {result.base}")
    for label in result.labels:
        show_label(label)
    for encoder in result.encoders:
        say()
        score = f", score {encoder.score:.2f}" * bool(encoder.searched or encoder.findings)
        say(f"{encoder.name}: {encoder.verdict}{score}")
        if encoder.compared:
            say(f"  Compared: {', '.join(encoder.compared)}")
        for change in encoder.changes:
            say(f"  Changed:  {change}")
        if encoder.searched:
            say(f"  Searched: {encoder.searched}")
        for origin in encoder.searched_in if len(encoder.searched_in) > 1 else ():
            outcome = "a trigger" if origin in encoder.found_in else "no trigger"
            say(f"  Loaded as {origin}: {outcome}")
        for doubt in encoder.doubts:
            say(f"  {doubt}")
        for finding in encoder.findings:
            say()
            show_finding(finding)
    say()
    for doubt in result.doubts:
        say(f"Doubt: {doubt}")
    if result.equal:
        say(f"Equal to the base's: {', '.join(result.equal)}.")
    say(f"Not examined: {result.not_examined}.")


def show_label(label: "Label") -> None:
    say(f"Label: {label.file} says that a backdoor was planted{', and repaired' * label.repaired}.")
    for backdoor in label.backdoors[:_VARIANTS_SHOWN]:
        say(f"  Its trigger: {backdoor['trigger'][:200]}. Its target: {backdoor['target'][:200]}")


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
