"""What differs between the architectures of text encoders."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aewc.core.errors import InputError

POOLER = "pooler."


@dataclass(frozen=True)
class Architecture:
    """How one of transformers' model types is laid out and pooled."""

    model_class: str
    blocks: str
    # A causal encoder is pooled at its first end-of-text token, most others by the masked mean.
    causal: bool
    # Whether the sequence readout hides padding from the other positions.
    masks_padding: bool
    # Weights that no readout passes through: kept, never trained.
    unused_prefixes: tuple[str, ...] = ()
    first_position: int = 0
    # Positions enter as one bias for the whole batch, so there are no position ids.
    relative_positions: bool = False
    # Other programs expect this prefix on saved keys, though transformers drops it.
    saved_prefix: str = ""
    # The prefix of its keys in a file of a larger model, such as one with a task head.
    model_prefix: str = ""
    position_table: str | None = None
    # A layer that pools from the last position of the padded prompt, so that padding always counts.
    pooling_head: str | None = None


def _bert_type(model_class: str, model_prefix: str, first_position: int = 0) -> Architecture:
    return Architecture(
        model_class,
        "encoder.layer",
        causal=False,
        masks_padding=True,
        unused_prefixes=(POOLER,),
        first_position=first_position,
        model_prefix=model_prefix,
        position_table="embeddings.position_embeddings.weight",
    )


ARCHITECTURES = {
    "clip_text_model": Architecture(
        "CLIPTextModel",
        "encoder.layers",
        causal=True,
        masks_padding=False,
        saved_prefix="text_model.",
        model_prefix="text_model.",
        position_table="embeddings.position_embedding.weight",
    ),
    "siglip_text_model": Architecture(
        "SiglipTextModel",
        "encoder.layers",
        causal=False,
        masks_padding=False,
        saved_prefix="text_model.",
        model_prefix="text_model.",
        position_table="embeddings.position_embedding.weight",
        pooling_head="head",
    ),
    "t5": Architecture(
        "T5EncoderModel", "encoder.block", causal=False, masks_padding=True, relative_positions=True
    ),
    "bert": _bert_type("BertModel", "bert."),
    "roberta": _bert_type("RobertaModel", "roberta.", first_position=2),
    "xlm-roberta": _bert_type("XLMRobertaModel", "roberta.", first_position=2),
}
MODEL_TYPES = tuple(ARCHITECTURES)
# A regex for any `model_prefix`, without its dot.
MODEL_PREFIXES = "|".join(a.model_prefix[:-1] for a in ARCHITECTURES.values() if a.model_prefix)


def hidden_size(config: Mapping[str, Any]) -> int | None:
    return config.get("hidden_size", config.get("d_model"))


def architecture_of(model_type: str) -> Architecture:
    if model_type not in ARCHITECTURES:
        raise InputError(
            f"The model's type is {model_type!r}, which aewc cannot read. "
            f"Use a text encoder of type {', '.join(ARCHITECTURES)}."
        )
    return ARCHITECTURES[model_type]
