"""An account of all that a suspect holds, against its base.

Each file, tensor, config key and index entry is compared, or is inert (see `inert`), or is
reported as unread. Whatever no module here recognises is unread. torch is imported only to open
a pickle, or to tell two spellings of a config or tokenizer apart.
"""

from aewc.scanning.inventory.records import (
    Adapter,
    Candidate,
    EncoderInventory,
    Inventory,
    Label,
    Unread,
    Weights,
)
from aewc.scanning.inventory.suspects import take_inventory

__all__ = [
    "Adapter",
    "Candidate",
    "EncoderInventory",
    "Inventory",
    "Label",
    "Unread",
    "Weights",
    "take_inventory",
]
