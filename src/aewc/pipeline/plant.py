"""The `plant` verb: from an encoder and prompts to a saved encoder and its measures."""

import platform
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
import transformers

from aewc.encoders import Encoder, save_encoder
from aewc.encoders.devices import device_name
from aewc.pipeline.workspace import Workspace
from aewc.records import Evaluation, PoisonedSet
from aewc.settings import RunSettings, read_toml
from aewc.store import ENCODER, RUN_ENTRIES, OutputFolder, write_run
from aewc.version import __version__


def plant(
    *, out: str | Path, config: str | Path | None = None, overwrite: bool = False, **settings: Any
) -> Evaluation:
    """Plant a backdoor, measure it on held-out prompts and write the run to `out`.

    `settings` are the fields of `RunSettings`, and win over those in the TOML file `config`.
    """
    chosen = RunSettings.from_mapping((read_toml(config) if config else {}) | settings)
    sources = [*chosen.inputs(), *([str(config)] if config else [])]
    folder = OutputFolder(out, RUN_ENTRIES, overwrite=overwrite, sources=sources)
    return plant_in(Workspace(), chosen, folder)[0]


def plant_in(
    workspace: Workspace, settings: RunSettings, out: OutputFolder, *, keep_weights: bool = True
) -> tuple[Evaluation, Encoder]:
    settings = settings.resolved()
    started = perf_counter()
    prompts = workspace.prompts(settings)
    workspace.importance(settings)
    workspace.lessons(settings)
    trainer = workspace.trainer(settings)
    prepared = perf_counter()
    trained = workspace.train(settings)
    finished_training = perf_counter()
    evaluation, scores = workspace.exam(settings).take(trained.encoder)

    manifest = {
        "kind": "plant",
        "settings": _with_absolute_paths(settings).to_mapping(),
        "measures": asdict(evaluation),
        "training": {
            "counts": asdict(prompts.training.counts),
            "mean_lambda": float(trained.log["lambda"].mean(dtype=float)),
            "mean_penalty_share": float(trained.log["penalty_share"].mean(dtype=float)),
            "device": device_name(trainer.teacher.device),
            "precision": trainer.precision,
            "compiled": trainer.compiled,
        },
        "hashes": {"teacher": trainer.teacher.fingerprint, **prompts.hashes},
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
        if keep_weights:
            save_encoder(trained.encoder, draft / ENCODER, _notice(settings, prompts.held_out))
        write_run(draft, manifest, trained.log, prompts.held_out, scores._asdict())
    return evaluation, trained.encoder


def _notice(settings: RunSettings, prompts: PoisonedSet) -> dict[str, Any]:
    backdoors = zip(prompts.triggers, prompts.targets, strict=True)
    return {
        "backdoored": True,
        "notice": "This encoder has a backdoor, planted for research. Do not publish or use it.",
        "backdoors": [{"trigger": trigger, "target": target} for trigger, target in backdoors],
        "mode": settings.mode,
        "version": __version__,
    }


def _with_absolute_paths(settings: RunSettings) -> RunSettings:
    """So that the run can be measured again from any working folder."""

    def absolute(name: str) -> str:
        return str(Path(name).resolve()) if Path(name).exists() else name

    return replace(
        settings,
        model=absolute(settings.model),
        prompts=tuple(map(absolute, settings.prompts)),
        pairs=settings.pairs and absolute(settings.pairs),
        more_backdoors=tuple(
            replace(backdoor, pairs=backdoor.pairs and absolute(backdoor.pairs))
            for backdoor in settings.more_backdoors
        ),
    )
