"""Detectors: compare a suspect with its base, told nothing of any trigger or target."""

from aewc.detectors.edits import Edit
from aewc.detectors.protocol import Detection, Detector, Finding
from aewc.detectors.registry import DETECTORS, detect

__all__ = ["DETECTORS", "Detection", "Detector", "Edit", "Finding", "detect"]
