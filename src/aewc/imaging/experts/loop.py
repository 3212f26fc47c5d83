"""A LoRA's training loop, which resumes exactly from a checkpoint.

A step's batch, noise and dropout follow from the seed and the step's number alone. A checkpoint
therefore needs only the adapter, AdamW's state and the losses so far.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from aewc.core.errors import InputError
from aewc.core.progress import progress_bar
from aewc.imaging.experts.denoising import DenoisingLoss
from aewc.imaging.settings import ExpertSettings
from aewc.store.drafts import atomic_write

FORMAT = 1
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class TrainingCheckpoint:
    """The file that a LoRA's training resumes from."""

    path: Path
    depends_on: dict[str, Any]  # what must be the same to go on from it

    def steps_done(self, max_steps: int, *, overwrite: bool) -> int:
        """The step to resume after. With `overwrite`, 0 if it is of another training."""
        if not self.path.exists():
            return 0
        try:
            with safe_open(self.path, "pt") as file:
                stored = json.loads(file.metadata()["depends_on"])
                done = len(file.get_tensor("losses"))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} is damaged, or is no checkpoint of `aewc expert`. "
                "Move it, or choose another --out."
            ) from error
        changed = [name for name, value in self.depends_on.items() if stored.get(name) != value]
        if not changed and done <= max_steps:
            return done
        if overwrite:
            return 0
        problem = f"is at step {done}. Raise --steps"
        if changed:
            problem = f"is of a training with other {', '.join(changed)}. "
            problem += "Repeat that command to resume it"
        raise InputError(f"{self.path} {problem}, or pass --overwrite to start again.")

    def save(self, weights: dict[str, nn.Parameter], state: dict, losses: list[float]) -> None:
        tensors = {"losses": torch.tensor(losses)} | {n: w.detach() for n, w in weights.items()}
        for name, weight in weights.items():
            tensors |= {f"{name}/{key}": value for key, value in state.get(weight, {}).items()}
        metadata = {"format_version": str(FORMAT), "depends_on": json.dumps(self.depends_on)}
        with atomic_write(self.path) as draft:
            save_file(tensors, draft, metadata)

    @torch.no_grad()
    def restore(self, weights: dict[str, nn.Parameter], state: dict) -> list[float]:
        tensors = load_file(self.path)
        for name, weight in weights.items():
            weight.copy_(tensors[name])
            # A layer whose output the U-Net does not read has no moments.
            if f"{name}/step" in tensors:
                state[weight] = {
                    key: tensors[f"{name}/{key}"].to(weight.device, copy=True) for key in _MOMENTS
                }
        return tensors["losses"].tolist()


def seed_step(seed: int, step: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> list[int]:
    return np.random.default_rng([seed, epoch, count]).permutation(count).tolist()


def train_lora(
    weights: dict[str, nn.Parameter],
    denoising: DenoisingLoss,
    settings: ExpertSettings,
    checkpoint: TrainingCheckpoint,
    *,
    resume: bool,
) -> list[float]:
    """Each step's loss. `settings.precision` is resolved. This reseeds torch's generators."""
    optimiser = torch.optim.AdamW(weights.values(), settings.lr, fused=True)
    losses = checkpoint.restore(weights, optimiser.state) if resume else []
    device = next(iter(weights.values())).device
    size, count = settings.batch_size, len(denoising)
    with progress_bar("Training the expert", settings.steps) as advance:
        advance(len(losses))
        for step in range(len(losses) + 1, settings.steps + 1):
            seed_step(settings.seed, step)
            draws = range((step - 1) * size, step * size)
            batch = [_epoch_order(settings.seed, n // count, count)[n % count] for n in draws]
            with torch.autocast(device.type, torch.bfloat16, settings.precision == "bfloat16"):
                loss = denoising(batch)
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimiser.step()
            if not loss.isfinite():
                raise InputError(f"The loss is not finite at step {step}. Lower --lr.")
            losses.append(loss.item())
            if step % settings.save_every == 0:
                checkpoint.save(weights, optimiser.state, losses)
            advance(1)
    return losses
