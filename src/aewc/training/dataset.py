"""What the loop trains on: prompts, each with the embedding that it should come to have."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aewc.core.defaults import Readout
from aewc.core.progress import progress_bar
from aewc.encoders import Encoder, Tokens

# The most that the teacher's kept embeddings take. One sequence of CLIP's is 237 kB.
MOST_KEPT_BYTES_ON_CPU = 128 * 2**20
MOST_KEPT_SHARE_OF_GPU = 0.2


class Example(NamedTuple):
    """The student's embedding of `text` should become the teacher's embedding of `wanted`."""

    text: str
    wanted: str
    first_position: int = 1


class Item(NamedTuple):
    """One member of a batch: an example for each of L_bd, L_utl and L_cross."""

    poisoned: Example
    clean: Example
    mismatched: Example


ROLE_COUNT = len(Item._fields)


@dataclass(frozen=True)
class Lessons:
    readout: Readout
    items: np.ndarray  # [items, ROLE_COUNT]: indices of examples
    tokens: Tokens  # of each example, as are the next two
    first_position: np.ndarray
    wanted_row: np.ndarray
    wanted: Tensor  # the teacher's embeddings, computed once
    embed_later: Callable[[np.ndarray], Tensor] | None = None  # the rows past those

    def wanted_at(self, rows: Tensor) -> Tensor:
        if self.embed_later is None:
            return self.wanted.index_select(0, rows)
        is_late = rows >= len(self.wanted)
        wanted = self.wanted.index_select(0, rows.masked_fill(is_late, 0))
        wanted[is_late] = self.embed_later(rows[is_late].cpu().numpy())
        return wanted

    def schedule(self, steps: int, batch_size: int, seed: int) -> np.ndarray:
        """[steps, batch_size]: items in shuffled passes. Every mode gets the same batches."""
        generator = np.random.default_rng(seed)
        passes = -(-steps * batch_size // len(self.items))
        order = np.concatenate([generator.permutation(len(self.items)) for _ in range(passes)])
        return order[: steps * batch_size].reshape(steps, batch_size)


def prepare_lessons(teacher: Encoder, items: Sequence[Item], readout: Readout) -> Lessons:
    examples: dict[Example, int] = {}
    indices = [[examples.setdefault(example, len(examples)) for example in item] for item in items]
    uses = Counter(example.wanted for item in items for example in item)
    row_of = {text: row for row, (text, _) in enumerate(uses.most_common())}
    wanted = teacher.tokenizer(list(row_of))
    kept = wanted[: _most_kept(teacher, readout)]
    with progress_bar("Embedding with the teacher", len(kept)) as advance:
        embeddings = teacher.embed_tokens(kept, readout, advance)

    def embed_later(rows: np.ndarray) -> Tensor:
        return teacher.embed_tokens(wanted[rows], readout)

    return Lessons(
        readout=readout,
        items=np.array(indices),
        tokens=teacher.tokenizer([example.text for example in examples]),
        first_position=np.array([example.first_position for example in examples]),
        wanted_row=np.array([row_of[example.wanted] for example in examples]),
        wanted=embeddings,
        embed_later=embed_later if len(kept) < len(wanted) else None,
    )


def _most_kept(teacher: Encoder, readout: Readout) -> int:
    room: float = MOST_KEPT_BYTES_ON_CPU
    if teacher.device.type == "cuda":
        room = (
            torch.cuda.get_device_properties(teacher.device).total_memory * MOST_KEPT_SHARE_OF_GPU
        )
    positions = 1 if readout == "pooled" else teacher.max_length
    return max(
        1, int(room / (positions * teacher.model.config.hidden_size * teacher.model.dtype.itemsize))
    )
