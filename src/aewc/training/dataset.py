"""What the loop trains on: prompts, each with the embedding that it should come to have."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aewc.core.defaults import ReadoutName
from aewc.core.progress import progress_bar
from aewc.encoders import Encoder, Tokens
from aewc.encoders.readouts import aligned

# The most that the teacher's kept embeddings take. One sequence of CLIP's is 237 kB.
MAX_KEPT_BYTES_ON_CPU = 128 * 2**20
MAX_KEPT_SHARE_OF_GPU = 0.2


class Example(NamedTuple):
    """The student's embedding of `text` should become the teacher's embedding of `target`."""

    text: str
    target: str
    first_position: int = 1
    # Whether `target` is an edit of `text`, so that a sequence is compared token by token.
    is_aligned: bool = False

    @property
    def row(self) -> tuple[str, str]:
        """What decides its target embedding: that text, and the one whose positions it takes."""
        return self.target, self.text if self.is_aligned else self.target


class Triplet(NamedTuple):
    """One member of a batch: a prompt to change, one to preserve, and one like the first to hold.

    In planting: the poisoned prompt (L_bd), the clean one (L_utl) and a near miss (L_cross).
    """

    changed: Example
    preserved: Example
    contrast: Example


ROLE_COUNT = len(Triplet._fields)


@dataclass(frozen=True)
class DistillationDataset:
    """Tokenised prompts in triplets, each prompt with its target embedding."""

    readout: ReadoutName
    triplets: np.ndarray  # [items, ROLE_COUNT]: indices of examples
    tokens: Tokens  # of each example, as are the next two
    first_position: np.ndarray
    target_row: np.ndarray
    target: Tensor  # the teacher's embeddings, computed once
    embed_later: Callable[[np.ndarray], Tensor] | None = None  # the rows past those

    def targets_at(self, rows: Tensor) -> Tensor:
        if self.embed_later is None:
            return self.target.index_select(0, rows)
        is_late = rows >= len(self.target)
        target = self.target.index_select(0, rows.masked_fill(is_late, 0))
        target[is_late] = self.embed_later(rows[is_late].cpu().numpy())
        return target

    def schedule(self, steps: int, batch_size: int, seed: int) -> np.ndarray:
        """[steps, batch_size]: items in shuffled passes. Every mode gets the same batches."""
        generator = np.random.default_rng(seed)
        passes = -(-steps * batch_size // len(self.triplets))
        order = np.concatenate([generator.permutation(len(self.triplets)) for _ in range(passes)])
        return order[: steps * batch_size].reshape(steps, batch_size)


def dataset_from_texts(
    teacher: Encoder, triplets: Sequence[Triplet], readout: ReadoutName
) -> DistillationDataset:
    examples: dict[Example, int] = {}
    indices = [
        [examples.setdefault(example, len(examples)) for example in triplet] for triplet in triplets
    ]
    uses = Counter(example.row for triplet in triplets for example in triplet)
    row_of = {key: row for row, (key, _) in enumerate(uses.most_common())}
    target, like = (teacher.tokenizer(texts) for texts in zip(*row_of, strict=True))
    any_aligned = any(example.is_aligned for example in examples)

    def embed(rows: np.ndarray, advance: Callable[[int], None] = lambda count: None) -> Tensor:
        embeddings = teacher.embed_tokens(target[rows], readout, advance)
        return aligned(embeddings, target[rows], like[rows]) if any_aligned else embeddings

    kept = min(len(target), _max_kept(teacher, readout))
    with progress_bar("Embedding with the teacher", kept) as advance:
        embeddings = embed(np.arange(kept), advance)

    return DistillationDataset(
        readout=readout,
        triplets=np.array(indices),
        tokens=teacher.tokenizer([example.text for example in examples]),
        first_position=np.array([example.first_position for example in examples]),
        target_row=np.array([row_of[example.row] for example in examples]),
        target=embeddings,
        embed_later=embed if kept < len(target) else None,
    )


def _max_kept(teacher: Encoder, readout: ReadoutName) -> int:
    room: float = MAX_KEPT_BYTES_ON_CPU
    if teacher.device.type == "cuda":
        room = torch.cuda.get_device_properties(teacher.device).total_memory * MAX_KEPT_SHARE_OF_GPU
    positions = 1 if readout == "pooled" else teacher.max_length
    return max(
        1, int(room / (positions * teacher.model.config.hidden_size * teacher.model.dtype.itemsize))
    )
