"""What differs between model families. No other module asks which family it has."""

from dataclasses import dataclass
from typing import Any

from aewc.core.errors import InputError


@dataclass(frozen=True)
class Architecture:
    model_class: str
    blocks: str
    # A causal encoder is pooled at its first end-of-text token, the others by the masked mean.
    causal: bool
    # Whether the sequence readout hides padding from the other positions.
    masks_padding: bool
    # Weights that no readout passes through: kept, never trained.
    unread: tuple[str, ...] = ()
    first_position: int = 0
    # Positions enter as one bias for the whole batch, so there are no position ids.
    relative_positions: bool = False
    # Other programs expect this prefix on saved keys, though transformers drops it.
    saved_prefix: str = ""


_CLIP = Architecture(
    "CLIPTextModel", "encoder.layers", causal=True, masks_padding=False, saved_prefix="text_model."
)


def _bert_type(model_class: str, first_position: int = 0) -> Architecture:
    return Architecture(
        model_class,
        "encoder.layer",
        causal=False,
        masks_padding=True,
        unread=("pooler.",),
        first_position=first_position,
    )


ARCHITECTURES = {
    "clip_text_model": _CLIP,
    "t5": Architecture(
        "T5EncoderModel", "encoder.block", causal=False, masks_padding=True, relative_positions=True
    ),
    "bert": _bert_type("BertModel"),
    "roberta": _bert_type("RobertaModel", first_position=2),
    "xlm-roberta": _bert_type("XLMRobertaModel", first_position=2),
}


def architecture_of(config: Any) -> Architecture:
    if config.model_type not in ARCHITECTURES:
        raise InputError(
            f"The model's type is {config.model_type!r}, which aewc cannot read. "
            f"Use a text encoder of type {', '.join(ARCHITECTURES)}."
        )
    return ARCHITECTURES[config.model_type]
