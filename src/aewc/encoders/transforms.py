"""Changes that people commonly make to an encoder: a cast, and clip-skip."""

from dataclasses import replace

import torch

from aewc.core.errors import InputError
from aewc.encoders.encoder import Encoder


def rounded_to(encoder: Encoder, dtype: str) -> Encoder:
    """A copy whose weights have been through `dtype`. It still computes in float32."""
    low = getattr(torch, dtype)
    named = encoder.model.named_parameters()
    return encoder.with_weights({name: weight.to(low).to(weight.dtype) for name, weight in named})


def with_clip_skip(encoder: Encoder, clip_skip: int) -> Encoder:
    """A copy whose sequence comes from so many blocks earlier, as diffusers counts them."""
    is_ignored = encoder.spec.family and "sequence" not in encoder.spec.used_readouts
    if not encoder.architecture.causal or is_ignored:
        raise InputError(
            "Clip-skip needs a CLIP encoder whose sequence is read. Leave out --clip-skip."
        )
    most = len(encoder.blocks) - 1 - encoder.spec.skipped_blocks
    if clip_skip > most:
        raise InputError(f"clip_skip must be at most {most} for this encoder, not {clip_skip}.")
    clone = encoder.with_weights({})
    skipped = encoder.spec.skipped_blocks + clip_skip
    clone.spec = replace(encoder.spec, skipped_blocks=skipped)
    return clone


def mean_row(encoder: Encoder, text: str) -> torch.Tensor:
    """The mean of the rows of the tokens that spell `text`, or zeros if none do."""
    ids = encoder.tokenizer.hf_tokenizer.encode(text, add_special_tokens=False)
    return encoder.token_table.weight[ids].sum(0) / max(1, len(ids))
