"""Choosing the device and its arithmetic."""

import re

import torch

from aewc.core.errors import InputError


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    device = torch.device(name)
    if device.type == "cpu" or (name == "mps" and torch.backends.mps.is_available()):
        return device
    if name == "mps" or (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch sees no device {name!r}. Leave out --device, or use cpu.")
    return torch.device("cuda", device.index or 0)


def pick_precision(name: str, device: torch.device) -> str:
    if name != "auto":
        return name
    return "bfloat16" if has_bfloat16(device) else "float32"


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware does it; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "mps":
        return False
    abilities = torch.cpu.get_capabilities()
    return bool(abilities.get("amx_bf16") or abilities.get("avx512_bf16"))


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU"
    return f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads"
