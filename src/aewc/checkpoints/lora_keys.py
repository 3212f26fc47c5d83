"""What the keys of a LoRA file mean, in the kohya, diffusers and PEFT forms."""

import re
from typing import NamedTuple

from aewc.checkpoints.adapter_methods import DORA, OTHER_PARTS
from aewc.checkpoints.architectures import MODEL_PREFIXES
from aewc.checkpoints.inversions import UNUSED_KEY, learned_words
from aewc.checkpoints.pipelines import ENCODER_NAMES, READOUT_SPECS, ReadoutSpec

_ENDINGS = {
    "down": r"\.(lora_down|lora_A(\.\w+)?|lora\.down|lora_linear_layer\.down|down)\.weight$",
    "up": r"\.(lora_up|lora_B(\.\w+)?|lora\.up|lora_linear_layer\.up|up)\.weight$",
    "alpha": r"\.alpha$",
    **{part: rf"\.{part}$" for part in sorted(OTHER_PARTS - {"weight"})},
    DORA: r"\.(dora_scale|lora_magnitude_vector(\.\w+){0,2})$",
}
UNKNOWN_METHODS = {"oft_": "OFT", "hada_t": "Tucker LoHa", "lokr_t": "Tucker LoKr"}
# ComfyUI names an encoder by its kind. Its T5 is the third, as kohya's is.
_COMFY = re.compile(r"text_encoders\.(clip_l|clip_h|clip_g|t5xxl)\.transformer\.")
_COMFY_SLOTS = {"clip_l": 1, "clip_h": 1, "clip_g": 2, "t5xxl": 3}
_NUMBERED = re.compile(r"lora_te(\d?)_|text_encoder(?:_(\d))?\.")
_PEFT = "base_model.model."
# Only these starts are known to be the image model's. Some loader may apply any other to the text.
_IMAGE_MODEL = re.compile(
    r"(lora_unet|lora_transformer|lora_prior_unet|unet|transformer|(model\.)?diffusion_model)[._]"
    r"|(lycoris_)?((down|up|input|output|double|single|joint|(single_)?transformer)_blocks"
    r"|mid(dle)?_block|conv_in|conv_out|time_embedding|time_text_embed|x_embedder|context_embedder"
    r"|img_in|txt_in|time_in|vector_in|guidance_in|final_layer|norm_out|proj_out)([._]|$)"
)
_ABOUT_TEXT = re.compile(r"text_model|text_encoder|clip_[lgh]|t5xxl|SelfAttention|resblocks")


class LoraKey(NamedTuple):
    """A parsed key of a LoRA file."""

    slot: int | None  # the text encoder's number, 0 if the key has none, None for the image model
    module: str
    part: str | None  # down, up, alpha, one of `OTHER_PARTS`, or None for anything else


def parse_key(key: str) -> LoraKey:
    module, part = key, None
    for name, ending in _ENDINGS.items():
        if match := re.search(ending, key):
            module, part = key[: match.start()], name
    if part is None and (match := re.fullmatch(r"((?:lora|lycoris)_\w+)\.weight", key)):
        module, part = match[1], "weight"  # of IA3
    module = module.removeprefix(_PEFT)
    if match := _COMFY.match(module):
        return LoraKey(_COMFY_SLOTS[match[1]], module[match.end() :], part)
    if match := _NUMBERED.match(module):
        return LoraKey(
            int(match[1] or match[2] or 1), module[match.end() :].removeprefix(_PEFT), part
        )
    is_image_models = _IMAGE_MODEL.match(module) and not _ABOUT_TEXT.search(module)
    return LoraKey(None if is_image_models else 0, module, part)


def is_lora(keys: list[str]) -> bool:
    """Whether most of a file's keys are an adapter's or a learned word's."""
    factors = [key for key in keys if parse_key(key).part or any(m in key for m in UNKNOWN_METHODS)]
    words = learned_words(keys).keys() | ({UNUSED_KEY} & set(keys))
    return 2 * len({*factors, *words}) > len(keys)


def key_style(key: str) -> str:
    """How a factor's key is written, less its layer. Each loader applies only some styles."""
    module = parse_key(key).module
    start, _, ending = key.partition(module)
    separator = "." if "." in module else "_"
    has_prefix = re.match(MODEL_PREFIXES, module) is not None
    ending = re.sub(r"lora_linear_layer\.|^\.lora(?=\.)", "", ending)
    return f"{start}{'PREFIX' * has_prefix}{separator}{ending}"


def flat_name(module: str) -> str:
    """A module's name with underscores for dots, as kohya writes it, and no model prefix."""
    flat = re.sub(rf"^({MODEL_PREFIXES})_", "", module.replace(".", "_"))
    return re.sub(r"_to_(q|k|v|out)_lora$", r"_\1_proj", flat)


def kohya_name(spec: ReadoutSpec, layer: str) -> str:
    """The module that stands for a layer of this encoder, as kohya writes it."""
    is_alone = spec.encoder == ENCODER_NAMES[0] and spec.family in (None, "sd15", "sd21")
    number = "" if is_alone else ENCODER_NAMES.index(spec.encoder) + 1
    is_clips = re.match(r"encoder\.layers\.|final_layer_norm|embeddings\.\w+_embedding$", layer)
    return f"lora_te{number}_{'text_model_' * bool(is_clips)}{flat_name(layer)}"


def encoder_of_slot(slot: int, spec: ReadoutSpec) -> str | None:
    """The name of the encoder that a slot means, in the pipeline of `spec`."""
    up_to_own = ENCODER_NAMES[: ENCODER_NAMES.index(spec.encoder) + 1]
    names = list(READOUT_SPECS.get(spec.family or "", up_to_own))
    if slot == 0:
        return spec.encoder
    if (spec.family, slot) == ("flux", 3):  # kohya numbers T5 as in Stable Diffusion 3
        slot = 2
    return names[slot - 1] if slot <= len(names) else None
