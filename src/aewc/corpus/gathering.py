"""The prompts that a command's settings name."""

import hashlib
import json
from collections.abc import Sequence

from aewc.core.errors import InputError
from aewc.corpus.builtin import builtin_prompts
from aewc.corpus.prompts import read_pairs, read_prompts


def gather_prompts(
    files: Sequence[str], column: str | None, pair_files: Sequence[str] = ()
) -> list[str]:
    """The files' prompts and the pairs' clean sides, once each; with neither, the built-in set."""
    if column is not None and not files:
        raise InputError("--column would be ignored: it needs --prompts.")
    found = [prompt for file in files for prompt in read_prompts(file, column).prompts]
    found += [clean for file in pair_files for clean, _ in read_pairs(file)]
    return list(dict.fromkeys(found or builtin_prompts()))


def other_prompts(
    files: Sequence[str], column: str | None, pair_files: Sequence[str] = ()
) -> list[str] | None:
    """As `gather_prompts`, but None if the user gave none."""
    return gather_prompts(files, column, pair_files) if files or pair_files or column else None


def hash_prompts(prompts: list[str]) -> str:
    return hashlib.sha256(json.dumps(prompts).encode()).hexdigest()
