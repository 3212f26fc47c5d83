"""Plant, measure, find and remove backdoors in the text encoders of text-to-image models."""

from aewc.core.errors import AewcError, InputError, RepairFailed
from aewc.version import __version__

# Lazy, since most of these import torch, which takes seconds.
lazy from aewc.encoders import load_encoder
lazy from aewc.experiments.demo import demo
lazy from aewc.experiments.studies.study import study
lazy from aewc.experiments.zoo.zoo import zoo
lazy from aewc.imaging.experts.expert import expert
lazy from aewc.planting.evaluate import evaluate
lazy from aewc.planting.images import images
lazy from aewc.planting.plant import plant
lazy from aewc.repairing.repair import repair
lazy from aewc.reporting.report import report
lazy from aewc.scanning.bulk import scan_all
lazy from aewc.scanning.scan import scan
lazy from aewc.training.adaptive_ewc import AdaptiveEWC
lazy from aewc.training.importance.any_module import estimate_importance
lazy from aewc.triggers.preview import prompts

__all__ = [
    "AdaptiveEWC",
    "AewcError",
    "InputError",
    "RepairFailed",
    "__version__",
    "demo",
    "estimate_importance",
    "evaluate",
    "expert",
    "images",
    "load_encoder",
    "plant",
    "prompts",
    "repair",
    "report",
    "scan",
    "scan_all",
    "study",
    "zoo",
]
