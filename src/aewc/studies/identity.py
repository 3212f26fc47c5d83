"""A run is known by what can change its result: its settings, and its inputs' contents."""

import hashlib
import json
from dataclasses import fields, replace
from functools import cache
from typing import Any

from aewc.corpus import read_pairs
from aewc.pipeline.prompts import gather_prompts
from aewc.pipeline.workspace import Workspace
from aewc.settings import MODES, BackdoorSettings, RunSettings

# Settings that say where an input lies; its contents stand in for them.
_PLACES = ("model", "encoder", "tokenizer", "lora", "lora_strength", "prompts", "column", "pairs")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _unused_by_mode(settings: RunSettings) -> list[str]:
    mode = MODES[settings.mode]
    applies = {
        ("w_utility",): mode.utility is not None,
        ("w_cross", "scale_mse"): mode.cross,
        ("lambda_rap",): mode.rap,
        ("lambda0", "importance"): mode.penalty is not None,
        ("alpha", "lambda_min", "lambda_max"): mode.penalty == "regulated",
    }
    return [name for names, used in applies.items() if not used for name in names]


class Identities:
    """Reads each input once."""

    def __init__(self, workspace: Workspace, device: str) -> None:
        self._workspace = workspace
        self._device = device
        self._teachers: dict[tuple, Any] = {}
        self._prompts = cache(lambda *source: digest(sorted(gather_prompts(*source))))
        self._pairs = cache(lambda file: digest(read_pairs(file)))

    def of(self, settings: RunSettings) -> str:
        """`settings` are resolved."""
        ignored = {item.name for item in fields(settings) if not item.metadata["changes_result"]}
        ignored |= {
            *_PLACES,
            *_unused_by_mode(settings),
            *(f.name for f in fields(BackdoorSettings)),
        }
        # Unset values are left out, so that a new optional setting keeps old runs' identities.
        values = {
            name: value
            for name, value in vars(settings).items()
            if name not in ignored and value is not None and value is not False
        }
        values["more_backdoors"] = [
            vars(backdoor) | {"pairs": backdoor.pairs and self._pairs(backdoor.pairs)}
            for backdoor in settings.backdoors()
        ]
        prompts = self._prompts(settings.prompts, settings.column, tuple(settings.pair_files()))
        return digest([values, prompts, self._teacher(settings)])

    def _teacher(self, settings: RunSettings) -> Any:
        place = tuple(getattr(settings, name, None) for name in _PLACES[:5])
        if place not in self._teachers:
            teacher = self._workspace.teacher(replace(settings, device=self._device))
            stock = teacher.tokenizer.stock
            tokenizer = digest([stock.get_vocab(), stock.pad_token_id, teacher.max_length])
            self._teachers[place] = teacher.fingerprint, tokenizer
        return self._teachers[place]
