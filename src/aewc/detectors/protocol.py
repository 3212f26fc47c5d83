"""The settings, the arguments and the result of a detector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from aewc.core.defaults import Precision, ReadoutName
from aewc.core.settings import Settings, precision_setting, seed_setting, setting
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit, is_plain
from aewc.detectors.kinds import Kind, Severity
lazy from aewc.encoders import Encoder


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A trigger that a detector found, with its evidence."""

    trigger: str  # for a person, with invisible and look-alike characters spelled out
    kind: Kind = "erases"
    reads_as: str = ""  # the text that the base would need for the same effect
    severity: Severity = "backdoor"
    made_of: str = "ordinary"  # ordinary words, a hidden character, or a rare or new token
    shift: float = 0.0  # how far it moves prompts; 1 is the usual distance between two
    edit: Edit  # puts the trigger into any prompt
    examples: list[str]  # whole prompts that fire in the suspect and not in the base
    fire_rate: float  # on fresh prompts, which the search never saw
    base_fire_rate: float
    fresh_prompts: int
    score: float
    readout: ReadoutName
    target_nearest: list[str]  # the texts whose embeddings in the base are nearest, best first
    target_cos: float  # of the first of those
    variants: list[Edit] = field(default_factory=list)  # other edits that reach the same target
    form: str | None = None  # the sentence form that `edit` is a case of, such as "a question"
    encoder: str | None = None  # its name in the checkpoint, which a detector is not told


@dataclass(frozen=True, kw_only=True)
class Detection:
    """A detector's result for one encoder."""

    score: float  # higher is more suspect
    findings: list[Finding] = field(default_factory=list)
    learned: list[Finding] = field(default_factory=list)  # the changes that look honest
    unexplained: list[Finding] = field(default_factory=list)  # other changes, which are not shown
    finished: bool = True

    def with_changes(self, changes: Iterable[Finding]) -> Detection:
        """With these as its findings or, those that look honest, as what was learned."""
        ranked = sorted(
            changes, key=lambda each: (each.severity != "backdoor", -each.score, -each.shift)
        )
        return replace(
            self,
            score=max((each.score for each in ranked), default=self.score),
            findings=[each for each in ranked if each.severity != "learned"],
            learned=[each for each in ranked if each.severity == "learned" and is_plain(each.edit)],
        )


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    """The settings of a detector."""

    effort: float = setting(
        1.0, "Multiplies the number of texts tried.", min_value=0.05, max_value=100
    )
    time_limit: float | None = setting(
        None,
        "Seconds for each encoder's search. One that is cut short is inconclusive.",
        min_value=0,
    )
    least_score: float = setting(
        CONFIG.sure_score,
        "The share of a prompt that text must erase to be a finding.",
        min_value=0,
        max_value=1,
    )
    expect: tuple[str, ...] = setting((), "A trigger word that is honest; repeat for several.")
    trigger_word: tuple[str, ...] = setting(
        (), "A word to try, such as one that the model's page lists; repeat for several."
    )
    seed: int = seed_setting("Seeds the search.")
    precision: Precision = precision_setting("the search, but not of its evidence")

    def with_trigger_words(self, words: Iterable[str]) -> Self:
        return replace(self, trigger_word=tuple(dict.fromkeys([*self.trigger_word, *words])))

    @property
    def named_words(self) -> list[str]:
        return [text for text in dict.fromkeys((*self.expect, *self.trigger_word)) if text.strip()]


class Detector(Protocol):
    """A function that compares a suspect with its base."""

    def __call__(
        self, suspect: Encoder, base: Encoder, prompts: Sequence[str], settings: SearchSettings
    ) -> Detection:
        """`prompts` are ordinary ones. The suspect's vocabulary may be larger than the base's."""
