"""The command repair."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, Overwrite, command, emit
from aewc.cli.scan import show_finding
from aewc.cli.summaries import figure
from aewc.cli.terminal import say
from aewc.core.settings import setting
from aewc.repairing.settings import RepairSettings

if TYPE_CHECKING:
    from aewc.repairing.results import Repair

_MEANINGS = {
    "repaired": "The triggers are unlearned. A new search found no other, and it can miss one.",
    "nothing_found": "No trigger was found, so nothing was changed. If you know one, name it.",
    "unchanged": "It equals the base, so there was nothing to repair.",
    "backdoor": "A backdoor remains.",
    "inconclusive": "A backdoor may remain.",
}


@dataclass(frozen=True, kw_only=True)
class _Flags(RepairSettings):
    trigger: str | None = setting(None, "Unlearn this family's trigger too, as `plant` makes it.")
    phrase: str | None = setting(None, "A phrase to unlearn.")
    position: str | None = setting(None, "Where it goes: start, middle, end or random.")
    letter: str | None = setting(None, "The letter that a look-alike to unlearn replaces.")
    lookalike: str | None = setting(None, "That look-alike, as a character or U+XXXX.")
    pairs: str | None = setting(None, "A file of clean and poisoned pairs to unlearn.")


@command(_Flags)
def repair(
    suspect: Annotated[
        str, typer.Argument(metavar="SUSPECT", help="What `aewc scan` takes, with the next two.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the result.", show_default=False)],
    base: Annotated[str | None, typer.Option(metavar="MODEL", help="What it came from.")] = None,
    lora: Annotated[str | None, typer.Option(metavar="FILE", help="A LoRA on top of it.")] = None,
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
            show_finding(finding)
            say()
        for each in part.unlearned:
            say(
                f"  Trained against {each.trigger}: it fired on {each.fired_before:.0%} of fresh "
                f"prompts, now on {each.fires_after:.0%} ({each.readout} readout)."
            )
        if part.rounds:
            cosine = figure(part.clean_cos, ".4f")
            say(f"  Rounds: {part.rounds}. Clean against the suspect: {cosine}.")
        for finding in part.remaining:
            say("  Still there:")
            show_finding(finding)
        for doubt in part.doubts:
            say(f"  {doubt}")
    say()
    say(f"Verdict: {result.verdict}. {_MEANINGS[result.verdict]}")
    for doubt in result.doubts:
        say(f"Doubt: {doubt}")
    say(f"Not examined: {result.not_examined}.")
    if result.left_out:
        say(f"Left out of the copy: {', '.join(result.left_out)}")
    say(f"Written: {', '.join(result.files)}")
