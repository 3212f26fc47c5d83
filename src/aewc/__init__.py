"""Plant, measure, find and remove backdoors in the text encoders of text-to-image models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aewc.core.errors import AewcError, InputError, RepairFailed
from aewc.version import __version__

if TYPE_CHECKING:
    from aewc.encoders import load_encoder as load_encoder
    from aewc.experiments.demo import demo as demo
    from aewc.experiments.studies.study import study as study
    from aewc.experiments.zoo.zoo import zoo as zoo
    from aewc.imaging.experts.expert import expert as expert
    from aewc.planting.evaluate import evaluate as evaluate
    from aewc.planting.images import images as images
    from aewc.planting.plant import plant as plant
    from aewc.repairing.repair import repair as repair
    from aewc.reporting.report import report as report
    from aewc.scanning.bulk import scan_all as scan_all
    from aewc.scanning.scan import scan as scan
    from aewc.training.adaptive_ewc import AdaptiveEWC as AdaptiveEWC
    from aewc.training.importance.any_module import estimate_importance as estimate_importance
    from aewc.triggers.preview import prompts as prompts

# These are loaded on first use, since most of them import torch, which takes seconds.
_MODULES = {
    "AdaptiveEWC": "training.adaptive_ewc",
    "demo": "experiments.demo",
    "estimate_importance": "training.importance.any_module",
    "evaluate": "planting.evaluate",
    "expert": "imaging.experts.expert",
    "images": "planting.images",
    "load_encoder": "encoders",
    "plant": "planting.plant",
    "prompts": "triggers.preview",
    "repair": "repairing.repair",
    "report": "reporting.report",
    "scan": "scanning.scan",
    "scan_all": "scanning.bulk",
    "study": "experiments.studies.study",
    "zoo": "experiments.zoo.zoo",
}

__all__ = ["AewcError", "InputError", "RepairFailed", "__version__", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'aewc' has no attribute {name!r}")
    return getattr(import_module(f"aewc.{_MODULES[name]}"), name)
