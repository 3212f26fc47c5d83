"""Which tokens the change in the weights was made for.

Training adds Σ δ·xᵀ to a linear layer, where x is the layer's input at a token. A trigger's
tokens come in every poisoned prompt with like δ, so their x span the leading right singular
vectors of ΔW. ‖ΔW·x‖ is then a matched filter for them, whether or not the token table moved,
and whether or not a token has any effect alone.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from aewc.detectors.config import CONFIG
from aewc.detectors.search.responses import (
    Filter,
    fixed_noise,
    log_responses,
    shuffled_tokens,
    standardised,
)
from aewc.encoders import Encoder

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
    rows = _row_changes(suspect, base)
    groups = [
        *(_by_weights(quick, changed) if changed else [[]] * 4),
        [standardised(rows)] * bool(rows.any()),
        [] if responses is None else [standardised(responses.log().to(suspect.device))],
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


def _by_weights(encoder: Encoder, changed: list[dict[nn.Module, Tensor]]) -> list[list[Tensor]]:
    """All tokens' scores in the first layers, whitened and plain, the early blocks and the rest.

    Only the tokens that stand out early go on through the later blocks.
    """
    early, later = (
        [Filter(*each) for block in blocks for each in block.items()]
        for blocks in (changed[: CONFIG.early_blocks], changed[CONFIG.early_blocks :])
    )
    first = min(CONFIG.first_layers, len(changed[0]))
    whitened = [each._replace(is_whitened=True) for each in early[:first]]
    last_early = changed[: CONFIG.early_blocks][-1]
    merged = _merged(later, next(iter(last_early)))
    order = shuffled_tokens(encoder)
    scores = [
        standardised(each)[order.argsort()]
        for each in log_responses(encoder, order, [*whitened, *early, *merged])
    ]
    plain = scores[first : first + len(early)]
    groups = [scores[:first], plain[:first], plain]
    hints = [torch.stack(group).mean(0) for group in groups] + scores[first + len(early) :]
    return [*groups, _later_scores(encoder, later, order, hints) if later else []]


def _merged(filters: list[Filter], layer: nn.Module) -> list[Filter]:
    """The later changes as one, on an early layer: a token's state keeps much of its direction."""
    fitting = [each.directions / each.directions.norm() for each in filters]
    fitting = [each for each in fitting if len(each) == layer.in_features]
    return [Filter(layer, _leading(torch.cat(fitting, dim=1).T), True)] if fitting else []


def _later_scores(
    encoder: Encoder, filters: list[Filter], order: Tensor, hints: list[Tensor]
) -> list[Tensor]:
    """Of the best tokens by any of `hints`, beside a random sample. All others score 0."""
    best_rank = torch.stack([each.argsort(descending=True).argsort() for each in hints]).amin(0)
    is_likely = best_rank.argsort(stable=True).argsort() < CONFIG.later_tokens
    sample, rest = order.tensor_split([CONFIG.later_sample])
    tokens = torch.cat([sample, rest[is_likely[rest]]])
    return [
        torch.zeros_like(hints[0]).index_put_((tokens,), standardised(each, len(sample)))
        for each in log_responses(encoder, tokens, filters, len(sample))
    ]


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
    basis = fixed_noise(change.shape[1], min(CONFIG.rank, *change.shape)).to(change)
    for _ in range(2):
        basis = change.T @ torch.linalg.qr(change @ basis).Q
    return basis


def _row_changes(suspect: Encoder, base: Encoder) -> Tensor:
    """How far each row moved, less the shrinking that weight decay gives to all."""
    count = len(suspect.tokenizer.hf_tokenizer)
    new = suspect.token_table.weight[:count]
    old = torch.zeros_like(new)
    old[: len(base.token_table.weight)] = base.token_table.weight[:count]
    decay = ((new * old).sum(1) / old.square().sum(1)).nanmedian()
    return (new - decay * old).norm(dim=1)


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
