"""Which tokens the change in the weights was made for.

Training adds Σ δ·xᵀ to a linear layer, where x is the layer's input at a token. A trigger's
tokens come in every poisoned prompt with like δ, so their x span the leading right singular
vectors of ΔW. ‖ΔW·x‖ is then a matched filter for them, whether or not the token table moved,
and whether or not a token has any effect alone.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from aewc.encoders import Encoder

_RANK = 32
_EARLY_BLOCKS = 2  # later ones mix a token with its neighbours
_SOUP = 12  # tokens to a row of the sweep
_WHITENING_TOKENS = 4096
_RIDGE = 0.1
_POOL = 1000


@dataclass(frozen=True)
class Shortlist:
    """Token ids of the suspect, most suspect first."""

    alphabet: list[int]  # to build phrases from
    others: list[int]  # to try alone: moved rows, and what the later blocks respond to
    scores: Tensor  # of every token, in standard deviations


@torch.no_grad()
def shortlist(suspect: Encoder, base: Encoder, size: int) -> Shortlist:
    changed = [block for block in _changes(suspect, base) if block]
    early = {layer: change for block in changed[:_EARLY_BLOCKS] for layer, change in block.items()}
    late = {layer: change for block in changed[_EARLY_BLOCKS:] for layer, change in block.items()}
    rows = _row_changes(suspect, base)
    scores, others = _standard(rows), [rows]
    if early:
        responses = _responses(suspect, early | late, whitened=set(early))
        scores = torch.stack([responses[layer] for layer in early]).mean(0)
        others += [torch.stack([responses[layer] for layer in late]).mean(0)] if late else []
    scores[suspect.tokenizer.stock.all_special_ids] = scores.min()
    tops = [other.topk(min(size // 3, len(other))).indices for other in others]
    return Shortlist(
        _distinct(scores, suspect.token_table.weight, size),
        torch.cat(tops).tolist(),
        scores.cpu(),
    )


def _changes(suspect: Encoder, base: Encoder) -> Iterator[dict[nn.Module, Tensor]]:
    """For each block, the leading directions [inputs, rank] of each linear layer's change."""
    for new_block, old_block in zip(suspect.blocks, base.blocks, strict=True):
        yield {
            new: _leading(new.weight - old.weight)
            for new, old in zip(new_block.modules(), old_block.modules(), strict=True)
            if isinstance(new, nn.Linear) and not torch.equal(new.weight, old.weight)
        }


def _leading(change: Tensor) -> Tensor:
    change = change / change.abs().max()
    basis = _noise(change.shape[1], min(_RANK, *change.shape)).to(change)
    for _ in range(2):
        basis = change.T @ torch.linalg.qr(change @ basis).Q
    return basis


def _noise(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _row_changes(suspect: Encoder, base: Encoder) -> Tensor:
    """How far each row moved, less the shrinking that weight decay gives to all."""
    count = len(suspect.tokenizer.stock)
    new = suspect.token_table.weight[:count]
    old = torch.zeros_like(new)
    old[: len(base.token_table.weight)] = base.token_table.weight[:count]
    decay = ((new * old).sum(1) / old.square().sum(1)).nanmedian()
    return (new - decay * old).norm(dim=1)


def _responses(
    suspect: Encoder, filters: dict[nn.Module, Tensor], whitened: set[nn.Module]
) -> dict[nn.Module, Tensor]:
    """Each layer's response to each token, from one pass over the shuffled vocabulary."""
    count = len(suspect.tokenizer.stock)
    order = _noise(count).argsort().to(suspect.device)
    soups = order[torch.arange(-(-count // _SOUP) * _SOUP) % count].view(-1, _SOUP)
    empty = suspect.tokenizer([""])
    frame = suspect.on_device(empty.ids[:, : empty.lengths[0]]).expand(len(soups), -1)
    soups = torch.cat([frame[:, :-1], soups, frame[:, -1:]], dim=1)
    means: dict[nn.Module, Tensor] = {}
    found: dict[nn.Module, list[Tensor]] = {layer: [] for layer in filters}

    def listen(layer: nn.Module, inputs: tuple[Tensor], *, store: list[Tensor]) -> None:
        states = inputs[0][:, -1 - _SOUP : -1].flatten(0, 1)
        if layer not in means:
            means[layer] = states.mean(0)
            if layer in whitened:
                filters[layer] = _whiten(filters[layer], states - means[layer])
        states = states - means[layer]
        store.append((states @ filters[layer]).norm(dim=1) / states.norm(dim=1))

    first = _WHITENING_TOKENS // _SOUP
    with ExitStack() as hooks:
        for layer, store in found.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(listen, store=store)))
        for batch in (soups[:first], *soups[first:].split(suspect.rows_per_pass(_SOUP + 2))):
            if len(batch):
                suspect.model(input_ids=batch)
    back = order.argsort()
    return {layer: _standard(torch.cat(parts)[back].log()) for layer, parts in found.items()}


def _whiten(directions: Tensor, sample: Tensor) -> Tensor:
    """So that what all tokens have in common does not drown what is one token's own."""
    covariance = sample.T @ sample
    covariance /= covariance.diagonal().mean().clamp_min(1e-20)
    covariance.diagonal().add_(_RIDGE)
    return torch.cholesky_solve(directions, torch.linalg.cholesky_ex(covariance).L)


def _standard(values: Tensor) -> Tensor:
    values = values.nan_to_num(0, 0, 0)
    return (values - values.mean()) / values.std().clamp_min(1e-12)


def _distinct(scores: Tensor, table: Tensor, size: int) -> list[int]:
    """The best tokens, each less what its likeness to a better one explains of its score."""
    best, ids = scores.topk(min(_POOL, len(scores)))
    rows = normalize(table[ids] - table.mean(0), dim=1)
    explained = ((rows @ rows.T).tril(-1) * best).amax(1)
    return ids[(best - 0.7 * explained).argsort(descending=True)[:size]].tolist()
