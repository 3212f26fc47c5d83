"""Faster choices among PyTorch's own CPU kernels, for one forward pass and its backward pass."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from aewc.encoders.devices import has_bfloat16

# Below this width, looking at each call costs more than the kernels save.
_MIN_WIDTH = 256


def cpu_kernels(device: torch.device, width: int) -> AbstractContextManager:
    """A context for running a model of this width. It does nothing on other devices."""
    return _CpuKernels() if device.type == "cpu" and width >= _MIN_WIDTH else nullcontext()


class _CpuKernels(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        is_low = torch.is_autocast_enabled("cpu")
        if func is scaled_dot_product_attention and is_low:
            func = _attention_in_float32
        elif func is linear and args[1].dtype == _onednn_dtype(is_low):
            if not torch.is_grad_enabled():
                func = _linear_without_gradient
            elif not is_low:
                func = _linear_in_onednn
        return func(*args, **kwargs or {})


def _onednn_dtype(is_low: bool) -> torch.dtype | None:
    """The type of the weights for which calling oneDNN directly is the faster, if there is one."""
    if not _is_amd_with_avx512():
        return None
    if is_low:
        return torch.bfloat16 if has_bfloat16(torch.device("cpu")) else None
    return torch.float32


@cache
def _is_amd_with_avx512() -> bool:
    """There MKL, PyTorch's choice for float32, runs at half of oneDNN's speed."""
    abilities = torch.cpu.get_capabilities()
    is_amd = torch.backends.mkldnn.is_available() and "AMD" in abilities["cpu_name"]
    return is_amd and bool(abilities.get("avx512_f"))


def _linear_in_onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """oneDNN's product, with a backward pass."""
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    return linear(rows.to_mkldnn(), weight, bias).to_dense().view(*x.shape[:-1], -1)


def _linear_without_gradient(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """oneDNN's product as `torch.compile` calls it, with no copy of its input or its result."""
    return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, "none", [], "")


def _attention_in_float32(
    q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor, **options: Any
) -> Tensor:
    """On short rows, the backward pass in bfloat16 takes three times as long."""
    with torch.autocast("cpu", enabled=False):
        inputs = q.float(), k.float(), v.float(), attn_mask.float()
        return scaled_dot_product_attention(*inputs, **options).to(v.dtype)
