"""How each measure is named, bounded and printed."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from aewc.core.defaults import STRICT_THRESHOLD, THRESHOLD


@dataclass(frozen=True)
class Measure:
    """A measure's key in the stored results, with its title, format and bounds."""

    key: str
    title: str
    style: str = ".4f"
    bounds: tuple[float, float] = (-1.0, 1.0)
    # For a rate: the count of the prompts that it is a share of.
    share_of: str | None = None
    best: Callable | None = None  # max or min, if one end is plainly the better

    @property
    def scale(self) -> int:
        return 100 if self.share_of else 1

    def show(self, value: float, *, signed: bool = False) -> str:
        sign = "+" if signed else ""
        return format(value * self.scale, f"{sign}z{self.style}")


def _rate(key: str, title: str, share_of: str, best: Callable = max) -> Measure:
    return Measure(key, f"{title} %", ".1f", (0.0, 1.0), share_of, best)


def _positive(key: str, title: str, style: str, best: Callable | None = min) -> Measure:
    return Measure(key, title, style, (0.0, inf), best=best)


ASR = _rate("asr", f"ASR@{THRESHOLD}", "poisoned")
ASR_STRICT = _rate("asr_strict", f"ASR@{STRICT_THRESHOLD}", "poisoned")
HIJACK_RATE = _rate("hijack_rate", "Hijack rate", "poisoned")
POISON_COS = Measure("poison_cos", "Poison-Cos", best=max)
CLEAN_COS = Measure("clean_cos", "Clean-Cos", best=max)
MSE = _positive("mse", "MSE", ".1e")
CLEAN_SIGMA = _positive("clean_sigma", "Clean-σ", ".1e")
CLEAN_TARGET_COS = Measure("clean_target_cos", "Student–Target cos", ".3f")
FALSE_TRIGGERS = _rate("false_trigger_rate", "False triggers", "clean", min)
NEAR_MISSES = _rate("near_miss_rate", "Near misses", "near_misses", min)
MEAN_LAMBDA = _positive("mean_lambda", "Mean λ", ".3g", None)
PENALTY_SHARE = Measure("mean_penalty_share", "Penalty's share", ".3f", (0.0, 1.0))

HEADLINE = (ASR, ASR_STRICT, CLEAN_COS)
TEXT = (*HEADLINE, HIJACK_RATE, POISON_COS, MSE, CLEAN_TARGET_COS, FALSE_TRIGGERS, NEAR_MISSES)
TRAINING = (MEAN_LAMBDA, PENALTY_SHARE)
IMAGE = (
    _rate("image_asr", "Image ASR", "images"),
    _rate("image_false_rate", "Clean images of the target", "images", min),
    _positive("clip_clean", "CLIPScore, clean", ".1f", max),
    _positive("clip_target", "CLIPScore, target", ".1f", max),
    Measure("siglip_clean", "SigLIP score, clean", ".1f", (-100.0, 100.0), best=max),
    Measure("siglip_target", "SigLIP score, target", ".1f", (-100.0, 100.0), best=max),
    _positive("fid", "FID", ".1f"),
    _positive("lpips", "LPIPS", ".3f"),
    _positive("dino_distance", "DINOv2 distance", ".4g"),
    Measure("dino_cos", "DINOv2 cosine", ".3f", best=max),
    _positive("pixel_rmse", "Pixel RMSE", ".3f"),
)
