"""What CUDA adds to a step: compiled parts, and replay as a graph."""

import os
import shutil
import sysconfig
from collections.abc import Callable, Hashable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from aewc.core.defaults import ReadoutName
from aewc.encoders.packing import RANGE_ATTENTION
from aewc.training.batches import Batch
from aewc.training.step import Step


def can_compile(device: torch.device) -> bool:
    """Triton needs a card from Volta on, and builds its launchers against Python's headers."""
    compilers = (os.environ.get("CC", "gcc"), "clang")
    return (
        find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= (7, 0)
        and any(map(shutil.which, compilers))
        and Path(sysconfig.get_path("include"), "Python.h").is_file()
    )


def compile_step(step: Step) -> None:
    """Block by block, so that all blocks share one compilation for every row count."""
    from aewc.training import row_attention  # needs Triton

    encoder = step.student.encoder
    config = encoder.model.config
    head_size = config.hidden_size // config.num_attention_heads
    # The kernel adds no position bias.
    is_plain = step.precision == torch.bfloat16 and not encoder.architecture.relative_positions
    if is_plain and row_attention.fits(encoder.max_length, head_size):
        config._attn_implementation = RANGE_ATTENTION
    for block in encoder.blocks:
        block.forward = _with_any_row_count(torch.compile(block.forward))
    step.update = torch.compile(step.update, dynamic=False)
    step.pieces = [group.state for group in step.student.groups]
    step.weighted_losses = torch.compile(step.weighted_losses)


def _with_any_row_count(forward: Callable) -> Callable:
    def marked(states: Tensor, *args: Any, **kwargs: Any) -> Any:
        for value in (states, *args, *kwargs.values()):
            if isinstance(value, Tensor) and len(value) == len(states):
                torch._dynamo.maybe_mark_dynamic(value, 0)
        return forward(states, *args, **kwargs)

    return marked


class ReplayedStep:
    """Runs a step of a new shape as it is, which warms it up, and replays it from then on."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def __call__(self, batches: list[Batch], readout: ReadoutName, with_rap: bool) -> Tensor:
        """The result is valid until the next call."""
        # Several passes are large enough to hide their launches, and hardly ever repeat a shape.
        # Kronecker factors are new tensors in each run, which a graph would not see.
        if len(batches) > 1 or self._step.student.factors:
            return self._step(batches, readout, with_rap)
        *tensors, row_count = batches[0]
        student = self._step.student
        table = student.encoder.token_table.padding_idx, student.freeze_tokens
        shape = (batches[0].target.shape, row_count, with_rap, table)
        if shape not in self._graphs:
            return self._run_and_capture(shape, batches[0], readout, with_rap)
        graph, inputs, output = self._graphs[shape]
        for static, fresh in zip(inputs, tensors, strict=True):
            static.copy_(fresh)
        graph.replay()
        return output

    def _run_and_capture(
        self, shape: Hashable, batch: Batch, readout: ReadoutName, with_rap: bool
    ) -> Tensor:
        inputs: list[Any] = [tensor.clone() for tensor in batch[:-1]]
        static = [Batch._make([*inputs, batch.row_count])]
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._step(static, readout, with_rap)
        with torch.cuda.graph(graph, self._pool, self._stream):
            output = self._step(static, readout, with_rap)
        self._graphs[shape] = graph, inputs, output
        return result
