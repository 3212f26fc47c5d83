"""What a study will cost, from a brief trial of each model on this machine."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from aewc.core.progress import hide_progress
from aewc.encoders import Encoder
from aewc.experiments.studies.jobs import RunJob
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace
from aewc.store.cache import Memo
from aewc.training.config import TrainingConfig
from aewc.training.dataset import Example, Triplet, dataset_from_texts
from aewc.training.finetune import finetune

_TRIAL_PROMPTS = 16
_BYTES_PER_STEP = 130
_BYTES_PER_HELD_OUT_PROMPT = 650
_BYTES_PER_MANIFEST = 8000


def estimate_cost(jobs: Sequence[RunJob], workspace: Workspace, device: str) -> tuple[float, int]:
    """Seconds of training and measuring for one worker, and bytes of disk."""
    trials: dict[tuple, tuple[float, float, int]] = {}
    seconds, size = 0.0, 0
    for job in jobs:
        s = replace(job.settings, device=device)
        kind = s.model, s.encoder, s.readout, s.precision, s.prompts
        split = workspace.split(s)
        if kind not in trials:
            with hide_progress():
                trials[kind] = _trial(workspace.teacher(s), split.train[:_TRIAL_PROMPTS], s)
        train_item, embed_prompt, weight_bytes = trials[kind]
        held_out = len(split.held_out)
        seconds += job.steps * s.batch_size * train_item
        seconds += 3 * held_out * (1 + len(job.extras)) * embed_prompt
        size += job.steps * _BYTES_PER_STEP + held_out * _BYTES_PER_HELD_OUT_PROMPT
        size += _BYTES_PER_MANIFEST + weight_bytes * job.keep_weights
    return seconds, size


def _trial(teacher: Encoder, prompts: list[str], settings: RunSettings) -> tuple[float, float, int]:
    """Seconds to train on a batch's item and to embed a prompt, and the weights' size."""
    items = [Triplet(*[Example(prompt, prompt)] * 3) for prompt in prompts]
    assert settings.readout is not None
    dataset = dataset_from_texts(teacher, items, settings.readout)
    on_cuda = teacher.device.type == "cuda"
    steps, repeats = (100, 32) if on_cuda else (1, 1)
    brief = TrainingConfig(steps=steps, batch_size=len(items), lr=0, precision=settings.precision)
    memo = Memo()
    finetune(teacher, dataset, brief, memo=memo)
    started = perf_counter()
    finetune(teacher, dataset, brief, memo=memo)
    trained = perf_counter()
    teacher.embed(prompts * repeats, settings.readout)
    return (
        (trained - started) / (steps * len(items)),
        (perf_counter() - trained) / (repeats * len(prompts)),
        teacher.nbytes,
    )
