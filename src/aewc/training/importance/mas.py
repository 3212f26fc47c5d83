"""Memory Aware Synapses (Aljundi et al., 2018)."""

from torch import Tensor

from aewc.core.defaults import ReadoutName
from aewc.encoders import Encoder, Tokens
from aewc.encoders.readouts import counted_positions, position_weights
from aewc.training.importance.estimators import scale_to_unit_mean
from aewc.training.importance.gradients import mean_over_prompts
from aewc.training.importance.kronecker import Diagonal


def mas(encoder: Encoder, tokens: Tokens, readout: ReadoutName, seed: int) -> Diagonal:
    """E_c |∂‖S(c)‖² / ∂θ_i|, scaled to mean 1."""

    def squared_norm(embeddings: Tensor) -> Tensor:
        sizes = counted_positions(embeddings).square().sum(-1)
        return (sizes * position_weights(sizes.detach())).mean(1).sum()

    def add_magnitude(total: Tensor, gradient: Tensor) -> None:
        total.add_(gradient.abs())

    sums = mean_over_prompts(encoder, tokens, readout, squared_norm, add_magnitude)
    return scale_to_unit_mean(sums)
