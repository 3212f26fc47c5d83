"""The `evaluate` verb: measure a saved run again, on its own held-out prompts or on others."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from aewc.encoders import load_encoder
from aewc.errors import InputError
from aewc.evaluation import Exam
from aewc.pipeline.poisoning import Poisoner
from aewc.pipeline.prompts import gather_prompts
from aewc.pipeline.workspace import Workspace
from aewc.records import Evaluation
from aewc.store import ENCODER, StoredRun


def evaluate(
    run: str | Path,
    prompts: str | Path | Sequence[str | Path] = (),
    *,
    column: str | int | None = None,
    readout: str | None = None,
    model: str | Path | None = None,
    device: str = "auto",
) -> Evaluation:
    """Measure the run in a folder. `model` says where its teacher is, if that has moved."""
    stored = StoredRun(run)
    if not (stored.folder / ENCODER).is_dir():
        raise InputError(f"{stored.folder} kept no weights. Repeat the run with `aewc plant`.")
    changes: dict[str, Any] = {"prompts": prompts or (), "column": column, "device": device}
    changes |= {name: value for name, value in (("readout", readout), ("model", model)) if value}
    settings = replace(stored.settings, **changes)
    others = gather_prompts(settings.prompts, settings.column) if settings.prompts else None

    teacher = Workspace().teacher(settings)
    if teacher.fingerprint != stored.manifest["hashes"]["teacher"]:
        raise InputError(
            f"The weights of {settings.model} are not those that this run started from. "
            "Give the original with --model."
        )
    if others is None:
        held_out = stored.held_out()
    else:
        held_out = Poisoner(settings.backdoors(), settings.data_seed).apply(teacher, others, "eval")
    student = load_encoder(stored.folder / ENCODER, device=settings.device)
    return Exam(teacher, held_out, settings.readout).take(student)[0]
