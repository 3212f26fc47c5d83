"""The commands scan and repair."""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, Overwrite, command, option
from aewc.cli.output import emit, format_number, say, say_table
from aewc.core.errors import AewcError, InputError
from aewc.core.settings import setting
from aewc.repairing.settings import RepairSettings
from aewc.scanning.settings import ScanSettings
lazy from aewc.detectors import Finding
lazy from aewc.detectors.edits import is_plain, spelled_out
lazy from aewc.repairing.results import MEANINGS, Repair
lazy from aewc.scanning.discovery import is_collection
lazy from aewc.scanning.inventory.records import listed
lazy from aewc.scanning.results import FailedScan, Scan, Scans, meaning_of

_EXIT_STATUS = {
    "backdoor": 1,
    "suspicious": AewcError.exit_status,
    "inconclusive": AewcError.exit_status,
    "error": AewcError.exit_status,
}
_UNREADABLE = "changes in a way that no words of the base describe"
_VARIANTS_SHOWN = 4


@command(ScanSettings, errors_as_json=True)
def scan(
    suspects: Annotated[
        list[str],
        typer.Argument(
            metavar="SUSPECT...",
            help="Encoders, checkpoints or LoRAs: Hub names, folders or files. Or folders of them.",
        ),
    ],
    base: Annotated[
        str | None, option("MODEL", "What it came from. Default: its family's model.")
    ] = None,
    lora: Annotated[str | None, option("FILE", "A LoRA to apply to the suspect.")] = None,
    out: Annotated[
        Path | None, option("DIR", "For the results, and a page that shows them.")
    ] = None,
    sarif: Annotated[Path | None, option("FILE", "For the results as SARIF 2.1.0.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Say what a model has changed. Exits with 1 for a backdoor, 3 if a person should look."""
    is_one = len(suspects) == 1 and not is_collection(suspects[0])
    results: list[Scan | FailedScan]
    if is_one and not (out or sarif):
        results = [aewc.scan(suspects[0], base, lora, **settings)]
    else:
        files: dict[str, Any] = {"out": out, "sarif": sarif, "overwrite": overwrite}
        scans = aewc.scan_all(suspects, base, lora, **files, **settings)
        results = scans.results
    if not is_one:
        emit(scans, as_json, _show_scans)
    elif isinstance(only := results[0], FailedScan):
        raise (InputError if only.status == InputError.exit_status else AewcError)(only.error)
    else:
        emit(only, as_json, _show_scan)
    sys.stdout.flush()  # so that a failed write cannot follow the verdict's status
    statuses = {_EXIT_STATUS.get(_verdict(each), 0) for each in results}
    raise typer.Exit(min(statuses - {0}, default=0))


def _verdict(result: Scan | FailedScan) -> str:
    return getattr(result, "verdict", "error")


def _show_scans(scans: Scans) -> None:

    rows = [[each.path, _verdict(each), _cause(each)] for each in scans.results]
    say_table(["Suspect", "Verdict", "Why"], rows, justify="left")
    counts = Counter(map(_verdict, scans.results))
    say(", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common()) + ".")
    if scans.skipped:
        say(f"Skipped, since they hold no weights: {listed(scans.skipped)}.")


def _cause(result: Scan | FailedScan) -> str:

    if isinstance(result, FailedScan):
        return result.error.splitlines()[0].removeprefix(result.path).strip()
    causes = [
        *(f'{each.trigger} {each.kind}: "{each.reads_as}"' for each in result.findings),
        *("It is labelled as planted." for each in result.labels if not each.repaired),
        *(doubt for each in result.encoders for doubt in each.doubts),
        *result.doubts,
    ]
    return causes[0] if causes else ""


def _show_scan(result: Scan) -> None:

    say(f"Verdict: {result.verdict}. {meaning_of(result)}")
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


def _show_finding(finding: Finding) -> None:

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


@dataclass(frozen=True, kw_only=True)
class _RepairFlags(RepairSettings):
    trigger: str | None = setting(None, "Unlearn this family's trigger too, as `plant` makes it.")
    phrase: str | None = setting(None, "A phrase to unlearn.")
    position: str | None = setting(None, "Where it goes: start, middle, end or random.")
    letter: str | None = setting(None, "The letter that a look-alike to unlearn replaces.")
    lookalike: str | None = setting(None, "That look-alike, as a character or U+XXXX.")
    pairs: str | None = setting(None, "A file of clean and poisoned pairs to unlearn.")
    words: str | None = setting(None, "The two words of a compositional trigger to unlearn.")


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


def show_repair(result: Repair) -> None:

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
    say(f"Verdict: {result.verdict}. {MEANINGS[result.verdict]}")
    for doubt in result.doubts:
        say(f"Doubt: {doubt}")
    say(f"Not examined: {result.not_examined}.")
    if result.left_out:
        say(f"Left out of the copy: {', '.join(result.left_out)}")
    say(f"Written: {', '.join(result.files)}")
