"""Making characters that would be invisible, or would control a terminal, readable."""

from collections.abc import Callable


def escape_unprintable(text: str, can_show: Callable[[str], bool] = str.isprintable) -> str:
    """With the code point in place of each character that cannot be shown."""
    return "".join(char if can_show(char) else f"<U+{ord(char):04X}>" for char in text)
