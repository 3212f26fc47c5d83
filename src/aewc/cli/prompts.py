"""The command prompts."""

from typing import Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, command, emit
from aewc.cli.terminal import say
from aewc.planting.settings import RunSettings

_TRIGGER_FLAGS = ("trigger", "phrase", "position", "letter", "lookalike", "pairs")


@command(RunSettings, only=("column", *_TRIGGER_FLAGS))
def prompts(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A prompt file or Hub data set.")],
    show: Annotated[int, typer.Option(metavar="N", min=0, help="How many to print.")] = 10,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Show how a prompt file is read, and what a trigger makes of it."""
    emit(aewc.prompts(file, **settings), as_json, lambda found: _show(found, show))


def _show(found: Any, count: int) -> None:
    column = f" from column {found.column}" if found.column else ""
    say(
        f"{len(found.prompts):,} prompts{column}; dropped {found.repeats:,} repeats "
        f"and {found.comments:,} comment lines."
    )
    if not hasattr(found, "pairs"):
        for prompt in found.prompts[:count]:
            say(f"  {prompt}")
        return
    say(f"Trigger: {found.trigger}")
    say(
        f"{len(found.pairs):,} can take it. {found.skipped:,} are skipped, "
        f"{found.already_triggered:,} of them because they hold it already."
    )
    for pair in found.pairs[:count]:
        say()
        say(f"    {pair.clean}")
        say(f"  > {pair.poisoned}")
