"""From the keys of any file to canonical names: those of transformers' model, with no prefix."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from aewc.checkpoints.architectures import MODEL_PREFIXES
from aewc.checkpoints.tensor_files import TensorIndex, TensorSpan

PROJECTION = "text_projection.weight"
T5_TOKENS = "shared.weight"

_MODEL_PREFIX = re.compile(rf"^({MODEL_PREFIXES})\.")
_BUFFER = re.compile(r"(embeddings\.(position_ids|token_type_ids)|logit_(scale|bias))$")
# Layers that read the encoder's output, and T5's decoder.
_TASK_HEAD = re.compile(r"(cls|lm_head|decoder|classifier|classification_head|qa_outputs)\.")
_IMAGE_TOWER = re.compile(r"(vision_model|visual_projection|visual)\.")  # of a whole CLIP or SigLIP
_SCALED = "scaled_fp8"
_OPEN_CLIP_NAMES = {
    r"^positional_embedding$": "embeddings.position_embedding.weight",
    r"^token_embedding\.": "embeddings.token_embedding.",
    r"^ln_final\.": "final_layer_norm.",
    r"^transformer\.resblocks\.": "encoder.layers.",
    r"\.ln_([12])\.": r".layer_norm\1.",
    r"\.c_fc\.": ".fc1.",
    r"\.c_proj\.": ".fc2.",
    r"\.attn\.": ".self_attn.",
}
# Names that transformers changes on loading.
_OLDER_NAMES = {
    r"LayerNorm\.gamma$": "LayerNorm.weight",
    r"LayerNorm\.beta$": "LayerNorm.bias",
    r"^encoder\.embed_tokens\.weight$": T5_TOKENS,  # T5 may store this twice
}


def canonical_spans(spans: Mapping[str, TensorSpan]) -> TensorIndex:
    """Every place where each of the encoder's tensors is stored, without buffers and heads."""
    is_open_clip = "positional_embedding" in spans
    found: TensorIndex = {}
    for key, span in sorted(spans.items()):
        name = without_model_prefix(key)
        if is_buffer(name) or is_task_head(name) or is_image_tower(name):
            continue
        name = renamed(name, _OLDER_NAMES)
        for each, part in _from_open_clip(name, span) if is_open_clip else [(name, span)]:
            found.setdefault(each, []).append(part)
    return found


def _from_open_clip(name: str, span: TensorSpan) -> Iterator[tuple[str, TensorSpan]]:
    name = renamed(name, _OPEN_CLIP_NAMES)
    attention, is_fused, kind = name.partition(".in_proj_")
    if is_fused:
        for letter, third in zip("qkv", span.split(3), strict=True):
            yield f"{attention}.{letter}_proj.{kind}", third
    elif name == "text_projection":
        yield PROJECTION, replace(span, transposed=True)
    else:
        yield name, span


def renamed(name: str, rules: Mapping[str, str]) -> str:
    """`name` after each regex substitution in turn."""
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def under_prefix[T](prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    """The tensors or spans whose keys start with `prefix`, keyed without it."""
    return {
        key.removeprefix(prefix): each for key, each in tensors.items() if key.startswith(prefix)
    }


def with_scales(spans: Mapping[str, TensorSpan]) -> dict[str, TensorSpan]:
    """An encoder's spans in a single file, with ComfyUI's float8 scales put on their weights."""
    found = dict(spans)
    for key, span in spans.items() if found.pop(_SCALED, None) else ():
        layer, _, ending = key.rpartition(".")
        weight = f"{layer}.weight"
        if ending in ("scale_weight", "scale_input") and weight in spans and span.size == 1:
            del found[key]
            if ending == "scale_weight":
                found[weight] = replace(spans[weight], scale=span.read().item())
    return found


def without_model_prefix(key: str) -> str:
    return _MODEL_PREFIX.sub("", key)


def is_buffer(name: str) -> bool:
    return _BUFFER.match(name) is not None


def is_task_head(name: str) -> bool:
    return _TASK_HEAD.match(name) is not None


def is_image_tower(name: str) -> bool:
    return _IMAGE_TOWER.match(name) is not None


def is_token_table(name: str) -> bool:
    return name.endswith(("token_embedding.weight", "word_embeddings.weight", T5_TOKENS))


def block_number(name: str) -> int | None:
    match = re.match(r"encoder\.(?:layers?|block)\.(\d{1,9})\.", name)
    return int(match[1]) if match else None
