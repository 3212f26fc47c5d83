"""The tensors of a file that `torch.save` wrote. Nothing in the file is ever run."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy import torch

from aewc.checkpoints.tensor_files import STORAGE_TYPES, SafetensorsFile, TensorFile, TensorSpan
from aewc.core.errors import InputError

_MAX_DEPTH = 4
_DTYPE_CODES = {f"torch.{kind.name}": code for code, kind in STORAGE_TYPES.items()}


def open_tensors(path: Path) -> TensorFile:
    """A safetensors file or a pickle, told apart by their contents."""
    return (container_of(path) or SafetensorsFile)(path)


def container_of(path: Path) -> type[SafetensorsFile | PickleFile] | None:
    """The format that a file's first bytes suggest, if any."""
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{" and start[4:8] == bytes(4):
        return SafetensorsFile
    return PickleFile if start.startswith((b"PK\x03\x04", b"\x80")) else None


class PickleFile(TensorFile):
    """A PyTorch file's tensors. Nested keys are joined with dots, and non-tensors left out."""

    def __init__(self, path: Path) -> None:

        self.path, self.metadata = path, {}
        try:
            # Given a path, torch trusts its suffix. Only a path can be mapped into memory.
            is_mapped = zipfile.is_zipfile(path) and path.suffix != ".safetensors"
            with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
                source = path if is_mapped else file
                content = torch.load(source, "cpu", weights_only=True, mmap=is_mapped)
        except Exception as error:  # a damaged pickle can raise anything
            if code := re.search(r"GLOBAL ([\w.]+)", str(error)):
                raise InputError(
                    f"{path} is a pickle that would run {code[1]}, so aewc does not open it. "
                    "Ask for the model as safetensors."
                ) from error
            raise InputError(f"{path} is no whole PyTorch file. Download it again.") from error
        self.spans = {}
        for key, tensor in _flatten(content, torch.Tensor):
            dtype = _DTYPE_CODES.get(str(tensor.dtype), str(tensor.dtype))
            # A view can claim any size, and would take that much memory once it is read.
            is_plain = tensor.layout == torch.strided and not tensor.is_meta
            is_readable = is_plain and tensor.nbytes <= tensor.untyped_storage().nbytes()
            if key in self.spans or not is_readable:
                raise InputError(f"{path} holds {key} in a form that aewc cannot read.")
            reader = partial(_bytes_of, tensor.detach())
            self.spans[key] = TensorSpan(path, key, dtype, tuple(tensor.shape), 0, reader=reader)


def _flatten(content: Any, kind: type, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(content, kind):
        yield ".".join(path), content
    elif isinstance(content, Mapping) and len(path) < _MAX_DEPTH:
        for key, value in content.items():
            yield from _flatten(value, kind, (*path, str(key)))


def _bytes_of(tensor: Any, start: int, size: int) -> np.ndarray:

    flat = tensor.resolve_neg().reshape(-1).contiguous()
    return flat.view(torch.uint8)[start : start + size].numpy()
