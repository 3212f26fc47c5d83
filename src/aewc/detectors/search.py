"""The default detector: search for real text that erases a prompt's content."""

from collections.abc import Sequence

from aewc.detectors.protocol import Detection
from aewc.encoders import Encoder
from aewc.settings.scan import SearchSettings


def search(
    suspect: Encoder, base: Encoder, prompts: Sequence[str], settings: SearchSettings
) -> Detection:
    return Detection(score=0.0, finished=False)
