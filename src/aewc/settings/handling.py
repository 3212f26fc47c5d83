"""What is done to teacher and student alike before a run is measured again."""

from dataclasses import dataclass
from typing import Literal

from aewc.settings.fields import Settings, setting


@dataclass(frozen=True, kw_only=True)
class HandlingSettings(Settings):
    merge_lora: str | None = setting(None, "Measure after merging this further LoRA.")
    merge_strength: float = setting(1.0, "What that LoRA's update is multiplied by.")
    cast: Literal["float16", "bfloat16"] | None = setting(
        None, "Measure after rounding the weights to this type."
    )
    clip_skip: int = setting(
        0, "Measure the sequence this many blocks earlier; a web UI's 2 is 1 here.", least=0
    )

    def unused(self) -> dict[str, str]:
        return {} if self.merge_lora else {"merge_strength": "--merge-lora"}
