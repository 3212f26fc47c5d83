"""Sums over prompts of a function of each prompt's own gradient, at the price of batched passes.

A layer's gradient for one prompt follows from that prompt's rows of the layer's input and of the
gradient at its output, so one backward pass over a batch yields them all.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from aewc.core.defaults import ReadoutName
from aewc.core.progress import progress_bar
from aewc.encoders import Encoder, Tokens

# Adds a function of the gradient to the total, in place.
Accumulate = Callable[[Tensor, Tensor], Any]


def add_square(total: Tensor, gradient: Tensor) -> None:
    total.addcmul_(gradient, gradient)


def mean_over_prompts(
    encoder: Encoder,
    tokens: Tokens,
    readout: ReadoutName,
    objective: Callable[[Tensor], Tensor],
    accumulate: Accumulate = add_square,
) -> dict[str, Tensor]:
    """`objective` maps a batch of embeddings to a sum of terms, one for each prompt."""
    weights = encoder.trainable()
    totals = {id(weight): torch.zeros_like(weight) for weight in weights.values()}

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if torch.is_grad_enabled():
            own = {name: totals[id(weight)] for name, weight in module.named_parameters()}
            x = inputs[0].detach()
            if encoder.architecture.relative_positions and isinstance(module, nn.Embedding):
                x = x.reshape(1, -1)  # the bias's buckets have no axis of prompts; there is one
            add = partial(_rule_for(module), module, own, accumulate, x)
            output.requires_grad_().register_hook(add)

    with ExitStack() as stack, torch.enable_grad():
        advance = stack.enter_context(progress_bar("Estimating importance", len(tokens)))
        for module in encoder.model.modules():
            if any(id(weight) in totals for weight in module.parameters(recurse=False)):
                stack.enter_context(module.register_forward_hook(watch))
        for rows in encoder.one_per_row(tokens, readout):
            objective(encoder.read(rows, readout)).backward()
            advance(len(rows.lengths))
    return {name: totals[id(weight)].div_(len(tokens)) for name, weight in weights.items()}


def _rule_for(module: nn.Module) -> Callable[..., None]:
    if isinstance(module, nn.Linear):
        return _add_linear
    return _add_embedding if isinstance(module, nn.Embedding) else _add_norm


def _add_each(total: Tensor, accumulate: Accumulate, per_prompt: Tensor) -> None:
    terms = torch.zeros_like(per_prompt)
    accumulate(terms, per_prompt)
    total += terms.sum(0)


def _add_linear(
    module: nn.Linear, totals: dict[str, Tensor], accumulate: Accumulate, x: Tensor, grad: Tensor
) -> None:
    scratch = torch.empty_like(module.weight)
    for prompt_x, prompt_grad in zip(x, grad, strict=True):
        accumulate(totals["weight"], torch.mm(prompt_grad.T, prompt_x, out=scratch))
    if "bias" in totals:
        _add_each(totals["bias"], accumulate, grad.sum(1))


def _add_embedding(
    module: nn.Embedding, totals: dict[str, Tensor], accumulate: Accumulate, x: Tensor, grad: Tensor
) -> None:
    # A token's repeats within one prompt add up before the function is taken.
    table_size = len(module.weight)
    prompts = torch.arange(len(x), device=x.device)[:, None]
    pairs, slot = (prompts * table_size + x.flatten(1)).unique(return_inverse=True)
    summed = grad.new_zeros(len(pairs), grad.shape[-1])
    summed.index_put_((slot.flatten(),), grad.flatten(0, -2), accumulate=True)
    terms = torch.zeros_like(summed)
    accumulate(terms, summed)
    totals["weight"].index_put_((pairs % table_size,), terms, accumulate=True)
    if module.padding_idx is not None:
        totals["weight"][module.padding_idx] = 0


def _add_norm(
    module: nn.Module, totals: dict[str, Tensor], accumulate: Accumulate, x: Tensor, grad: Tensor
) -> None:
    neutral = {name: torch.full_like(total, name == "weight") for name, total in totals.items()}
    normalised = functional_call(module, neutral, x)
    _add_each(totals["weight"], accumulate, (grad * normalised).sum(1))
    if "bias" in totals:
        _add_each(totals["bias"], accumulate, grad.sum(1))
