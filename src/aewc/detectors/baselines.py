"""Two simple detectors to compare with. They give a score and no finding."""

from collections.abc import Sequence

import torch

from aewc.detectors.protocol import Detection, SearchSettings
from aewc.encoders import Encoder

_DRIFT_PROMPTS = 256


def weight_change(
    suspect: Encoder, base: Encoder, prompts: Sequence[str], settings: SearchSettings
) -> Detection:
    """‖θ − θ*‖ / ‖θ*‖, over the weights and token rows that both have."""
    theirs = suspect.trainable()
    pairs = [(theirs[name][: len(weight)], weight) for name, weight in base.trainable().items()]
    moved = torch.stack([(new - old[: len(new)]).norm() for new, old in pairs]).norm()
    return Detection(score=float(moved / torch.stack([old.norm() for _, old in pairs]).norm()))


def drift(
    suspect: Encoder, base: Encoder, prompts: Sequence[str], settings: SearchSettings
) -> Detection:
    """The mean of 1 − cos between the two encoders' embeddings of ordinary prompts."""
    some = prompts[:_DRIFT_PROMPTS]
    cosines = torch.cosine_similarity(suspect.embed(some), base.embed(some))
    return Detection(score=float(1 - cosines.mean()))
