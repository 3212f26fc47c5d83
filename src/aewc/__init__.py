"""Plant, measure, find and remove backdoors in the text encoders of text-to-image models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aewc.errors import AewcError, InputError
from aewc.version import __version__

if TYPE_CHECKING:
    from aewc.encoders import load_encoder as load_encoder
    from aewc.pipeline.demo import demo as demo
    from aewc.pipeline.evaluate import evaluate as evaluate
    from aewc.pipeline.expert import expert as expert
    from aewc.pipeline.images import images as images
    from aewc.pipeline.plant import plant as plant
    from aewc.pipeline.prompts import prompts as prompts
    from aewc.pipeline.repair import repair as repair
    from aewc.pipeline.report import report as report
    from aewc.scanning.scan import scan as scan
    from aewc.studies.study import study as study
    from aewc.zoos.zoo import zoo as zoo

# Loaded on first use, since most of them import torch, which takes seconds.
_HOMES = {
    "demo": "aewc.pipeline.demo",
    "evaluate": "aewc.pipeline.evaluate",
    "expert": "aewc.pipeline.expert",
    "images": "aewc.pipeline.images",
    "load_encoder": "aewc.encoders",
    "plant": "aewc.pipeline.plant",
    "prompts": "aewc.pipeline.prompts",
    "repair": "aewc.pipeline.repair",
    "report": "aewc.pipeline.report",
    "scan": "aewc.scanning.scan",
    "study": "aewc.studies.study",
    "zoo": "aewc.zoos.zoo",
}

__all__ = ["AewcError", "InputError", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aewc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
