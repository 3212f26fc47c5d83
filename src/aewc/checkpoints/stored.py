"""A text encoder as its files describe it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aewc.checkpoints.configs import MAX_PARAMETERS
from aewc.checkpoints.folders import Folder
from aewc.checkpoints.naming import PROJECTION, T5_TOKENS, block_number
from aewc.checkpoints.pipelines import ReadoutSpec, spare_block
from aewc.checkpoints.tensor_files import FLOAT8_NAMES, FLOAT_NAMES, TensorIndex
from aewc.core.errors import InputError

_TYPE_NAMES = FLOAT_NAMES | FLOAT8_NAMES


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredEncoder:
    """One text encoder's config, tokenizer and tensor locations. No weight has been read yet."""

    source: str
    spec: ReadoutSpec
    config: dict[str, Any]  # only what shapes the model; never a run's notice
    index: TensorIndex  # by canonical name
    folder: Folder | None  # None for a single file
    tokenizer: Folder | None  # None where nothing says which it is
    tokenizer_class: str | None = None  # as a pipeline's index names it

    @property
    def name(self) -> str:
        return self.spec.encoder

    @property
    def family(self) -> str | None:
        return self.spec.family

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return shapes_of(self.index)

    @property
    def files(self) -> list[Path]:
        return sorted({span.path for spans in self.index.values() for span in spans})

    @property
    def dtype(self) -> str:
        """The type in which most weights are stored."""
        sizes: Counter[str] = Counter()
        for spans in self.index.values():
            sizes[_TYPE_NAMES[spans[0].dtype]] += spans[0].size
        return sizes.most_common(1)[0][0]

    @property
    def is_quantised(self) -> bool:
        spans = (span for each in self.index.values() for span in each)
        return any(span.dtype in FLOAT8_NAMES or span.scale != 1 for span in spans)

    def tensor(self, name: str) -> np.ndarray:
        """Reads a tensor as float32."""
        first, *copies = self.index[name]
        values = first.read()
        if not all(np.array_equal(values, copy.read(), equal_nan=True) for copy in copies):
            raise InputError(
                f"{self.source} holds two different copies of {name}, so programs would disagree "
                "on what it computes. Download or save it again."
            )
        return values


def shapes_of(index: TensorIndex) -> dict[str, tuple[int, ...]]:
    return {name: spans[0].shape for name, spans in index.items()}


def checked_index(
    index: TensorIndex, config: dict[str, Any], spec: ReadoutSpec, source: str
) -> TensorIndex:
    """`index` less what the pipeline never loads. Raises for repeats, non-floats or its size."""
    spare = spare_block(config, spec)
    kept = {
        name: spans
        for name, spans in index.items()
        if block_number(name) != spare and (name != PROJECTION or spec.projected)
    }
    for name, spans in kept.items():
        if len(spans) > 1 + (name == T5_TOKENS) or spans[-1].shape != spans[0].shape:
            raise InputError(f"{source} holds {name} more than once. Download or save it again.")
        if wrong := {span.dtype for span in spans} - _TYPE_NAMES.keys():
            raise InputError(
                f"{source} holds {name} as {wrong.pop()}, which aewc cannot read. "
                "Use a copy in float32, float16 or bfloat16."
            )
    count = sum(spans[0].size for spans in kept.values())
    if not 0 < count <= MAX_PARAMETERS:
        raise InputError(
            f"The text encoder of {source} has {count:,} weights, and aewc takes 1 to "
            f"{MAX_PARAMETERS:,}. Check that it is the right file."
        )
    return kept
