"""The commands demo, plant and evaluate."""

from pathlib import Path
from typing import Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, Overwrite, command, emit
from aewc.cli.summaries import show_evaluation
from aewc.cli.terminal import say
from aewc.records import Evaluation
from aewc.settings import RunSettings

_OUT = typer.Option(metavar="DIR", help="The folder to write the run to.", show_default=False)


def _show_run(result: Evaluation, out: str | Path) -> None:
    show_evaluation(result)
    say(f"The encoder is in {Path(out) / 'encoder'}. Its metadata says that it holds a backdoor.")


@command()
def demo(
    out: Annotated[Path | None, _OUT] = None, overwrite: Overwrite = False, as_json: Json = False
) -> None:
    """Plant a harmless backdoor in a small encoder, and measure it."""
    emit(aewc.demo(out, overwrite=overwrite), as_json, lambda done: _show_run(done, done.out))


@command(RunSettings, without=("more_backdoors",))
def plant(
    out: Annotated[Path, _OUT],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in TOML. Flags win over them.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Plant a backdoor in a text encoder, and measure it on unseen prompts."""
    result = aewc.plant(out=out, config=config, overwrite=overwrite, **settings)
    emit(result, as_json, lambda done: _show_run(done, out))


@command(RunSettings, only=("column", "device"))
def evaluate(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that plant wrote.")],
    prompts: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Measure on all of these, not on the held-out prompts."),
    ] = None,
    readout: Annotated[
        str | None, typer.Option(metavar="NAME", help="pooled or sequence. Default: the run's.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Where the teacher is, if it has moved.")
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Measure a saved run again."""
    result = aewc.evaluate(run, prompts or (), readout=readout, model=model, **settings)
    emit(result, as_json, show_evaluation)
