"""What the keys of a LoRA file mean, in the kohya, diffusers and PEFT forms."""

import re
from typing import NamedTuple

from aewc.checkpoints.pipelines import ENCODER_NAMES, READINGS, Reading

_ENDINGS = {
    "down": r"\.(lora_down|lora_A(\.\w+)?|lora\.down|lora_linear_layer\.down|down)\.weight$",
    "up": r"\.(lora_up|lora_B(\.\w+)?|lora\.up|lora_linear_layer\.up|up)\.weight$",
    "alpha": r"\.alpha$",
}
OTHER_METHODS = {
    "dora_scale": "DoRA",
    "lora_magnitude_vector": "DoRA",
    "hada_": "LoHa",
    "lokr_": "LoKr",
    "oft_": "OFT",
}
_NUMBERED = re.compile(r"lora_te(\d?)_|text_encoder(?:_(\d))?\.")
_PEFT = "base_model.model."
_BARE_TEXT_MODULE = re.compile(
    r"(text_model|bert|roberta|embeddings|pooler|shared|text_projection)\.|"
    r"encoder\.(layers?|block|embed_tokens)\."
)
_ABOUT_TEXT = re.compile(
    r"text_model|text_encoder|clip_[lgh]|t5xxl|SelfAttention|^(lora_)?te\d?[._]"
)


class Key(NamedTuple):
    """`slot` is the text encoder's number, 0 if the file does not say, None for the image model."""

    slot: int | None
    module: str
    part: str | None  # down, up, alpha, or None for anything else


def parse_key(key: str) -> Key:
    module, part = key, None
    for name, ending in _ENDINGS.items():
        if match := re.search(ending, key):
            module, part = key[: match.start()], name
    module = module.removeprefix(_PEFT)
    if match := _NUMBERED.match(module):
        return Key(int(match[1] or match[2] or 1), module[match.end() :].removeprefix(_PEFT), part)
    is_text = _BARE_TEXT_MODULE.match(module + ".") or _ABOUT_TEXT.search(module)
    return Key(0 if is_text else None, module, part)


def flat_name(module: str) -> str:
    """kohya writes underscores for dots, so names are compared in that form."""
    flat = re.sub(r"^(text_model|bert|roberta)_", "", module.replace(".", "_"))
    return re.sub(r"_to_(q|k|v|out)_lora$", r"_\1_proj", flat)


def encoder_of_slot(slot: int, reading: Reading) -> str | None:
    """The name of the encoder that a slot means, in the pipeline of `reading`."""
    names = list(
        READINGS.get(
            reading.family or "", ENCODER_NAMES[: ENCODER_NAMES.index(reading.encoder) + 1]
        )
    )
    if slot == 0:
        return reading.encoder
    if (reading.family, slot) == ("flux", 3):  # kohya numbers T5 as in Stable Diffusion 3
        slot = 2
    return names[slot - 1] if slot <= len(names) else None
