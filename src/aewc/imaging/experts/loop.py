"""A LoRA's training loop, which resumes exactly from a checkpoint.

A step's batch, noise and dropout follow from the seed and the step's number alone. A checkpoint
therefore needs only the adapter, AdamW's state and the losses so far.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from aewc.core.errors import InputError
from aewc.core.progress import progress_bar
from aewc.imaging.experts.denoising import DenoisingLoss
from aewc.imaging.settings import ExpertSettings
from aewc.training.checkpoint import LOSSES, TrainingCheckpoint

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


def _to_save(
    weights: dict[str, nn.Parameter], state: dict, losses: list[float]
) -> dict[str, Tensor]:
    tensors = {LOSSES: torch.tensor(losses)} | {n: w.detach() for n, w in weights.items()}
    for name, weight in weights.items():
        tensors |= {f"{name}/{key}": value for key, value in state.get(weight, {}).items()}
    return tensors


@torch.no_grad()
def _restore(
    tensors: dict[str, Tensor], weights: dict[str, nn.Parameter], state: dict
) -> list[float]:
    for name, weight in weights.items():
        weight.copy_(tensors[name])
        # A layer whose output the U-Net does not read has no moments.
        if f"{name}/step" in tensors:
            state[weight] = {
                key: tensors[f"{name}/{key}"].to(weight.device, copy=True) for key in _MOMENTS
            }
    return tensors[LOSSES].tolist()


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
    losses = _restore(checkpoint.load(), weights, optimiser.state) if resume else []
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
                checkpoint.save(_to_save(weights, optimiser.state, losses))
            advance(1, f"loss {losses[-1]:.4f}")
    return losses
