"""Writing an encoder: as a folder that plain transformers loads, or back into its checkpoint."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.naming import PROJECTION
from aewc.checkpoints.writing import Replacement, write_checkpoint
from aewc.encoders.encoder import Encoder


def save_encoder(encoder: Encoder, folder: Path, notice: Mapping[str, Any]) -> None:
    """`notice` says what was done to the model. It goes in the config and the weights file."""
    spec = encoder.spec
    config = copy.deepcopy(encoder.model.config)
    config.architectures = [type(encoder.model).__name__ + "WithProjection" * spec.projected]
    config.dtype = encoder.model.dtype
    config.aewc = dict(notice)
    config.aewc_origin = f"{spec.family or 'none'}/{spec.encoder}"
    config.save_pretrained(folder)
    encoder.tokenizer.hf_tokenizer.save_pretrained(folder)
    weights = {
        encoder.architecture.saved_prefix * (name != PROJECTION) + name: weight.detach()
        .cpu()
        .contiguous()
        for name, weight in encoder.model.named_parameters()
    }
    metadata = {"format": "pt", "aewc": json.dumps(notice)}
    save_file(weights, folder / "model.safetensors", metadata)


def write_back(
    encoder: Encoder, source: StoredEncoder, path: Path, notice: Mapping[str, Any]
) -> list[str]:
    """Copy the folder or file of `source` to `path`, with this encoder in its place and dtype.

    Returns the files that were left out.
    """
    return write_checkpoint(path, [replacement(encoder, source, notice)])


def replacement(encoder: Encoder, source: StoredEncoder, notice: Mapping[str, Any]) -> Replacement:
    weights = dict(encoder.model.named_parameters())
    return Replacement(source, lambda name: weights[name].detach().cpu().numpy(), notice)
