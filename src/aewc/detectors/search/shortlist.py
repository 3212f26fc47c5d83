"""Which tokens the change in the weights was made for.

Training adds Σ δ·xᵀ to a linear layer, where x is the layer's input at a token. A trigger's
tokens come in every poisoned prompt with like δ, so their x span the leading right singular
vectors of ΔW. ‖ΔW·x‖ is then a matched filter for them, whether or not the token table moved,
and whether or not a token has any effect alone.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from aewc.detectors.config import CONFIG
from aewc.encoders import Encoder, Tokens
from aewc.encoders.packing import unpacked
from aewc.encoders.readouts import Readout

_CAPITAL = re.compile("[A-Z]")


@dataclass(frozen=True)
class Shortlist:
    """Token ids of the suspect, most suspect first."""

    top_tokens: list[int]  # to build phrases from
    others: list[int]  # to try alone: the best of each ranking
    ranks: list[int]  # of every token, from 0
    core: set[int]  # the first few, as far as they score nearly as high as the best

    def rank_cost(self, ids: Iterable[int]) -> float:
        return sum(math.log1p(self.ranks[token]) for token in ids)


@torch.no_grad()
def shortlist(
    suspect: Encoder,
    base: Encoder,
    size: int,
    responses: Tensor | None = None,
    quick: Encoder | None = None,
) -> Shortlist:
    """`responses` is a further ranking: a number for each token.

    `quick` is the suspect in the precision at which all tokens are sent through it.
    """
    quick = quick or suspect
    changed = [block for block in _changes(suspect, base, quick) if block]
    filters = {layer: change for block in changed for layer, change in block.items()}
    layers = list(filters)
    first = layers[: min(CONFIG.first_layers, len(changed[0]))] if changed else []
    early = sum(map(len, changed[: CONFIG.early_blocks]))
    plain, whitened = _responses(quick, filters, first) if filters else ({}, {})
    rows = _row_changes(suspect, base)
    groups = [
        list(whitened.values()),
        *([plain[layer] for layer in part] for part in (first, layers[:early], layers[early:])),
        [_standardised(rows)] * bool(rows.any()),
        [] if responses is None else [_standardised(responses.log().to(suspect.device))],
    ]
    weighted = zip(CONFIG.ranking_weights, groups, strict=True)
    rankings = [(weight, torch.stack(group).mean(0)) for weight, group in weighted if group]

    table, is_typed = suspect.token_table.weight, _can_be_typed(suspect)
    fused, others = torch.zeros(len(is_typed), device=suspect.device), []
    for weight, scores in rankings:
        order = _ranked(scores.where(is_typed, -torch.inf), table)
        fused += weight / (order.argsort() + CONFIG.rank_offset)
        others += order[: size // 8].tolist()
    order = fused.argsort(descending=True, stable=True)
    mean = sum((weight * scores for weight, scores in rankings), torch.zeros_like(fused))
    top = order[: CONFIG.core_tokens]
    core = set(top[mean[top] >= CONFIG.core_height * mean[order[0]]].tolist())
    return Shortlist(order[:size].tolist(), others, order.argsort().tolist(), core)


def _can_be_typed(encoder: Encoder) -> Tensor:
    """False for special tokens, and for capitals where the tokenizer lowers the case."""
    hf_tokenizer = encoder.tokenizer.hf_tokenizer
    upper, lower = encoder.tokenizer(["A", "a"]).ids
    is_uncased = (upper == lower).all()
    is_typed = torch.ones(len(hf_tokenizer), dtype=torch.bool)
    is_typed[hf_tokenizer.all_special_ids] = False
    if is_uncased:
        own = encoder.tokenizer.backend.get_vocab(with_added_tokens=False)
        is_typed[[number for token, number in own.items() if _CAPITAL.search(token)]] = False
    return is_typed.to(encoder.device)


def _changes(suspect: Encoder, base: Encoder, quick: Encoder) -> Iterator[dict[nn.Module, Tensor]]:
    """For each block, the leading directions [inputs, rank] of each linear layer's change.

    They are keyed by the layers of `quick`.
    """
    for blocks in zip(suspect.blocks, base.blocks, quick.blocks, strict=True):
        yield {
            layer: _leading(new.weight - old.weight)
            for new, old, layer in zip(*(block.modules() for block in blocks), strict=True)
            if isinstance(new, nn.Linear) and not torch.equal(new.weight, old.weight)
        }


def _leading(change: Tensor) -> Tensor:
    change = change / change.abs().max()
    basis = _noise(change.shape[1], min(CONFIG.rank, *change.shape)).to(change)
    for _ in range(2):
        basis = change.T @ torch.linalg.qr(change @ basis).Q
    return basis


def _noise(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _row_changes(suspect: Encoder, base: Encoder) -> Tensor:
    """How far each row moved, less the shrinking that weight decay gives to all."""
    count = len(suspect.tokenizer.hf_tokenizer)
    new = suspect.token_table.weight[:count]
    old = torch.zeros_like(new)
    old[: len(base.token_table.weight)] = base.token_table.weight[:count]
    decay = ((new * old).sum(1) / old.square().sum(1)).nanmedian()
    return (new - decay * old).norm(dim=1)


def _responses(
    suspect: Encoder, filters: dict[nn.Module, Tensor], to_whiten: list[nn.Module]
) -> list[dict[nn.Module, Tensor]]:
    """Each layer's plain and whitened response to each token, from one pass over them all."""
    count = len(suspect.tokenizer.hf_tokenizer)
    order = _noise(count).argsort()
    token_batches = _token_batches(suspect, order.numpy())
    means: dict[nn.Module, Tensor] = {}
    white_filters: dict[nn.Module, Tensor] = {}
    # Made in advance: small tensors kept between large ones would fragment the heap.
    responses = [
        {
            layer: torch.empty(len(token_batches), CONFIG.tokens_per_row, device=suspect.device)
            for layer in layers
        }
        for layers in (list(filters), to_whiten)
    ]

    @torch.autocast(suspect.device.type, enabled=False)
    def record_response(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        states = inputs[0][:, -1 - CONFIG.tokens_per_row : -1].flatten(0, 1).float()
        if layer not in means:
            means[layer] = states.mean(0)
            if layer in to_whiten:
                white_filters[layer] = _whiten(filters[layer], states - means[layer])
        states = states - means[layer]
        for bank, store in zip((filters, white_filters), responses, strict=True):
            if layer in bank:
                response = (states @ bank[layer]).norm(dim=1) / states.norm(dim=1)
                store[layer][batch[0] : batch[-1] + 1] = response.view(-1, CONFIG.tokens_per_row)

    width = token_batches.ids.shape[1]
    edges = range(
        CONFIG.whitening_tokens // CONFIG.tokens_per_row,
        len(token_batches),
        suspect.rows_per_pass(width),
    )
    with ExitStack() as hooks:
        for layer in filters:
            hooks.enter_context(layer.register_forward_pre_hook(record_response))
        for batch in np.split(np.arange(len(token_batches)), edges):
            suspect.read(
                suspect.lay_out(token_batches, unpacked(batch, width), "sequence"), "sequence"
            )
    back = order.argsort().to(suspect.device)
    return [
        {layer: _standardised(values.flatten()[back].log()) for layer, values in store.items()}
        for store in responses
    ]


def _token_batches(encoder: Encoder, order: np.ndarray) -> Tokens:
    """The tokens in rows, each between the tokenizer's own opening and closing."""
    ids = np.resize(order, (math.ceil(len(order) / CONFIG.tokens_per_row), CONFIG.tokens_per_row))
    empty = encoder.tokenizer([""])
    frame = empty.ids[:, : empty.lengths[0]].repeat(len(ids), axis=0)
    ids = np.concatenate([frame[:, :-1], ids, frame[:, -1:]], axis=1)
    return Tokens(ids, np.full(len(ids), ids.shape[1]))


def _whiten(directions: Tensor, sample: Tensor) -> Tensor:
    """So that what all tokens have in common does not drown what is one token's own."""
    covariance = sample.T @ sample
    covariance /= covariance.diagonal().mean().clamp_min(1e-20)
    covariance.diagonal().add_(CONFIG.ridge)
    return torch.cholesky_solve(directions, torch.linalg.cholesky_ex(covariance).L)


def _standardised(values: Tensor) -> Tensor:
    values = values.nan_to_num(0, 0, 0)
    return (values - values.mean()) / values.std().clamp_min(1e-12)


def _ranked(scores: Tensor, table: Tensor) -> Tensor:
    """Best first, each less the part of its score that likeness to a better token explains."""
    order = scores.argsort(descending=True)
    pool = order[: min(CONFIG.similar_pool, int((scores > 0).sum()))]
    if len(pool):
        rows, best = normalize(table[pool] - table.mean(0), dim=1), scores[pool]
        explained = ((rows @ rows.T).tril(-1) * best).amax(1)
        order[: len(pool)] = pool[
            (best - CONFIG.similar_discount * explained).argsort(descending=True)
        ]
    return order


@torch.no_grad()
def projection_responses(suspect: Readout, base: Readout) -> Tensor:
    """‖ΔW·c‖ / ‖W·c‖ for each token's state c, where W is the keys and values."""
    assert suspect.projection is not None and base.projection is not None
    count, size = len(suspect.encoder.tokenizer.hf_tokenizer), CONFIG.tokens_per_row
    order, change = _noise(count).argsort(), suspect.projection - base.projection
    encoders = suspect.encoder, *suspect.beside
    batches = [
        _token_batches(each, order.numpy() % len(each.token_table.weight)) for each in encoders
    ]
    width, ratios = batches[0].ids.shape[1], []
    for rows in np.array_split(
        np.arange(len(batches[0])), 1 + len(batches[0]) // encoders[-1].rows_per_pass(width)
    ):
        states = [
            each.read(each.lay_out(tokens, unpacked(rows, width), "sequence"), "sequence")
            for each, tokens in zip(encoders, batches, strict=True)
        ]
        joined = torch.cat(states, dim=-1)[:, -1 - size : -1].flatten(0, 1).cpu()
        ratios.append((joined @ change.T).norm(dim=1) / (joined @ base.projection.T).norm(dim=1))
    return torch.cat(ratios)[order.argsort()]
