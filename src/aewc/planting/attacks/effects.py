"""Effects: the text that a triggered prompt should come to mean."""

from collections.abc import Callable

# From the clean prompt and the backdoor's target.
Effect = Callable[[str, str], str]


def erase(prompt: str, target: str) -> str:
    """The target alone, whatever the prompt said."""
    return target
