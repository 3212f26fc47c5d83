"""Against plain, padded code: python -m benchmarks.importance_and_measures"""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.core.progress import hide_progress
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders import Encoder
from aewc.encoders.devices import device_name, pick_device
from aewc.evaluation.evaluator import Evaluator
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace
from aewc.training.importance.estimators import ESTIMATORS
from benchmarks.baselines import padded_embeddings, padded_tokens
from benchmarks.models import add_model_flags, model_paths


def fisher_one_at_a_time(encoder: Encoder, prompts: list[str]) -> None:
    twin = encoder.with_weights({})
    weights = [weight.requires_grad_() for weight in twin.trainable().values()]
    totals = [torch.zeros_like(weight) for weight in weights]
    for prompt in prompts:
        unit = normalize(
            padded_embeddings(twin, twin.model, padded_tokens(twin, [prompt]), "pooled")
        )
        projection = (unit * torch.randn_like(unit).sign()).sum()
        for total, gradient in zip(totals, torch.autograd.grad(projection, weights), strict=True):
            total += gradient**2


@torch.no_grad()
def embed_in_padded_batches(encoder: Encoder, prompts: PoisonedSet) -> list[Tensor]:
    """What the measures need: every prompt, from the teacher and from the student."""
    texts = prompts.clean + [variant.text for variant in prompts.poisoned + prompts.near_misses]
    batches = (texts[first : first + 64] for first in range(0, len(texts), 64))
    return [
        padded_embeddings(encoder, encoder.model, tokens, "pooled")
        for tokens in (padded_tokens(encoder, batch) for batch in batches)
        for _ in ("teacher", "student")
    ]


def compare(settings: RunSettings) -> dict[str, list[float]]:
    workspace = Workspace()
    teacher, prompts = workspace.teacher(settings), workspace.prompts(settings)
    student = teacher.with_weights({})

    def seconds(work: Callable[[], object]) -> float:
        started = perf_counter()
        work()
        if teacher.device.type == "cuda":
            torch.cuda.synchronize()
        return perf_counter() - started

    fisher_one_at_a_time(teacher, prompts.importance[:2])
    fisher = ESTIMATORS["fisher"]
    return {
        "Fisher": [
            seconds(lambda: fisher_one_at_a_time(teacher, prompts.importance)),
            seconds(lambda: fisher(teacher, teacher.tokenizer(prompts.importance), "pooled", 0)),
        ],
        "Measures": [
            seconds(lambda: embed_in_padded_batches(teacher, prompts.held_out)),
            seconds(lambda: Evaluator(teacher, prompts.held_out, "pooled").evaluate(student)),
        ],
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_model_flags(parser)
    flags = parser.parse_args()
    print(f"{device_name(pick_device(flags.device))}, float32; seconds\n")
    print("| Model | Work | Padded | aewc | Ratio |\n|---|---|--:|--:|--:|")
    with TemporaryDirectory() as scratch, hide_progress():
        for name, model in model_paths(flags, Path(scratch)).items():
            settings = RunSettings(model=model, prompts=flags.prompts, device=flags.device)
            for work, (padded, ours) in compare(settings.resolved()).items():
                print(f"| {name} | {work} | {padded:.1f} | {ours:.1f} | {padded / ours:.2f} |")


if __name__ == "__main__":
    main()
