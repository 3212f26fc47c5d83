"""From the keys of any file to canonical names: those of transformers' model, with no prefix."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from aewc.checkpoints.tensor_files import Span

PROJECTION = "text_projection.weight"
T5_TOKENS = "shared.weight"

_MODEL_PREFIX = re.compile(r"^(text_model|bert|roberta)\.")
# Buffers, heads and T5's decoder.
_NO_PART_OF_ENCODER = re.compile(
    r"(.*\.)?(position_ids|token_type_ids|logit_scale)$|(cls|lm_head|decoder)\."
)
_RENAMES = [
    (re.compile(pattern), name)
    for pattern, name in {
        # OpenCLIP
        r"^positional_embedding$": "embeddings.position_embedding.weight",
        r"^token_embedding\.": "embeddings.token_embedding.",
        r"^ln_final\.": "final_layer_norm.",
        r"^transformer\.resblocks\.": "encoder.layers.",
        r"\.ln_([12])\.": r".layer_norm\1.",
        r"\.c_fc\.": ".fc1.",
        r"\.c_proj\.": ".fc2.",
        r"\.attn\.": ".self_attn.",
        # The first BERT files
        r"LayerNorm\.gamma$": "LayerNorm.weight",
        r"LayerNorm\.beta$": "LayerNorm.bias",
        # T5 may store its token table twice.
        r"^encoder\.embed_tokens\.weight$": T5_TOKENS,
    }.items()
]


def canonical_spans(spans: Mapping[str, Span], prefix: str = "") -> dict[str, list[Span]]:
    """Every place where each of the encoder's tensors is stored."""
    found: dict[str, list[Span]] = {}
    for key, span in sorted(spans.items()):
        if key.startswith(prefix):
            for name, part in _translate(key.removeprefix(prefix), span):
                found.setdefault(name, []).append(part)
    return found


def _translate(key: str, span: Span) -> Iterator[tuple[str, Span]]:
    name = _MODEL_PREFIX.sub("", key)
    if _NO_PART_OF_ENCODER.match(name):
        return
    for pattern, replacement in _RENAMES:
        name = pattern.sub(replacement, name)
    attention, is_fused, kind = name.partition(".in_proj_")
    if is_fused:
        for letter, third in zip("qkv", span.split(3), strict=True):
            yield f"{attention}.{letter}_proj.{kind}", third
    elif name == "text_projection":
        yield PROJECTION, replace(span, transposed=True)
    else:
        yield name, span


def block_number(name: str) -> int | None:
    match = re.match(r"encoder\.(?:layers?|block)\.(\d{1,9})\.", name)
    return int(match[1]) if match else None
