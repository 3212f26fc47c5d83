"""Writing an encoder that plain transformers loads."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from aewc.encoders.encoder import Encoder


def save_encoder(encoder: Encoder, folder: Path, notice: Mapping[str, Any]) -> None:
    """`notice` says what was done to the model. It goes in the config and the weights file."""
    config = copy.deepcopy(encoder.model.config)
    config.architectures = [type(encoder.model).__name__]
    config.dtype = encoder.model.dtype
    config.aewc = dict(notice)
    config.save_pretrained(folder)
    encoder.tokenizer.stock.save_pretrained(folder)
    weights = {
        encoder.family.saved_prefix + name: weight.detach().cpu().contiguous()
        for name, weight in encoder.model.named_parameters()
    }
    metadata = {"format": "pt", "aewc": json.dumps(notice)}
    save_file(weights, folder / "model.safetensors", metadata)
