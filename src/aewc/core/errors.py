"""Failures that are told to the user in a line or two, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class AewcError(Exception):
    """The work could not be done. The message names the cause and what to do."""

    exit_status = 3


class InputError(AewcError, ValueError):
    """The user's file, model or setting cannot be used."""

    exit_status = 2


class AccessRefused(InputError):
    """The Hub has a repository, and will not give it to this user."""


class RepairFailed(AewcError):
    """A repair wrote its files, but a backdoor remains or cannot be ruled out. See `result`."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, which suggests the nearest known one."""
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {advice}")


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(
        f"{purpose} needs the {extra!r} extra. In a clone of aewc, run: pip install '.[{extra}]'"
    )


def exit_status_of(error: BaseException) -> int:
    return error.exit_status if isinstance(error, AewcError) else AewcError.exit_status


def explain(error: BaseException) -> str:
    """Any failure in a line or two."""
    if isinstance(error, AewcError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. Earlier results are as they were."
    cause = first_line(error)
    # PyTorch has a class for it on a GPU, and only these words on a CPU.
    is_torchs = type(error).__name__ == "OutOfMemoryError" or "can't allocate memory" in cause
    if isinstance(error, MemoryError) or is_torchs:
        return "Out of memory. Lower --batch-size (for images, --image-batch), or use --device cpu."
    if "No space left on device" in cause:
        return "The disk is full. Earlier results are as they were; free some space and repeat."
    return f"{type(error).__name__}: {cause}\nSet AEWC_DEBUG=1 to see where this happened."
