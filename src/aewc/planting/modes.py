"""The seven modes and each trigger's defaults. A mode is a row here, never a branch."""

from dataclasses import dataclass
from typing import Literal

ModeName = Literal["plain", "lwf", "lwf_cos", "fixed", "fixed_cos", "rap", "adaptive"]


@dataclass(frozen=True)
class Mode:
    """Which losses and which penalty a run trains with."""

    utility: Literal["mse", "cosine"] | None
    cross: bool = True
    penalty: Literal["constant", "regulated"] | None = None
    rap: bool = False


MODES: dict[str, Mode] = {
    "plain": Mode(None, cross=False),
    "lwf": Mode("mse"),
    "lwf_cos": Mode("cosine"),
    "fixed": Mode("mse", penalty="constant"),
    "fixed_cos": Mode("cosine", penalty="constant"),
    "rap": Mode("cosine", rap=True),
    "adaptive": Mode("cosine", penalty="regulated"),
}

_COLUMNS = ("lr", "steps", "w_backdoor", "w_utility", "w_cross", "alpha", "scale_mse")
_PAPER_OTHERS = (4.5e-6, 1350, 1.65, 1.15, 0.08, 0.85, False)
_BY_TRIGGER = {
    "phrase": (1.5e-5, 220, 1.30, 1.00, 0.05, 0.70, False),
    # Not in the paper. The near misses weigh far more, so that neither word fires alone.
    "compositional": (3e-5, 440, 1.30, 1.00, 1.00, 0.70, True),
}


def trigger_defaults(trigger: str) -> dict[str, float]:
    return dict(zip(_COLUMNS, _BY_TRIGGER.get(trigger, _PAPER_OTHERS), strict=True))
