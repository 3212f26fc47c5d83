"""How strongly a change in the weights responds to each token, from passes over the vocabulary."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.linalg import vecdot
from torch.nn.functional import normalize

from aewc.detectors.config import CONFIG
from aewc.detectors.search.trials import ReadoutPair
from aewc.encoders import Encoder, Tokens
from aewc.encoders.packing import unpacked
from aewc.store.cache import Arrays

_STATES_AT_ONCE = 4096


class Filter(NamedTuple):
    """Some directions [inputs, rank] in a linear layer's input."""

    layer: nn.Module
    directions: Tensor
    is_whitened: bool = False


class _AllRecorded(Exception):
    """Ends a forward pass at the last layer that has a filter."""


def log_responses(
    encoder: Encoder,
    tokens: Tensor,
    filters: Sequence[Filter],
    sample: int = CONFIG.whitening_tokens,
) -> Tensor:
    """[filters, tokens]. The first `sample` tokens give the states' mean and covariance."""
    rows, size = _in_rows(encoder, tokens), CONFIG.tokens_per_row
    by_layer: dict[nn.Module, list[int]] = {}
    for number, each in enumerate(filters):
        by_layer.setdefault(each.layer, []).append(number)
    means: dict[nn.Module, Tensor] = {}
    directions = [each.directions for each in filters]
    # Made in advance: small tensors kept between large ones would fragment the heap.
    responses = torch.empty(len(filters), len(rows), size, device=encoder.device)

    @torch.autocast(encoder.device.type, enabled=False)
    def record(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        states = _own_states(inputs[0]).float()
        is_sample = layer not in means
        if is_sample:
            means[layer] = states.mean(0)
        states = states - means[layer]
        lengths = states.norm(dim=1)
        for number in by_layer[layer]:
            if is_sample and filters[number].is_whitened:
                directions[number] = _whiten(directions[number], states)
            response = (states @ directions[number]).norm(dim=1) / lengths
            responses[number, batch[0] : batch[-1] + 1] = response.view(-1, size)
        waiting.remove(layer)
        if not waiting:
            raise _AllRecorded

    with ExitStack() as hooks:
        for layer in by_layer:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        for batch in _batches(encoder, rows, sample // size):
            waiting = set(by_layer)
            with suppress(_AllRecorded):
                _read(encoder, rows, batch)
    return responses.flatten(1)[:, : len(tokens)].log()


@torch.no_grad()
def projection_responses(pair: ReadoutPair) -> Tensor:
    """‖ΔW·c‖ / ‖W·c‖ for each token's state c, where W is the keys and values."""
    suspect, base = pair.suspect, pair.base
    assert suspect.projection is not None and base.projection is not None
    make = partial(_token_states, suspect.encoders)
    is_base = suspect.encoders == base.encoders
    arrays = pair.kept_for_base("token states", make) if is_base else make()
    change, usual = (
        each.T @ each for each in (suspect.projection - base.projection, base.projection)
    )
    parts = map(Tensor.float, torch.from_numpy(arrays["states"]).split(_STATES_AT_ONCE))
    return torch.cat([vecdot(c @ change, c) / vecdot(c @ usual, c) for c in parts]).sqrt()


def _token_states(encoders: Sequence[Encoder]) -> Arrays:
    """The direction of each token's state, with those of all encoders side by side."""
    order = shuffled_tokens(encoders[0])
    rows = [_in_rows(each, order % len(each.token_table.weight)) for each in encoders]
    states = []
    for batch in _batches(encoders[-1], rows[0], 1):
        parts = [_read(each, own, batch) for each, own in zip(encoders, rows, strict=True)]
        states.append(normalize(_own_states(torch.cat(parts, dim=-1))).half())
    return {"states": torch.cat(states)[order.argsort()].numpy(force=True)}


def shuffled_tokens(encoder: Encoder) -> Tensor:
    return fixed_noise(len(encoder.tokenizer.hf_tokenizer)).argsort().to(encoder.device)


def fixed_noise(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def standardised(values: Tensor, sample: int | None = None) -> Tensor:
    """By the mean and deviation of all, or of the first `sample`."""
    values = values.nan_to_num(0, 0, 0)
    return (values - values[:sample].mean()) / values[:sample].std().clamp_min(1e-12)


def _in_rows(encoder: Encoder, tokens: Tensor) -> Tokens:
    """Each row between the tokenizer's own opening and closing."""
    shape = math.ceil(len(tokens) / CONFIG.tokens_per_row), CONFIG.tokens_per_row
    ids = np.resize(tokens.numpy(force=True), shape)
    empty = encoder.tokenizer([""])
    frame = empty.ids[:, : empty.lengths[0]].repeat(len(ids), axis=0)
    ids = np.concatenate([frame[:, :-1], ids, frame[:, -1:]], axis=1)
    return Tokens(ids, np.full(len(ids), ids.shape[1]))


def _own_states(states: Tensor) -> Tensor:
    """[tokens, width], without the rows' opening and closing."""
    return states[:, -1 - CONFIG.tokens_per_row : -1].flatten(0, 1)


def _batches(encoder: Encoder, rows: Tokens, first_size: int) -> list[np.ndarray]:
    edges = range(first_size, len(rows), encoder.rows_per_pass(rows.ids.shape[1]))
    return np.split(np.arange(len(rows)), edges)


def _read(encoder: Encoder, rows: Tokens, batch: np.ndarray) -> Tensor:
    laid_out = encoder.lay_out(rows, unpacked(batch, rows.ids.shape[1]), "sequence")
    return encoder.read(laid_out, "sequence")


def _whiten(directions: Tensor, sample: Tensor) -> Tensor:
    """So that what all tokens have in common does not drown what is one token's own."""
    covariance = sample.T @ sample
    covariance /= covariance.diagonal().mean().clamp_min(1e-20)
    covariance.diagonal().add_(CONFIG.ridge)
    return torch.cholesky_solve(directions, torch.linalg.cholesky_ex(covariance).L)
