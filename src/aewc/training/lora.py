"""Training a LoRA's factors, and nothing else, on the one loop."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from aewc.checkpoints.lora import Factors
from aewc.core.errors import InputError
from aewc.encoders import Encoder
from aewc.planting.settings import RunSettings

# A step on a few directions of a layer's input does less than a step on all of them.
_FASTER = 10


class _Adapted(nn.Module):
    weight: Tensor
    bias: Tensor | None

    def __init__(self, layer: nn.Linear, factors: Factors) -> None:
        super().__init__()
        self.register_buffer("weight", layer.weight)
        self.register_buffer("bias", layer.bias)
        down, up = (torch.tensor(factor).to(layer.weight) for factor in factors)
        # Files split the update's size between the factors in any way; this fixes one.
        directions, sizes = torch.linalg.qr(down.T)
        self.down, self.up = _linear(directions.T), _linear(up @ sizes.T)

    def forward(self, states: Tensor) -> Tensor:
        return linear(states, self.weight, self.bias) + self.up(self.down(states))


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    return layer


def adapted(encoder: Encoder, updates: Mapping[str, Factors]) -> Encoder:
    """A twin of `encoder.with_lora(updates)` whose parameters are the factors and the tokens."""
    model = copy.deepcopy(encoder.model)
    for module in model.modules():
        if module is not model.get_input_embeddings():
            for name, weight in list(module.named_parameters(recurse=False)):
                delattr(module, name)
                module.register_buffer(name, weight.detach())
    for name, factors in updates.items():
        layer = model.get_submodule(path := name.removesuffix(".weight"))
        if not isinstance(layer, nn.Linear):
            raise InputError(
                f"The LoRA changes {name}, and only linear layers' factors can be trained. "
                "Merge it into the model, and give that."
            )
        model.set_submodule(path, _Adapted(layer, factors))
    return Encoder(model, encoder.tokenizer, encoder.spec)


def for_factors(run: RunSettings) -> RunSettings:
    assert run.lr is not None
    return replace(run, lr=run.lr * _FASTER, freeze_tokens=True)


def factors_of(encoder: Encoder) -> dict[str, Factors]:
    return {
        f"{path}.weight": Factors(
            module.down.weight.numpy(force=True), module.up.weight.numpy(force=True)
        )
        for path, module in encoder.model.named_modules()
        if isinstance(module, _Adapted)
    }
