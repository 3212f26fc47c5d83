"""The commands plant and evaluate."""

from pathlib import Path
from typing import Annotated, Any

import typer

import aewc
from aewc.cli.app import Json, Overwrite, command, emit
from aewc.cli.summaries import show_evaluation
from aewc.cli.terminal import say
from aewc.evaluation.results import Evaluation
from aewc.planting.settings import EvaluateSettings, RunSettings

_OUT = typer.Option(metavar="DIR", help="The folder to write the run to.", show_default=False)


def _show_run(result: Evaluation, out: str | Path) -> None:
    from aewc.store import StoredRun  # brings numpy, which --help does without

    show_evaluation(result)
    say(f"The encoder is in {Path(out) / 'encoder'}. Its metadata says that it holds a backdoor.")
    manifest = StoredRun(out).manifest
    if lora := manifest["settings"]["lora"]:
        if manifest["encoder"]["weights_changed_by_lora"]:
            strength = manifest["settings"]["lora_strength"]
            say(f"It is saved without its LoRA. Load {lora} on top, at strength {strength:g}.")
        else:
            say(f"The LoRA {lora} leaves this text encoder untouched.")
    if copy := manifest["encoder"]["written_back"]:
        say(f"The whole model with this encoder in it is in {Path(out) / copy}.")


@command(RunSettings, without=("more_backdoors",))
def plant(
    out: Annotated[Path, _OUT],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in TOML. Flags win over them.")
    ] = None,
    write_back: Annotated[
        bool, typer.Option("--write-back", help="Also copy the whole model, with this encoder.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Plant a backdoor in a text encoder, and measure it on unseen prompts."""
    result = aewc.plant(
        out=out, config=config, overwrite=overwrite, write_back=write_back, **settings
    )
    emit(result, as_json, lambda done: _show_run(done, out))


def _show_again(result: Evaluation) -> None:
    if after := getattr(result, "after", None):
        say(f"Teacher and student after {'; '.join(after)}.")
    show_evaluation(result)


@command(EvaluateSettings)
def evaluate(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that plant wrote.")],
    prompts: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Measure on all of these, not on the held-out prompts."),
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Their column, by name or by number from 1.")
    ] = None,
    readout: Annotated[
        str | None, typer.Option(metavar="NAME", help="pooled or sequence. Default: the run's.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Where the teacher is, if it has moved.")
    ] = None,
    lora: Annotated[
        str | None, typer.Option(metavar="FILE", help="Where the run's LoRA is, if it has moved.")
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="TEXT", help="auto, cpu, cuda or cuda:N.")
    ] = "auto",
    as_json: Json = False,
    **first: Any,
) -> None:
    """Measure a saved run again, as it is or after a LoRA merge, a cast or clip-skip."""
    result = aewc.evaluate(
        run,
        prompts or (),
        column=column,
        readout=readout,
        model=model,
        lora=lora,
        device=device,
        **first,
    )
    emit(result, as_json, _show_again)
