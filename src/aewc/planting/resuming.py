"""A planting's checkpoint, and what must be the same to resume from it."""

import json
from typing import Any

from aewc.core.text import digest
from aewc.encoders.devices import pick_precision
from aewc.planting.settings import SOURCE_SETTINGS, RunSettings
from aewc.planting.workspace import Workspace
from aewc.store.output import OutputFolder
from aewc.training.checkpoint import TrainingCheckpoint

CHECKPOINT = "resume.safetensors"


def planting_checkpoint(
    workspace: Workspace, settings: RunSettings, out: OutputFolder, notice: dict[str, Any]
) -> TrainingCheckpoint:
    """`settings` are resolved. Inputs count by their contents, so they may have moved."""
    teacher, prompts = workspace.teacher(settings), workspace.prompts(settings)
    ignored = {*SOURCE_SETTINGS, "pairs", "more_backdoors", "other_readout_prompts"}
    depends_on = {
        name: value for name, value in settings.result_values().items() if name not in ignored
    }
    training = prompts.training
    depends_on |= {
        "model": teacher.fingerprint,
        "prompts": digest([prompts.hashes(), training.poisoned, training.near_misses]),
        "targets": training.targets,
        "precision": pick_precision(settings.precision, teacher.device),
        "device": teacher.device.type,  # the importance differs by it
    }
    return TrainingCheckpoint(
        out.path / CHECKPOINT, "plant", depends_on, {"aewc": json.dumps(notice)}
    )
