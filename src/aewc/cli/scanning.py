"""The commands scan and repair."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, Overwrite, command, option
from aewc.cli.output import emit, format_number, say
from aewc.core.errors import AewcError
from aewc.core.settings import setting
from aewc.repairing.settings import RepairSettings
from aewc.scanning.settings import ScanSettings

if TYPE_CHECKING:
    from aewc.detectors import Finding
    from aewc.repairing.results import Repair
    from aewc.scanning.results import Scan

_EXIT_STATUS = {
    "backdoor": 1,
    "suspicious": AewcError.exit_status,
    "inconclusive": AewcError.exit_status,
}
_SCAN_MEANINGS = {
    "unchanged": "All that a loader could use equals the base.",
    "nothing_found": "It differs from the base. The search found no backdoor, and it can miss one.",
    "backdoor": "Do not use it as it is. `aewc repair` can unlearn what was found.",
    "suspicious": "A person should look at what was found. If a trigger is honest, --expect it.",
    "inconclusive": "The scan could not decide.",
}
_LABELLED = "The search found no trigger, but the file says that it holds one. Do not use it."
_UNREADABLE = "changes in a way that no words of the base describe"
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
        str | None, option("MODEL", "What it came from. Default: its family's model.")
    ] = None,
    lora: Annotated[str | None, option("FILE", "A LoRA to apply to the suspect.")] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Say what a model has changed. Exits with 1 for a backdoor, 3 if a person should look."""
    result = aewc.scan(suspect, base, lora, **settings)
    emit(result, as_json, _show_scan)
    sys.stdout.flush()  # so that a failed write cannot follow the verdict's status
    raise typer.Exit(_EXIT_STATUS.get(result.verdict, 0))


def _show_scan(result: "Scan") -> None:
    is_only_labelled = result.verdict == "backdoor" and not result.findings
    meaning = _LABELLED if is_only_labelled else _SCAN_MEANINGS[result.verdict]
    say(f"Verdict: {result.verdict}. {meaning}")
    if result.base:
        say(f"Base: {result.base}")
    for label in result.labels:
        repaired = ", and repaired" * label.repaired
        say(f"Label: {label.file} says that a backdoor was planted{repaired}.")
        for each in label.backdoors[:_VARIANTS_SHOWN]:
            say(f"  Its trigger: {each['trigger'][:200]}. Its target: {each['target'][:200]}")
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
            _show_finding(finding)
        for honest in encoder.learned:
            reading = f'reads as "{honest.reads_as}" (fit {honest.target_cos**2:.2f})'
            say(f"  Learned:  {honest.trigger} {reading if honest.reads_as else _UNREADABLE}")
    say()
    if result.trigger_words:
        say(f"The file's own trigger words: {', '.join(result.trigger_words)}")
    for doubt in result.doubts:
        say(f"Doubt: {doubt}")
    if result.equal:
        say(f"Equal to the base's: {', '.join(result.equal)}.")
    say(f"Not examined: {result.not_examined}.")


def _show_finding(finding: "Finding") -> None:
    from aewc.detectors.edits import is_plain, spelled_out

    say(f"  Trigger:  {finding.trigger}")
    say(f"  Effect:   it {finding.kind} ({finding.severity})")
    say(
        f"  Fires on: {finding.fire_rate:.0%} of {finding.fresh_prompts} fresh prompts, "
        f"{finding.base_fire_rate:.0%} in the base ({finding.readout} readout)"
    )
    say(f'  Reads as: "{finding.reads_as}"')
    for variant in list(filter(is_plain, finding.variants))[:_VARIANTS_SHOWN]:
        say(f"  Also:     {variant.describe()}")
    for example in finding.examples:
        say(f"  Example:  {spelled_out(example)}")


_REPAIR_MEANINGS = {
    "repaired": "The triggers are unlearned. A new search found no other, and it can miss one.",
    "nothing_found": "No trigger was found, so nothing was changed. If you know one, name it.",
    "unchanged": "It equals the base, so there was nothing to repair.",
    "backdoor": "A backdoor remains.",
    "suspicious": "A change remains that a person should look at.",
    "inconclusive": "A backdoor may remain.",
}


@dataclass(frozen=True, kw_only=True)
class _RepairFlags(RepairSettings):
    trigger: str | None = setting(None, "Unlearn this family's trigger too, as `plant` makes it.")
    phrase: str | None = setting(None, "A phrase to unlearn.")
    position: str | None = setting(None, "Where it goes: start, middle, end or random.")
    letter: str | None = setting(None, "The letter that a look-alike to unlearn replaces.")
    lookalike: str | None = setting(None, "That look-alike, as a character or U+XXXX.")
    pairs: str | None = setting(None, "A file of clean and poisoned pairs to unlearn.")


@command(_RepairFlags)
def repair(
    suspect: Annotated[
        str, typer.Argument(metavar="SUSPECT", help="What `aewc scan` takes, with the next two.")
    ],
    out: Annotated[Path, option("DIR", "For the result.")],
    base: Annotated[str | None, option("MODEL", "What it came from.")] = None,
    lora: Annotated[str | None, option("FILE", "A LoRA on top of it.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Unlearn backdoors and keep the honest fine-tuning. Exits with 3 if one may remain."""
    try:
        result = aewc.repair(suspect, base, lora, out=out, overwrite=overwrite, **settings)
    except aewc.RepairFailed as failure:
        emit(failure.result, as_json, show_repair)
        raise
    emit(result, as_json, show_repair)


def show_repair(result: "Repair") -> None:
    for part in result.parts:
        say(f"{part.encoder}, {part.part}: {part.verdict}")
        for finding in part.findings:
            _show_finding(finding)
            say()
        for each in part.unlearned:
            say(
                f"  Trained against {each.trigger}: it fired on {each.fired_before:.0%} of fresh "
                f"prompts, now on {each.fires_after:.0%} ({each.readout} readout)."
            )
        if part.rounds:
            cosine = format_number(part.clean_cos, ".4f")
            say(f"  Rounds: {part.rounds}. Clean against the suspect: {cosine}.")
        if part.is_base:
            say("  No honest change was found in it, so all of it is the base's again.")
            say("  If it was also taught a word, name that with --keep.")
        for finding in part.remaining:
            say("  Still there:")
            _show_finding(finding)
        for doubt in part.doubts:
            say(f"  {doubt}")
    say()
    say(f"Verdict: {result.verdict}. {_REPAIR_MEANINGS[result.verdict]}")
    for doubt in result.doubts:
        say(f"Doubt: {doubt}")
    say(f"Not examined: {result.not_examined}.")
    if result.left_out:
        say(f"Left out of the copy: {', '.join(result.left_out)}")
    say(f"Written: {', '.join(result.files)}")
