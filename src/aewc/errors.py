"""Failures that are told to the user in a line or two, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class AewcError(Exception):
    """The work could not be done. The message names the cause and the cure."""

    exit_status = 3


class InputError(AewcError, ValueError):
    """The user's file, model or setting cannot be used."""

    exit_status = 2


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, which suggests the nearest known one."""
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=1)
    cure = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {cure}")


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(
        f"{purpose} needs the {extra!r} extra. In a clone of aewc, run: pip install '.[{extra}]'"
    )
