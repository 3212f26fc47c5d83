"""Methods: which weights an attack trains. Each returns the LoRA to train, or None for all."""

from collections.abc import Callable

from aewc.checkpoints.lora import Factors
from aewc.encoders import Encoder
from aewc.training.lora import blank_lora

Method = Callable[[Encoder], dict[str, Factors] | None]


def all_weights(teacher: Encoder) -> None:
    return None


def lora_of_rank(rank: int, seed: int) -> Method:
    return lambda teacher: blank_lora(teacher, rank, seed)
