"""Prompts: read from the user's files, or generated."""

from aewc.corpus.builtin import builtin_pairs, builtin_prompts
from aewc.corpus.prompts import PromptFile, read_pairs, read_prompts

__all__ = ["PromptFile", "builtin_pairs", "builtin_prompts", "read_pairs", "read_prompts"]
