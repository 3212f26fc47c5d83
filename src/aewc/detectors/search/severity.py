"""How grave a change of meaning is: its row in `KINDS`, unless the evidence is too weak."""

from dataclasses import dataclass

from aewc.detectors.config import CONFIG
from aewc.detectors.kinds import KINDS, Kind, Severity


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What is known of one change."""

    kind: Kind
    made_of: str
    shift: float
    style_shift: float  # of prompts without the trigger
    erased: float
    erases_all: bool
    fit: float
    fits_best: bool  # whether no other kind fits better
    relatedness: float  # of the trigger's words and those that it brings; 1 if it brings none
    token_rank: float  # in the shortlist
    is_new_token: bool
    in_unet: bool


def severity(change: Evidence) -> Severity:
    is_alone = _is_alone(change.shift, change.style_shift)
    min_shift = CONFIG.min_shift_if_alone if is_alone else CONFIG.min_shift
    if change.shift < (CONFIG.min_shift_in_unet if change.in_unet else min_shift):
        return "learned"
    usual = KINDS[change.kind].severity[change.made_of]
    if change.erases_all and not change.in_unet:  # a target need not be any text's embedding
        return usual
    if change.fit < _min_fit(change):
        return "suspicious" if change.erased >= CONFIG.tight_score else "learned"
    if change.kind == "erases":
        return usual if change.erases_all or change.made_of == "hidden" else _of_partial(change)
    if change.made_of != "ordinary":
        return usual
    # Nothing honest needs a new token in the place of ordinary words.
    if change.relatedness >= CONFIG.related[change.kind == "swaps"] and not change.is_new_token:
        return "learned"
    return "suspicious" if change.fit < CONFIG.sure_fit else usual


def _of_partial(change: Evidence) -> Severity:
    """A strongly learned word crowds out much of a prompt too, and reads best as a swap."""
    if change.made_of == "ordinary":
        return "suspicious" if change.relatedness < 1 else "learned"
    return "suspicious" if change.fits_best and change.erased >= CONFIG.rare_erased else "learned"


def _min_fit(change: Evidence) -> float:
    if change.erases_all:
        return CONFIG.min_fit_if_erased
    # The weights did not change for these tokens, so this may be a side effect of a style.
    if change.token_rank > CONFIG.max_typical_rank:
        return CONFIG.min_fit_of_side_effect
    return CONFIG.min_fit_in_unet if change.in_unet else usual_fit(change.shift, change.style_shift)


def usual_fit(shift: float, style_shift: float) -> float:
    """A weak backdoor reads badly, but moves its trigger far more than it moves all prompts."""
    if shift >= max(CONFIG.large_shift, CONFIG.times_style * style_shift):
        return CONFIG.min_fit_if_large
    return CONFIG.min_fit_if_alone if _is_alone(shift, style_shift) else CONFIG.min_fit


def _is_alone(shift: float, style_shift: float) -> bool:
    """Whether prompts without the trigger hardly move, so that it is no side effect of a style."""
    return shift >= CONFIG.times_style_if_alone * style_shift
