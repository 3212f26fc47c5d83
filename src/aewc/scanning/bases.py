"""Which published model a suspect probably came from. Nothing that it says of itself is used."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from aewc.checkpoints import Checkpoint, StoredEncoder, open_checkpoint
from aewc.checkpoints.folders import Folder
from aewc.checkpoints.lora import LoraFile
from aewc.checkpoints.lora_keys import parse_key
from aewc.checkpoints.opening import EncoderFolder, config_in
from aewc.checkpoints.pipelines import BASES, FAMILY_BY_WIDTH, LORA_KEY_PATTERNS
from aewc.core.defaults import SIGLIP_MODEL, SMALL_MODEL
from aewc.core.errors import AccessRefused, InputError
lazy from aewc.encoders import Encoder, load_stored
lazy from aewc.imaging.pipelines import load_for_denoising

_BY_SHAPE = {("bert", 384, 6): SMALL_MODEL, ("siglip_text_model", 768, 12): SIGLIP_MODEL}


class Base:
    """The model that a suspect is compared with. Its parts are fetched when they are needed."""

    def __init__(self, source: str, *, is_guessed: bool, tokenizer: str | Path | None) -> None:
        self.source, self.is_guessed, self._tokenizer = source, is_guessed, tokenizer
        self._encoders: dict[str, StoredEncoder] = {}
        self._loaded: dict[tuple[str, str], Encoder] = {}
        self._pipelines: dict[str, Any] = {}

    @cached_property
    def checkpoint(self) -> Checkpoint:
        try:
            return open_checkpoint(self.source, tokenizer=self._tokenizer)
        except InputError as error:
            if not self.is_guessed:
                raise
            is_refused = isinstance(error, AccessRefused)
            cause = error if is_refused else "The Hub did not give it: check the connection."
            raise InputError(
                f"The base seems to be {self.source}. {cause}\nOr name a copy of it with --base."
            ) from error

    @property
    def folder(self) -> Folder | None:
        return None if Path(self.source).is_file() else Folder(self.source)

    def encoder(self, name: str) -> StoredEncoder:
        if name not in self._encoders:
            self._encoders[name] = self.checkpoint.encoder(name)
        return self._encoders[name]

    def loaded(self, name: str, device: str) -> Encoder:

        if (name, device) not in self._loaded:
            self._loaded[name, device] = load_stored(self.encoder(name), device=device)
        return self._loaded[name, device]

    def denoising_pipeline(self, device: str) -> Any:
        """Its diffusers pipeline in float32, without the parts that make and check pictures."""
        if device not in self._pipelines:
            self._pipelines[device] = load_for_denoising(self.source).to(device)
        return self._pipelines[device]

    def encoder_like(self, name: str, width: int | None) -> str | None:
        """The encoder of that name or else the first one, of those that have this width."""
        by_likeness = sorted(self.checkpoint.encoders, key=lambda each: each != name)
        return next((each for each in by_likeness if self.checkpoint.width(each) == width), None)

    def mismatch_error(self, suspect: str | Folder) -> InputError:
        return InputError(
            f"{self.source} has no encoder of the architecture of {suspect}. "
            "Name the model that it came from with --base."
        )


def base_of_checkpoint(checkpoint: Checkpoint) -> str | None:
    if checkpoint.default_base or not checkpoint.encoders:
        return checkpoint.default_base
    if isinstance(checkpoint, EncoderFolder):
        config = config_in(Folder(checkpoint.source))
    else:
        config = checkpoint.encoder(checkpoint.encoders[0]).config
    shape = config["model_type"], config.get("hidden_size", 0), config.get("num_hidden_layers", 0)
    return _BY_SHAPE.get(shape)


def base_of_lora(lora: LoraFile) -> str | None:
    spans = lora.tensors.spans
    for family, pattern in LORA_KEY_PATTERNS.items():
        if any(re.search(pattern, key) for key in spans):
            return BASES[family]
    widths = {
        span.shape[-1]
        for key, span in spans.items()
        if re.search(r"self_attn|attn2[._](processor[._])?to_[kv]", key)
        if span.shape and parse_key(key).part in ("down", "hada_w1_b", "diff")
    }
    widths |= {size for key in lora.words for size in spans[key].shape[-1:]}
    return next((BASES[name] for width, name in FAMILY_BY_WIDTH.items() if width in widths), None)
