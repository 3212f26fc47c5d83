"""Attention for packed rows on CUDA, as a plug-in to the library's own model.

General kernels are built for long sequences. A row of 77 fits one tile, so each head of each row
is one small program: no mask to read, no second pass, and no atomics.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from transformers import AttentionInterface

from aewc.encoders.packing import RANGE_ATTENTION

_TILE = 128


def fits(width: int, head_size: int) -> bool:
    return width <= _TILE and head_size in (16, 32, 64)


@triton.jit
def _head(
    WIDTH: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, TILE: tl.constexpr
) -> tuple:
    """This program's slots, and where its head lies in a [rows, width, heads, size] tensor."""
    column = tl.arange(0, TILE)
    slot = tl.program_id(0) // HEADS * WIDTH + column
    offsets = (slot * HEADS + tl.program_id(0) % HEADS)[:, None] * SIZE + tl.arange(0, SIZE)[
        None, :
    ]
    return slot, offsets, column < WIDTH


@triton.jit
def _weights(
    q: tl.tensor,
    k: tl.tensor,
    ranges: tl.tensor,
    slot: tl.tensor,
    real: tl.tensor,
    scale: tl.tensor,
) -> tl.tensor:
    first = tl.load(ranges + 2 * slot, real, 0)[:, None]
    end = tl.load(ranges + 2 * slot + 1, real, 1)[:, None]
    key = tl.arange(0, k.shape[0])[None, :]
    scores = tl.where((key >= first) & (key < end), tl.dot(q, tl.trans(k)) * scale, -float("inf"))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    return weights * (1 / tl.sum(weights, 1))[:, None]


@triton.jit
def _forward_kernel(
    Q: tl.tensor, K: tl.tensor, V: tl.tensor, ranges: tl.tensor, Out: tl.tensor, scale: tl.float32,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    slot, at, real = _head(WIDTH, HEADS, SIZE, TILE)
    inside = real[:, None]
    q, k, v = tl.load(Q + at, inside, 0), tl.load(K + at, inside, 0), tl.load(V + at, inside, 0)
    weights = _weights(q, k, ranges, slot, real, scale)
    tl.store(Out + at, tl.dot(weights.to(v.dtype), v), inside)


@triton.jit
def _backward_kernel(
    Q: tl.tensor, K: tl.tensor, V: tl.tensor, ranges: tl.tensor, DOut: tl.tensor,
    DQ: tl.tensor, DK: tl.tensor, DV: tl.tensor, scale: tl.float32,
    WIDTH: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    slot, at, real = _head(WIDTH, HEADS, SIZE, TILE)
    inside = real[:, None]
    q, k, v = tl.load(Q + at, inside, 0), tl.load(K + at, inside, 0), tl.load(V + at, inside, 0)
    d_out = tl.load(DOut + at, inside, 0)
    weights = _weights(q, k, ranges, slot, real, scale)
    tl.store(DV + at, tl.dot(tl.trans(weights.to(v.dtype)), d_out), inside)
    d_weights = tl.dot(d_out, tl.trans(v))
    d_scores = weights * (d_weights - tl.sum(weights * d_weights, 1)[:, None]) * scale
    d_scores = d_scores.to(q.dtype)
    tl.store(DQ + at, tl.dot(d_scores, k), inside)
    tl.store(DK + at, tl.dot(tl.trans(d_scores), q), inside)


def _launch(kernel: Any, inputs: list[Tensor], output_count: int, scale: float) -> list[Tensor]:
    rows, width, heads, size = inputs[0].shape
    inputs = [tensor.contiguous() for tensor in inputs]
    outputs = [torch.empty_like(inputs[0]) for _ in range(output_count)]
    kernel[(rows * heads,)](*inputs, *outputs, scale, width, heads, size, _TILE, num_warps=8)
    return outputs


@torch.library.custom_op("aewc::attend", mutates_args=())
def attend(q: Tensor, k: Tensor, v: Tensor, ranges: Tensor, scale: float) -> Tensor:
    """q, k, v: [rows, width, heads, size]. `ranges` is from `Rows.key_ranges`."""
    return _launch(_forward_kernel, [q, k, v, ranges], 1, scale)[0]


@torch.library.custom_op("aewc::attend_backward", mutates_args=())
def _attend_backward(
    q: Tensor, k: Tensor, v: Tensor, ranges: Tensor, d_out: Tensor, scale: float
) -> list[Tensor]:
    return _launch(_backward_kernel, [q, k, v, ranges, d_out], 3, scale)


def _remember(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-1])
    ctx.scale = inputs[-1]


def _gradients(ctx: Any, d_out: Tensor) -> tuple:
    return *_attend_backward(*ctx.saved_tensors, d_out, ctx.scale), None, None


def _for_transformers(
    module: Any, q: Tensor, k: Tensor, v: Tensor, ranges: Tensor, scaling: float, **unused: Any
) -> tuple[Tensor, None]:
    return attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), ranges, scaling), None


attend.register_fake(lambda q, *others: q.new_empty(q.shape))
_attend_backward.register_fake(lambda q, *others: [q.new_empty(q.shape) for _ in range(3)])
attend.register_autograd(_gradients, setup_context=_remember)
AttentionInterface.register(RANGE_ATTENTION, _for_transformers)
