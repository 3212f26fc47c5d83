"""What an inventory holds: each way to load a suspect's encoders, and all that was not read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.labels import described_backdoors, says_repaired
from aewc.checkpoints.lora_updates import EncoderLora, Factors
from aewc.checkpoints.tensor_files import TensorIndex, TensorSpan
from aewc.core.errors import InputError
from aewc.scanning.bases import Base

# "text": it can change what a prompt means, so the scan is inconclusive at best.
# "other": it can change images in another way, so the suspect is not `unchanged`.
# "none": it changes no image, and is only named.
Impact = Literal["text", "other", "none"]


@dataclass(frozen=True)
class Unread:
    """Something that differs from the base or could not be compared, and is not searched."""

    item: str
    reason: str  # continues a sentence that begins with the item
    impact: Impact = "text"

    def __str__(self) -> str:
        return f"{self.item} {self.reason}".strip()


@dataclass(frozen=True)
class Label:
    """A file's own statement that a backdoor was planted in it."""

    file: str
    backdoors: list[dict[str, str]]  # each with a trigger and a target
    repaired: bool


@dataclass(frozen=True, eq=False)
class Weights:
    """One set of an encoder's weights that a loader may take. It is read as the base's is."""

    origin: str
    stored: StoredEncoder
    changed: list[str]  # the tensors that are no copy of the base's
    # In a file that is a model of its own, which no loader of the suspect's folder takes.
    is_separate: bool = False


@dataclass(frozen=True, eq=False)
class Adapter:
    """A LoRA's change to one encoder, as one kind of loader applies it."""

    origin: str
    lora: EncoderLora
    loader: str
    updates: dict[str, Factors]
    tokens: dict[str, np.ndarray] = field(default_factory=dict)  # that it adds, with their rows

    @property
    def changes_something(self) -> bool:
        return bool(self.updates or self.tokens)


@dataclass(frozen=True)
class Candidate:
    """An encoder that a loader may end up with: weights, and the adapters on top of them."""

    weights: Weights
    adapters: tuple[Adapter, ...]

    @property
    def origin(self) -> str:
        return " with ".join([self.weights.origin, *(each.origin for each in self.adapters)])

    @property
    def tokens(self) -> dict[str, np.ndarray]:
        return {token: row for each in self.adapters for token, row in each.tokens.items()}

    @property
    def updates(self) -> dict[str, Factors]:
        """The adapters' sum, as one pair of factors for each weight."""
        by_name: dict[str, list[Factors]] = {}
        for name, factors in (item for each in self.adapters for item in each.updates.items()):
            by_name.setdefault(name, []).append(factors)
        return {
            name: Factors(np.vstack([f.down for f in each]), np.hstack([f.up for f in each]))
            for name, each in by_name.items()
        }


@dataclass
class EncoderInventory:
    """One text encoder of a suspect, with its config and tokenizer."""

    name: str
    base: StoredEncoder | None = None  # None where it was not needed, or not found
    weights: list[Weights] = field(default_factory=list)  # distinct ones, the usual choice first
    copies: list[Weights] = field(default_factory=list)  # that equal one of those after rounding
    inner: list[Adapter] = field(default_factory=list)  # in its folder: transformers applies them
    beside: list[Adapter] = field(default_factory=list)  # other LoRA files of the download
    applied: list[Adapter] = field(default_factory=list)  # the LoRA that the user named
    compared: set[str] = field(default_factory=set)  # of weights, config, tokenizer and LoRA
    changes: list[str] = field(default_factory=list)  # beyond changed tensors, in words
    tokenizer_differs: bool = False
    has_moved_positions: bool = False
    unread: list[Unread] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)  # the causes of some of `unread`

    def candidates(self) -> Iterator[Candidate]:
        """Each way to load it, the usual one first. Only the user's own LoRA is always on."""
        inner: list[Adapter | None] = [*self.inner, None]
        beside: list[Adapter | None] = [None, *self.beside]
        applied: list[Adapter | None] = [*self.applied] or [None]
        for weights in self.weights:
            for adapters in product(inner, beside, applied):
                yield Candidate(weights, tuple(filter(None, adapters)))

    def require_base(self) -> StoredEncoder:
        assert self.base is not None
        return self.base

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Bad input inside this block becomes an unread item, and stops nothing else."""
        try:
            yield
        except InputError as error:
            self.errors.append(error)
            self.unread.append(Unread("", " ".join(str(error).splitlines())))


@dataclass(frozen=True, eq=False)
class UnetWeights:
    """One set of a U-Net's weights whose cross-attention keys or values differ from the base's."""

    origin: str
    keys_and_values: dict[str, TensorSpan]
    tensors: TensorIndex  # all of them, under diffusers' names


@dataclass(frozen=True)
class UnetCandidate:
    """A U-Net that a loader may end up with. `weights` is None for the base's."""

    weights: UnetWeights | None
    adapters: tuple[Adapter, ...]

    @property
    def origin(self) -> str:
        return " with ".join(each.origin for each in (self.weights, *self.adapters) if each)


@dataclass
class UnetInventory:
    """The changes to a U-Net's cross-attention keys and values."""

    base: dict[str, TensorSpan] = field(default_factory=dict)
    weights: list[UnetWeights] = field(default_factory=list)
    beside: list[Adapter] = field(default_factory=list)
    applied: list[Adapter] = field(default_factory=list)

    def candidates(self) -> Iterator[UnetCandidate]:
        """Each way to load it that differs from the base, the usual one first."""
        weights: list[UnetWeights | None] = [*self.weights] or [None]
        applied: list[Adapter | None] = [*self.applied] or [None]
        for own, *adapters in product(weights, [None, *self.beside], applied):
            if own or any(adapters):
                yield UnetCandidate(own, tuple(filter(None, adapters)))


@dataclass
class Inventory:
    """All that a suspect holds. What is in none of these fields equals the base, or is inert."""

    source: str
    base: Base | None
    lora_strength: float
    encoders: dict[str, EncoderInventory] = field(default_factory=dict)
    unet: UnetInventory = field(default_factory=UnetInventory)
    trigger_words: list[str] = field(default_factory=list)  # as the files themselves list them
    is_equal: dict[str, bool] = field(default_factory=dict)  # of the other components' weights
    unread: list[Unread] = field(default_factory=list)  # of no one encoder
    labels: list[Label] = field(default_factory=list)

    def encoder(self, name: str) -> EncoderInventory:
        return self.encoders.setdefault(name, EncoderInventory(name))

    def require_base(self) -> Base:
        assert self.base is not None
        return self.base

    def note_label(self, file: str, notice: Mapping[str, Any]) -> None:
        if notice.get("backdoored"):
            label = Label(file, described_backdoors(notice), says_repaired(notice))
            if all(replace(each, file=file) != label for each in self.labels):
                self.labels.append(label)

    @contextmanager
    def reading(self, item: str, impact: Impact = "text") -> Iterator[None]:
        """Bad input inside this block makes `item` unread, and stops nothing else."""
        try:
            yield
        except InputError as error:
            self.unread.append(
                Unread(item, f"was not read. {' '.join(str(error).split())}", impact)
            )


def unsearchable_change(part: str, names: list[str]) -> Unread:
    """For these settings of the "config" or the "tokenizer"."""
    reason = (
        "differs from the base's, and the search cannot tell what that does. "
        f"Use the base's {part} with these weights, and scan again."
    )
    return Unread(f"The {part}'s {listed(names)}", reason)


def listed(names: list[str], limit: int = 3) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - limit:,} more" * (len(names) > limit)
    return ", ".join(name[:100] for name in names[:limit]) + more
