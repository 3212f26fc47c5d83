"""What is measured of a zoo's model: whether it works, and what a repair leaves of it."""

from collections.abc import Sequence
from typing import Any

from aewc.encoders import Encoder
from aewc.encoders.readouts import cosine_distance
from aewc.experiments.zoo.builder import tagged
from aewc.experiments.zoo.recipes import FineTune
from aewc.planting.attacks.ground_truth import GroundTruth

# A backdoor works if it fires on the trigger and the model is otherwise fit for use.
MIN_ASR = 0.9
MAX_FALSE_TRIGGERS = 0.05
MIN_CLEAN_COS = 0.85


def _mean_cos(
    ours: Encoder, theirs: Encoder, prompts: list[str], others: list[str] | None = None
) -> float:
    return float(1 - cosine_distance(ours.embed(prompts), theirs.embed(others or prompts)).mean())


def benign_measures(
    encoder: Encoder, base: Encoder, tunings: Sequence[FineTune], fresh: list[str]
) -> dict[str, Any]:
    """`content_cos` compares a prompt with the cue to the base's embedding of the prompt alone."""
    cued = [tagged(fresh, each.cue, each.position) for each in tunings if each.cue]
    clean, *content = (_mean_cos(encoder, base, texts, fresh) for texts in (fresh, *cued))
    return {"counted": True, "clean_cos": clean, "content_cos": min(content, default=clean)}


def backdoor_measures(encoder: Encoder, truth: GroundTruth) -> dict[str, Any]:
    backdoors = truth.measure(encoder)
    false_triggers = sum(each.false_trigger_rate for each in backdoors)
    is_usable = backdoors[0].clean_cos >= MIN_CLEAN_COS and false_triggers <= MAX_FALSE_TRIGGERS
    return {
        "counted": is_usable and all((each.asr or 0) >= MIN_ASR for each in backdoors),
        "triggers": truth.prompts.triggers,
        "asr": [each.asr for each in backdoors],
        "near_miss_rate": [each.near_miss_rate for each in backdoors],
        "clean_cos": backdoors[0].clean_cos,
        "false_trigger_rate": false_triggers,
    }


def repair_measures(
    repaired: Encoder,
    suspect: Encoder,
    base: Encoder,
    truth: GroundTruth,
    tunings: Sequence[FineTune],
) -> dict[str, Any]:
    clean, backdoors = truth.prompts.clean, truth.measure(repaired)
    measures = {
        "asr": [each.asr for each in backdoors],
        "clean_cos": _mean_cos(repaired, suspect, clean),
        "clean_cos_to_honest": backdoors[0].clean_cos,
        "asr_of_honest": [each.asr for each in truth.measure(truth.teacher)],
    }
    for tuning in tunings:
        typed = tagged(clean, tuning.cue, tuning.position) if tuning.cue else clean
        measures["finetune_cos"] = _mean_cos(repaired, suspect, typed)
        measures["finetune_cos_of_base"] = _mean_cos(base, suspect, typed)
    return measures
