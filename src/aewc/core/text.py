"""Text for output: unprintable characters made visible, and short hashes for file names."""

import hashlib
import json
from collections.abc import Callable
from typing import Any


def escape_unprintable(text: str, can_show: Callable[[str], bool] = str.isprintable) -> str:
    """With the code point in place of each character that cannot be shown."""
    return "".join(char if can_show(char) else f"<U+{ord(char):04X}>" for char in text)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
