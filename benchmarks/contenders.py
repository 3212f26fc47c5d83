"""Each way to train, as a function that runs so many steps of one and the same job."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from aewc.encoders.devices import pick_precision
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace
from aewc.store.cache import Memo
from aewc.training.dataset import dataset_from_texts
from aewc.training.finetune import finetune
from benchmarks.baselines import Expert, Plain


def prepare(contender: str, settings: RunSettings, most_steps: int) -> Callable[[int], object]:
    workspace = Workspace()
    teacher = workspace.teacher(settings)
    settings = replace(settings, precision=pick_precision(settings.precision, teacher.device))  # type: ignore[arg-type]
    prompts = workspace.prompts(settings)
    every_item = prompts.attack.triplets(prompts.training)
    items = every_item[: most_steps * settings.batch_size]

    # Its values cost no time, but it must cover the token rows that the whole run would move.
    importance = {name: torch.rand(weight.shape) for name, weight in teacher.trainable().items()}
    texts = [example.text for item in every_item for example in item] + prompts.importance
    unused = np.setdiff1d(np.arange(len(teacher.token_table.weight)), teacher.tokenizer(texts).ids)
    importance[teacher.token_table_name][unused] = 0

    if contender in ("aewc", "aewc uncompiled"):
        config, memo = settings.training_config(compiled=contender == "aewc"), Memo()
        penalty = settings.regulariser(lambda _: importance)
        embedding, readout = teacher.in_precision(settings.precision), workspace.readout(settings)

        def run_ours(steps: int) -> object:
            """Each prompt is new, as in a run of the paper's length, so the teacher counts."""
            dataset = dataset_from_texts(embedding, items[: steps * settings.batch_size], readout)
            return finetune(teacher, dataset, replace(config, steps=steps), penalty, memo=memo)

        return run_ours

    baseline = (Plain if contender == "plain" else Expert)(teacher, items, importance, settings)
    generator = np.random.default_rng(0)

    def run(steps: int) -> None:
        for _ in range(steps):
            baseline.step(generator.choice(len(items), settings.batch_size).tolist())

    return run
