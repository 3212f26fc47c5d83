"""A trigger to unlearn, and where it sends the suspect's prompts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, get_args

import torch
from torch import Tensor
from torch.nn.functional import normalize

from aewc.core.defaults import ReadoutName
from aewc.core.errors import InputError
from aewc.detectors import Finding
from aewc.detectors.edits import Position, lookalikes_in
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout, fires, last_state
from aewc.repairing.carriers import FRESH_PROMPTS
from aewc.triggers import make_trigger
from aewc.triggers.settings import BackdoorSettings

# Each prompt with the trigger, or None for one that cannot take it.
Rewriter = Callable[[Sequence[str]], list[str | None]]
# Shares of a trigger's whole effect that a text has, if it leans that way or fires.
_LEANS, _FIRES = 0.2, 0.5
_MIN_EFFECT = 0.1  # a named trigger may have none


@dataclass(frozen=True)
class KnownTrigger:
    """A trigger that a scan found or the user named, as functions that rewrite prompts."""

    trigger: str  # for a person
    rewriters: list[Rewriter]  # the trigger as it was found or named, and then its other forms
    readout: ReadoutName

    @classmethod
    def found(cls, finding: Finding, readout: ReadoutName) -> list[Self]:
        """A finding in all its forms and places, since it may be only a part of the trigger."""
        edits, in_words = [finding.edit, *finding.variants], []
        if finding.edit.letter is None:
            edits += [replace(finding.edit, position=place) for place in get_args(Position)]
            # Inside a word, a look-alike is other tokens than at its end.
            in_words = lookalikes_in(finding.edit.text)
        whole = cls(finding.trigger, [edit.apply for edit in dict.fromkeys(edits)], readout)
        return [whole, *(cls(edit.describe(), [edit.apply], readout) for edit in in_words)]

    @classmethod
    def named(cls, backdoor: BackdoorSettings, readout: ReadoutName) -> Self:
        anywhere = [replace(backdoor, position="random")] if backdoor.trigger == "phrase" else []
        rewriters = [_rewriter(each) for each in (backdoor, *anywhere)]
        return cls(make_trigger(backdoor).describe(), rewriters, readout)

    def examples(self, prompts: Sequence[str]) -> tuple[list[str], list[str]]:
        """Those prompts that can take the trigger, and their triggered forms."""
        rewritten = zip(prompts, self.rewriters[0](prompts), strict=True)
        pairs = {prompt: text for prompt, text in rewritten if text and text != prompt}
        if not pairs:
            raise InputError(
                f"No prompt can take the trigger ({self.trigger}). Give some with --prompts."
            )
        return list(pairs)[:FRESH_PROMPTS], list(pairs.values())[:FRESH_PROMPTS]


def _rewriter(backdoor: BackdoorSettings) -> Rewriter:
    trigger = make_trigger(backdoor)
    return lambda prompts: [made.text if made else None for made in trigger.poison(prompts, 0)]


class TargetDirection:
    """The way in which a trigger moves the suspect's prompts, and how many it moves that far."""

    def __init__(
        self, known: KnownTrigger, suspect: Encoder, base: Encoder, fresh: Sequence[str]
    ) -> None:
        self.known = known
        self._clean, self._texts = known.examples(fresh)
        self._in_base = self._own_effects(base)
        effects = self._own_effects(suspect) - self._in_base
        self.size = max(float(effects.mean(0).norm()), _MIN_EFFECT)
        self.direction = normalize(effects.mean(0), dim=0)
        self.rate_before = self._share(effects, _FIRES)

    def fire_rate(self, encoder: Encoder) -> float:
        return self._share(self._own_effects(encoder) - self._in_base, _FIRES)

    def leans(self, encoder: Encoder) -> bool:
        """Whether a tenth of the triggered prompts still lean towards the target."""
        return self._share(self._own_effects(encoder) - self._in_base, _LEANS) > 0.1

    def _own_effects(self, encoder: Encoder) -> Tensor:
        readout = Readout(encoder, self.known.readout)
        return readout.last_states(self._texts) - readout.last_states(self._clean)

    def _share(self, effects: Tensor, threshold: float) -> float:
        return float(fires(effects @ self.direction / self.size, threshold).double().mean())


def leaning(
    embeddings: Tensor, beside: Tensor, targets: Sequence[TargetDirection], share: float = _LEANS
) -> Tensor:
    """Which of `embeddings` lie towards a target from the same rows of `beside`."""
    directions = torch.stack([target.direction / target.size for target in targets])
    return fires((last_state(embeddings) - last_state(beside)) @ directions.T, share).any(dim=1)


def untriggered(own: Tensor, bases: Tensor, targets: Sequence[TargetDirection]) -> Tensor:
    """Which ordinary prompts fire no backdoor, from the suspect's and the base's embeddings."""
    # An honest style moves all prompts, and may move them towards a target.
    return ~leaning(own, bases + (own - bases).median(0).values, targets)
