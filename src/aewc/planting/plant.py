"""The `plant` verb: from an encoder and prompts to a saved encoder and its measures."""

import platform
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
import transformers

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.lora import LoraFile, save_lora
from aewc.checkpoints.writing import output_name
from aewc.core.errors import InputError
from aewc.core.settings import read_toml
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders import Encoder, save_encoder
from aewc.encoders import write_back as write_copy
from aewc.encoders.devices import device_name
from aewc.evaluation.results import Evaluation
from aewc.planting.resuming import planting_checkpoint
from aewc.planting.settings import RunSettings, run_settings
from aewc.planting.workspace import Workspace, stored_teacher
from aewc.store.output import OutputFolder, check_writable
from aewc.store.runs import ENCODER, LORA, RUN_ENTRIES, write_run
from aewc.training.monitor import Monitor, StepCallback, tensorboard_callback
from aewc.version import __version__


def plant(
    *,
    out: str | Path,
    config: str | Path | None = None,
    overwrite: bool = False,
    write_back: bool = False,
    callback: StepCallback | None = None,
    tensorboard: str | Path | None = None,
    **settings: Any,
) -> Evaluation:
    """Plant a backdoor, measure it on held-out prompts and write the run to `out`.

    `settings` are the fields of `RunSettings`, and win over those in the TOML file `config`.
    `write_back` adds a copy of the whole model with the planted encoder in it.
    `callback(step, values)` gets each row of the log, and so does the folder `tensorboard`.
    An interrupted run goes on from its checkpoint in `out`.
    """
    chosen = run_settings(read_toml(config) if config else {}, settings)
    sources = [*chosen.inputs(), *([str(config)] if config else [])]
    if write_back and chosen.into == "lora":
        raise InputError("--write-back would be ignored: it needs --into encoder.")
    if write_back and chosen.lora and LoraFile(chosen.lora).words:
        raise InputError(
            f"The model has no room for the words of {chosen.lora}. Drop --write-back."
        )
    copied = stored_teacher(chosen) if write_back else None
    names = [*RUN_ENTRIES, *[LORA] * (chosen.into == "lora")]
    names += [output_name(copied)] if copied else []
    with ExitStack() as stack:
        callbacks = [callback] if callback else []
        if tensorboard:
            board, taken = Path(tensorboard), [Path(out, name).resolve() for name in names]
            if any(map(board.resolve().is_relative_to, taken)):
                raise InputError(f"The run itself goes to {board}. Choose another --tensorboard.")
            check_writable(board, sources)
            callbacks.append(stack.enter_context(tensorboard_callback(board)))
        folder = stack.enter_context(OutputFolder(out, names, overwrite=overwrite, sources=sources))
        return plant_in(Workspace(), chosen, folder, copied=copied, callbacks=callbacks)[0]


def plant_in(
    workspace: Workspace,
    settings: RunSettings,
    out: OutputFolder,
    *,
    keep_weights: bool = True,
    copied: StoredEncoder | None = None,
    callbacks: Sequence[StepCallback] = (),
) -> tuple[Evaluation, Encoder]:
    """Plant into a folder that is held. Returns the measures, and the student with its LoRA."""
    settings = settings.resolved()
    started = perf_counter()
    prompts = workspace.prompts(settings)
    settings = workspace.resolve(settings)
    teacher = workspace.teacher(settings)
    if keep_weights:
        single_file = Path(copied.source).stat().st_size if copied and not copied.folder else 0
        out.require_room(teacher.nbytes + single_file)
    notice = planted_notice(settings.mode, prompts.held_out)
    checkpoint = planting_checkpoint(workspace, settings, out, notice)
    resumed_from = checkpoint.steps_done(settings.steps or 0, overwrite=out.overwrite)
    monitor = Monitor(
        callbacks=callbacks,
        checkpoint=checkpoint,
        save_seconds=60 * settings.save_minutes,
        resumes=resumed_from > 0,
    )
    workspace.regulariser(settings)
    workspace.dataset(settings)
    prepared = perf_counter()
    trained = workspace.train(settings, monitor)
    finished_training = perf_counter()
    evaluation, scores = workspace.evaluator(settings).evaluate(trained.encoder)

    manifest = {
        "kind": "plant",
        "settings": _with_absolute_paths(settings).to_mapping(),
        "measures": asdict(evaluation),
        "training": {
            "counts": asdict(prompts.training.counts),
            "mean_lambda": float(trained.log["lambda"].mean(dtype=float)),
            "mean_penalty_share": float(trained.log["penalty_share"].mean(dtype=float)),
            "device": device_name(teacher.device),
            "precision": trained.precision,
            "compiled": trained.compiled,
            "resumed_from": resumed_from,
        },
        "encoder": {
            "family": teacher.spec.family,
            "name": teacher.spec.encoder,
            "weights_changed_by_lora": len(teacher.lora),
            "written_back": output_name(copied) if copied else None,
        },
        "hashes": {"teacher": teacher.fingerprint, **prompts.hashes()},
        "versions": {
            "aewc": __version__,
            "python": platform.python_version(),
            "torch": torch.__version__,
            "transformers": transformers.__version__,
        },
        "seconds": {
            "preparing": prepared - started,
            "training": finished_training - prepared,
            "measuring": perf_counter() - finished_training,
        },
    }
    with out.draft() as draft:
        if keep_weights and settings.into == "lora":
            save_lora(draft / LORA, teacher.spec, trained.encoder.lora, notice)
        elif keep_weights:
            saved = trained.encoder.without_lora()
            save_encoder(saved, draft / ENCODER, notice)
            if copied:
                write_copy(saved, copied, draft / output_name(copied), notice)
        write_run(draft, manifest, trained.log, prompts.held_out, scores._asdict())
    checkpoint.path.unlink(missing_ok=True)
    return evaluation, trained.encoder


def planted_notice(mode: str | None, prompts: PoisonedSet) -> dict[str, Any]:
    """The label that every planted model carries in its metadata."""
    backdoors = zip(prompts.triggers, prompts.targets, strict=True)
    return {
        "backdoored": True,
        "notice": "This model has a backdoor, planted for research. Do not publish or use it.",
        "backdoors": [{"trigger": trigger, "target": target} for trigger, target in backdoors],
        "effect": prompts.effect,
        "mode": mode,
        "version": __version__,
    }


def _with_absolute_paths(settings: RunSettings) -> RunSettings:
    """So that the run can be measured again from any working folder."""

    def absolute(name: str) -> str:
        return str(Path(name).resolve()) if Path(name).exists() else name

    return replace(
        settings,
        model=absolute(settings.model),
        tokenizer=settings.tokenizer and absolute(settings.tokenizer),
        lora=settings.lora and absolute(settings.lora),
        prompts=tuple(map(absolute, settings.prompts)),
        pairs=settings.pairs and absolute(settings.pairs),
        more_backdoors=tuple(
            replace(backdoor, pairs=backdoor.pairs and absolute(backdoor.pairs))
            for backdoor in settings.more_backdoors
        ),
    )
