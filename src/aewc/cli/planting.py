"""The commands plant, evaluate and prompts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import aewc
from aewc.cli.app import Config, Json, Overwrite, RunFolder, SavedRunFlags, command, option
from aewc.cli.output import emit, say, show_evaluation
from aewc.evaluation.results import Evaluation
from aewc.planting.settings import EvaluateSettings, RunSettings
from aewc.triggers.settings import TRIGGER_OF_SETTING
lazy from aewc.store import StoredRun


def _show_run(result: Evaluation, out: str | Path) -> None:

    show_evaluation(result)
    manifest = StoredRun(out).manifest
    if step := manifest["training"]["resumed_from"]:
        say(f"Resumed after step {step:,}.")
    written = "lora.safetensors" if manifest["settings"]["into"] == "lora" else "encoder"
    say(f"The result is {Path(out) / written}. Its metadata says that it holds a backdoor.")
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
    out: Annotated[Path, option("DIR", "The folder to write the run to.")],
    config: Config = None,
    write_back: Annotated[
        bool, typer.Option("--write-back", help="Also copy the whole model, with this encoder.")
    ] = False,
    tensorboard: Annotated[
        Path | None, option("DIR", "Also write each step's losses and λ here, for TensorBoard.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Plant a backdoor in a text encoder, and measure it on unseen prompts.

    The same command resumes a run that was interrupted.
    """
    result = aewc.plant(
        out=out,
        config=config,
        overwrite=overwrite,
        write_back=write_back,
        tensorboard=tensorboard,
        **settings,
    )
    emit(result, as_json, lambda done: _show_run(done, out))


def _show_reevaluation(result: Evaluation) -> None:
    if after := getattr(result, "after", None):
        say(f"The original and the planted encoder after {'; '.join(after)}.")
    show_evaluation(result)


@dataclass(frozen=True, kw_only=True)
class _EvaluateFlags(EvaluateSettings, SavedRunFlags):
    pass


@command(_EvaluateFlags)
def evaluate(
    run: RunFolder,
    readout: Annotated[
        str | None, option("NAME", "pooled or sequence. Default: the run's.")
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Measure a saved run again, as it is or after a LoRA merge, a cast or clip-skip."""
    emit(aewc.evaluate(run, readout=readout, **settings), as_json, _show_reevaluation)


@command(RunSettings, only=("column", "trigger", *TRIGGER_OF_SETTING))
def prompts(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A prompt file or Hub data set.")],
    show: Annotated[int, typer.Option(metavar="N", min=0, help="How many to print.")] = 10,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Show how a prompt file is read, and what a trigger makes of it."""
    emit(aewc.prompts(file, **settings), as_json, lambda found: _show_prompts(found, show))


def _show_prompts(found: Any, count: int) -> None:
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
