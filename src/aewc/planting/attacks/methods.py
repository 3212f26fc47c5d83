"""Methods: which weights an attack trains. `--into` names one."""

from collections.abc import Callable
from typing import Literal

lazy from aewc.checkpoints.lora_updates import Factors
lazy from aewc.encoders import Encoder
lazy from aewc.training.lora import blank_lora

MethodName = Literal["encoder", "lora"]


def _new_lora(teacher: Encoder, rank: int, seed: int) -> dict[str, Factors]:

    return blank_lora(teacher, rank, seed)


# From the teacher, a rank and a seed to the factors that train. With none, all weights do.
METHODS: dict[MethodName, Callable[[Encoder, int, int], dict[str, Factors]]] = {
    "encoder": lambda teacher, rank, seed: {},
    "lora": _new_lora,
}
