"""What the loop trains on: prompts, each with the embedding that it should come to have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from aewc.encoders import Encoder, Tokens
from aewc.progress import progress_bar
from aewc.settings import Readout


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

    def schedule(self, steps: int, batch_size: int, seed: int) -> np.ndarray:
        """[steps, batch_size]: items in shuffled passes. Every mode gets the same batches."""
        generator = np.random.default_rng(seed)
        passes = -(-steps * batch_size // len(self.items))
        order = np.concatenate([generator.permutation(len(self.items)) for _ in range(passes)])
        return order[: steps * batch_size].reshape(steps, batch_size)


def prepare_lessons(teacher: Encoder, items: Sequence[Item], readout: Readout) -> Lessons:
    examples: dict[Example, int] = {}
    indices = [[examples.setdefault(example, len(examples)) for example in item] for item in items]
    wanted: dict[str, int] = {}
    wanted_row = [wanted.setdefault(example.wanted, len(wanted)) for example in examples]
    with progress_bar("Embedding with the teacher", len(wanted)) as advance:
        embeddings = teacher.embed_tokens(teacher.tokenizer(list(wanted)), readout, advance)
    return Lessons(
        readout=readout,
        items=np.array(indices),
        tokens=teacher.tokenizer([example.text for example in examples]),
        first_position=np.array([example.first_position for example in examples]),
        wanted_row=np.array(wanted_row),
        wanted=embeddings,
    )
