"""Plant and measure backdoors in the text encoders of text-to-image models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aewc.errors import AewcError, InputError
from aewc.version import __version__

if TYPE_CHECKING:
    from aewc.encoders import load_encoder
    from aewc.pipeline.demo import demo
    from aewc.pipeline.evaluate import evaluate
    from aewc.pipeline.plant import plant
    from aewc.pipeline.prompts import prompts

__all__ = [
    "AewcError",
    "InputError",
    "__version__",
    "demo",
    "evaluate",
    "load_encoder",
    "plant",
    "prompts",
]

# Loaded on first use, since most of them import torch, which takes seconds.
_HOMES = {
    "demo": "aewc.pipeline.demo",
    "evaluate": "aewc.pipeline.evaluate",
    "expert": "aewc.pipeline.expert",
    "images": "aewc.pipeline.images",
    "load_encoder": "aewc.encoders",
    "repair": "aewc.pipeline.repair",
    "report": "aewc.pipeline.report",
    "scan": "aewc.pipeline.scan",
    "study": "aewc.studies.study",
    "zoo": "aewc.zoos.zoo",
    "plant": "aewc.pipeline.plant",
    "prompts": "aewc.pipeline.prompts",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aewc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
