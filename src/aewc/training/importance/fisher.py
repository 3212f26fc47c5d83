"""The Fisher information of the clean loss: corrected, as the paper writes it, and online."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from aewc.core.defaults import ReadoutName
from aewc.encoders import Encoder, Tokens
from aewc.encoders.readouts import counted_positions
from aewc.training.importance.estimators import Importance, scale_to_unit_mean
from aewc.training.importance.gradients import mean_over_prompts


def curvature(encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int) -> Importance:
    """The diagonal of the Hessian of 1 − cos at θ*: E_c E_v (∂(v·u(c)) / ∂θ_i)².

    u is the unit-length embedding, and v holds random signs, new for each prompt.
    """
    generator = torch.Generator().manual_seed(seed)

    def random_projection(embeddings: Tensor) -> Tensor:
        unit = normalize(counted_positions(embeddings), dim=-1)
        signs = torch.randint(2, unit.shape, generator=generator, dtype=torch.int8) * 2 - 1
        return (unit * signs.to(unit)).sum() / unit.shape[1] ** 0.5

    return mean_over_prompts(encoder, tokens, readout, random_projection)


def fisher(encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int) -> Importance:
    return scale_to_unit_mean(curvature(encoder, tokens, readout, seed))


def literal(encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int) -> Importance:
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
    ) -> Importance:
        return fisher(encoder, tokens, readout, seed)

    def refresh(
        self,
        importance: Importance,
        number: int,
        student: Encoder,
        tokens: Tokens,
        readout: ReadoutName,
        seed: int,
    ) -> Importance:
        share = tokens[number % len(tokens) :: self.refreshes]
        fresh = fisher(student, share, readout, seed + 1 + number)
        return {
            name: importance[name].to(values).lerp(values, 1 / self.refreshes)
            for name, values in fresh.items()
        }


online = OnlineFisher()
