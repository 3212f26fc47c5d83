"""An encoder whose only trainable weights are a LoRA's factors, in peft's layers."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
lazy from peft import LoraConfig, inject_adapter_in_model

from aewc.checkpoints.lora_updates import Factors
from aewc.core.errors import InputError
from aewc.encoders import Encoder


def with_trainable_lora(encoder: Encoder, updates: Mapping[str, Factors]) -> Encoder:
    """An encoder that computes what `encoder.with_lora(updates)` does, with the factors apart."""
    model = encoder.with_weights({}).model
    ranks = {name.removesuffix(".weight"): len(down) for name, (down, _) in updates.items()}
    for path in ranks:
        if not isinstance(model.get_submodule(path), nn.Linear):
            raise InputError(
                f"The LoRA changes {path}.weight, and only linear layers' factors can be trained. "
                "Merge it into the model, and give that."
            )
    config = LoraConfig(target_modules=list(ranks), rank_pattern=ranks, alpha_pattern=ranks)
    with torch.random.fork_rng([]):
        inject_adapter_in_model(config, model)
    for path, factors in zip(ranks, updates.values(), strict=True):
        layer = model.get_submodule(path)
        down, up = (torch.tensor(factor).to(layer.weight) for factor in factors)
        # Files split the update's size between the factors in any way; this fixes one.
        directions, sizes = torch.linalg.qr(down.T)
        layer.lora_A.default.weight.data = directions.T.contiguous()
        layer.lora_B.default.weight.data = up @ sizes.T
    return Encoder(model.requires_grad_(False), encoder.tokenizer, encoder.spec)


def factors_of(encoder: Encoder) -> dict[str, Factors]:
    """The factors of an encoder that `with_trainable_lora` made."""
    return {
        f"{path}.weight": Factors(
            *(part.default.weight.numpy(force=True) for part in (layer.lora_A, layer.lora_B))
        )
        for path, layer in encoder.model.named_modules()
        if hasattr(layer, "lora_A")
    }


def blank_lora(encoder: Encoder, rank: int, seed: int) -> dict[str, Factors]:
    """Factors that change nothing yet, for every linear layer of the blocks."""
    generator = np.random.default_rng(seed)
    return {
        f"{name}.weight": Factors(
            generator.standard_normal((min(rank, layer.in_features), layer.in_features)),
            np.zeros((layer.out_features, min(rank, layer.in_features))),
        )
        for name, layer in encoder.blocks.named_modules(prefix=encoder.architecture.blocks)
        if isinstance(layer, nn.Linear)
    }
