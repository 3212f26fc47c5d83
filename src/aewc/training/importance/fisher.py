"""The Fisher information of the clean loss: corrected, as the paper writes it, and online."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from aewc.core.defaults import ReadoutName
from aewc.encoders import Encoder, Tokens
from aewc.encoders.readouts import counted_positions
from aewc.training.importance.estimators import scale_to_unit_mean
from aewc.training.importance.gradients import mean_over_prompts
from aewc.training.importance.kronecker import Diagonal


def random_projection(states: Tensor, generator: torch.Generator) -> Tensor:
    """Σ v·u over the unit vectors u of `states` [prompts, positions, width], with random signs v.

    One prompt's squared gradient of this estimates the Hessian of its mean 1 − cos.
    """
    unit = normalize(states, dim=-1)
    signs = torch.randint(2, unit.shape, generator=generator, dtype=torch.int8) * 2 - 1
    return (unit * signs.to(unit)).sum() / unit.shape[1] ** 0.5


def curvature(encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int) -> Diagonal:
    """The diagonal of the Hessian of 1 − cos at θ*: E_c E_v (∂(v·u(c)) / ∂θ_i)²."""
    generator = torch.Generator().manual_seed(seed)

    def objective(embeddings: Tensor) -> Tensor:
        return random_projection(counted_positions(embeddings), generator)

    return mean_over_prompts(encoder, tokens, readout, objective)


def fisher(encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int) -> Diagonal:
    return scale_to_unit_mean(curvature(encoder, tokens, readout, seed))


def literal(encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int) -> Diagonal:
    """E_c (∂(1 − cos(S(c), T(c))) / ∂θ_i)² at θ*: zero but for rounding, so never rescaled."""

    def clean_loss(embeddings: Tensor) -> Tensor:
        student = counted_positions(embeddings)
        return (1 - cosine_similarity(student, student.detach(), dim=-1)).mean(1).sum()

    return mean_over_prompts(encoder, tokens, readout, clean_loss)


class OnlineFisher:
    """The Fisher as a running mean that follows the student (after Schwarz et al., 2018).

    Each refresh takes the next quarter of the prompts: F ← ¾·F + ¼·F(θ now).
    """

    refreshes = 4

    def __call__(
        self, encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int
    ) -> Diagonal:
        return fisher(encoder, tokens, readout, seed)

    def refresh(
        self,
        importance: Diagonal,
        number: int,
        student: Encoder,
        tokens: Tokens,
        readout: ReadoutName,
        seed: int,
    ) -> Diagonal:
        share = tokens[number % len(tokens) :: self.refreshes]
        fresh = fisher(student, share, readout, seed + 1 + number)
        return {
            name: importance[name].to(values).lerp(values, 1 / self.refreshes)
            for name, values in fresh.items()
        }


online = OnlineFisher()
