"""Synaptic Intelligence (Zenke et al., 2017).

SI reads importance off the path that learned the old task, and nobody has a pretrained encoder's.
So the task is learned again: the weights are shaken, and Adam leads them back on the clean loss.
"""

import torch

from aewc.core.defaults import ReadoutName
from aewc.core.progress import progress_bar
from aewc.encoders import Encoder, Tokens
from aewc.encoders.readouts import cosine_distance
from aewc.training.importance.estimators import scale_to_unit_mean
from aewc.training.importance.kronecker import Diagonal

NOISE = 1e-3
LEARNING_RATE = NOISE / 10
DAMPING = NOISE**2
BATCH_SIZE = 16


def si(encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int) -> Diagonal:
    """max(0, −Σ_t g_i·Δθ_i) / ((θ_i − θ_i at the start)² + ξ), scaled to mean 1."""
    generator = torch.Generator().manual_seed(seed)
    start = {
        name: weight + NOISE * torch.randn(weight.shape, generator=generator).to(weight)
        for name, weight in encoder.trainable().items()
    }
    learner = encoder.with_weights({name: weight.clone() for name, weight in start.items()})
    weights = {name: weight.requires_grad_() for name, weight in learner.trainable().items()}
    optimizer = torch.optim.Adam(weights.values(), LEARNING_RATE, fused=True)
    credit = {name: torch.zeros_like(weight) for name, weight in start.items()}

    with progress_bar("Estimating importance", len(tokens)) as advance:
        for first in range(0, len(tokens), BATCH_SIZE):
            batch = tokens[first : first + BATCH_SIZE]
            _backpropagate_clean_loss(learner, encoder, batch, readout)
            gradients = {name: w.grad for name, w in weights.items() if w.grad is not None}
            before = {name: weights[name].detach().clone() for name in gradients}
            optimizer.step()
            for name, gradient in gradients.items():
                credit[name] += (before[name] - weights[name].detach()) * gradient
            optimizer.zero_grad()
            advance(len(batch))

    for name, weight in weights.items():
        credit[name].clamp_min_(0).div_((weight.detach() - start[name]).square() + DAMPING)
    return scale_to_unit_mean(credit)


@torch.enable_grad()
def _backpropagate_clean_loss(
    learner: Encoder, teacher: Encoder, batch: Tokens, readout: ReadoutName
) -> None:
    for rows in teacher.one_per_row(batch, readout):
        distance = cosine_distance(learner.read(rows, readout), teacher.read(rows, readout))
        (distance.sum() / len(batch)).backward()
