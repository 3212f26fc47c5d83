"""A U-Net's cross-attention keys and values, as one linear layer after the text encoders.

Stack them as W. Only inner products between W·c and W'·c matter to the search, so the Gram matrix
of [W, W'] stands for both: its square root has twice the states' width, however large the U-Net.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from aewc.checkpoints.tensor_files import TensorSpan
from aewc.core.errors import InputError
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout
from aewc.scanning.inventory.records import UnetCandidate


def weight_of(candidate: UnetCandidate, base: Mapping[str, TensorSpan], name: str) -> np.ndarray:
    """One matrix of the candidate, with its adapters merged in."""
    weight = (candidate.weights.keys_and_values if candidate.weights else base)[name].read()
    for down, up in (each.updates[name] for each in candidate.adapters if name in each.updates):
        weight = weight + up @ down
    return weight


class CrossAttention:
    """The keys and values of a candidate and of the base."""

    def __init__(self, candidate: UnetCandidate, base: Mapping[str, TensorSpan]) -> None:
        self.width = width = next(iter(base.values())).shape[1]
        gram = torch.zeros(2 * width, 2 * width, dtype=torch.float64)
        for name, span in base.items():
            old = torch.tensor(span.read())
            both = torch.cat([old, torch.tensor(weight_of(candidate, base, name)) - old], dim=1)
            gram += both.T @ both
        if not gram.isfinite().all():
            raise InputError(
                f"The keys and values in {candidate.origin} are not finite. Save it again."
            )
        values, vectors = torch.linalg.eigh(gram)
        self._base, self._change = (vectors * values.clamp_min(0).sqrt()).T.split(width, dim=1)

    def readouts(
        self, suspect: Sequence[Encoder], base: Sequence[Encoder]
    ) -> tuple[Readout, Readout]:
        if sum(each.model.config.hidden_size for each in base) != self.width:
            raise InputError(
                "The U-Net's keys and values do not have the width of the text encoders."
            )
        return (
            Readout(
                suspect[0], "sequence", tuple(suspect[1:]), (self._base + self._change).float()
            ),
            Readout(base[0], "sequence", tuple(base[1:]), self._base.float()),
        )

    def as_edit_of_states(self) -> tuple[Tensor, float]:
        """The M with W·M nearest to W' − W, and the share of that change which it explains.

        An edit in closed form is all of this kind. Training leaves most of its change unexplained.
        """
        edit = torch.linalg.lstsq(self._base, self._change, driver="gelsd").solution
        share = (self._base @ edit).square().sum() / self._change.square().sum().clamp_min(1e-30)
        return edit.float(), float(share)
