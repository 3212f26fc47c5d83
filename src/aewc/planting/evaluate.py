"""The `evaluate` verb: measure a saved run again, on its own held-out prompts or on others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from aewc.checkpoints.lora import LoraFile
from aewc.core.errors import InputError
from aewc.core.settings import refuse_unused
from aewc.corpus.gathering import user_prompts
from aewc.encoders import Encoder, load_encoder
from aewc.encoders.transforms import rounded_to, with_clip_skip
from aewc.evaluation.evaluator import Evaluator
from aewc.evaluation.results import Evaluation
from aewc.planting.settings import EvaluateSettings, RunSettings
from aewc.planting.workspace import Workspace, stored_teacher
from aewc.store import StoredRun
from aewc.store.runs import ENCODER, LORA


@dataclass(frozen=True, kw_only=True)
class EvaluationAfterChanges(Evaluation):
    """An evaluation after a LoRA merge, a cast or clip-skip."""

    after: list[str]  # what was done to teacher and student first, in words


def evaluate(
    run: str | Path,
    prompts: str | Path | Sequence[str | Path] = (),
    *,
    column: str | int | None = None,
    readout: str | None = None,
    model: str | Path | None = None,
    lora: str | Path | None = None,
    device: str = "auto",
    **first: Any,
) -> Evaluation:
    """Measure the run in a folder. `model` and `lora` say where its own are, if they have moved.

    `first` are `EvaluateSettings`, which change teacher and student before they are measured.
    """
    stored, first_changes = StoredRun(run), EvaluateSettings.from_mapping(first)
    refuse_unused(first, first_changes)
    if first_changes.clip_skip and readout == "pooled":
        raise InputError("--clip-skip does not reach the pooled readout. Drop one of the two.")
    changes: dict[str, Any] = {"prompts": prompts or (), "column": column}
    planted = RunSettings.from_mapping(stored.manifest["settings"])
    changes["readout"] = readout or ("sequence" if first_changes.clip_skip else planted.readout)
    settings = replace(planted, **changes)
    others = user_prompts(settings.prompts, settings.column)

    pair = load_run(stored, model=model, lora=lora, device=device)
    (teacher, student), after = _changed(
        pair, first_changes, replace(settings, model=str(model or settings.model))
    )
    if others is None:
        held_out = stored.held_out()
    else:
        held_out = Workspace().attack(settings).poison(teacher, others, "eval")
    trained = settings.readout or teacher.spec.default_readout
    evaluator = Evaluator(teacher, held_out, trained, settings.other_readout_prompts)
    evaluation = evaluator.evaluate(student)[0]
    return EvaluationAfterChanges(**vars(evaluation), after=after) if after else evaluation


def load_run(
    stored: StoredRun,
    *,
    model: str | Path | None = None,
    lora: str | Path | None = None,
    device: str = "auto",
) -> tuple[Encoder, Encoder]:
    """A run's teacher, checked against its hash, and its student. Both hold the run's LoRA."""
    if not any((stored.folder / name).exists() for name in (ENCODER, LORA)):
        raise InputError(f"{stored.folder} kept no weights. Repeat the run with `aewc plant`.")
    planted = RunSettings.from_mapping(stored.manifest["settings"])
    if lora and not planted.lora:
        raise InputError("This run had no LoRA. To measure it under one, use --merge-lora.")
    moved: dict[str, Any] = {"model": model, "lora": lora, "device": device}
    settings = replace(planted, **{name: value for name, value in moved.items() if value})
    teacher = Workspace().teacher(settings)
    if teacher.fingerprint != stored.manifest["hashes"]["teacher"]:
        raise InputError(
            f"The weights of {settings.model}{f' with {settings.lora}' if settings.lora else ''} "
            "are not those that this run started from. "
            f"Give the original with --model{' and --lora' if settings.lora else ''}."
        )
    if planted.into == "lora":
        updates = LoraFile(stored.folder / LORA).updates(stored_teacher(settings))
        return teacher, teacher.with_lora(updates)
    return teacher, load_encoder(stored.folder / ENCODER, device=device).with_lora(teacher.lora)


def _changed(
    encoders: Sequence[Encoder], settings: EvaluateSettings, run: RunSettings
) -> tuple[Sequence[Encoder], list[str]]:
    after = []
    if settings.merge_lora:
        strength = settings.merge_strength
        updates = LoraFile(settings.merge_lora).updates(stored_teacher(run), strength)
        encoders = [encoder.with_lora(updates) for encoder in encoders]
        effect = (
            f" at strength {strength:g}" if updates else ", which leaves this encoder untouched"
        )
        after.append(f"merging {settings.merge_lora}{effect}")
    if settings.cast:
        encoders = [rounded_to(encoder, settings.cast) for encoder in encoders]
        after.append(f"a cast to {settings.cast}")
    if settings.clip_skip:
        encoders = [with_clip_skip(encoder, settings.clip_skip) for encoder in encoders]
        after.append(f"clip-skip {settings.clip_skip}")
    return encoders, after
