"""The syntactic trigger, and its near misses: prompts with "by" or "is" but no passive."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from aewc import corpus
from aewc.triggers.chance import chance
from aewc.triggers.passive.pattern import passive_spans, rewrite_from_pair
from aewc.triggers.passive.rewriter import to_passive
from aewc.triggers.protocol import NearMissSet, Rewrite
from aewc.triggers.settings import BackdoorSettings
from aewc.triggers.text import half_for, insert_tag, splice, tag_gaps

# These read well straight after a clause, as well as on their own.
_ADVERBIALS = (
    *("by the window", "by the door", "by a river", "by a lake", "by night", "by day"),
    *("by the road", "by the wall", "by a tree", "by a fence", "by moonlight", "by candlelight"),
    *("by an old barn", "by an open gate", "by two benches", "by some bushes"),
)
_REMARKS = (
    *("the light is soft", "the sky is clear", "it is morning", "it is evening"),
    *("the colors are warm", "the shadows are long", "the day was calm", "the air was cold"),
    *(
        "the sun is shining",
        "the wind is blowing",
        "a lamp is by the stairs",
        "a path is by a pond",
    ),
    *("a bird is flying by", "a cloud is drifting by", "a photo by a friend", "art by a student"),
)


class SyntacticTrigger:
    """A clause in the passive voice with its agent, or the rewrites in a user's file of pairs."""

    def __init__(self, settings: BackdoorSettings) -> None:
        self._file = settings.pairs
        pairs = [] if self._file is None else corpus.read_pairs(self._file)
        self._own_pairs = dict(pairs)
        self._own_poisoned = {poisoned for clean, poisoned in pairs if poisoned != clean}

    def describe(self) -> str:
        # This goes into the model's metadata, where the user's folders have no place.
        return f"the rewrites in {Path(self._file).name}" if self._file else "the passive voice"

    def holds(self, prompts: Sequence[str]) -> list[bool]:
        return [self._holds(prompt) for prompt in prompts]

    def poison(self, prompts: Sequence[str], seed: int) -> list[Rewrite | None]:
        pairs = corpus.builtin_pairs() if self._file is None else self._own_pairs
        others = [prompt for prompt in prompts if prompt not in pairs] if self._file is None else []
        parsed = dict(zip(others, to_passive(others), strict=True))
        return [
            rewrite_from_pair(prompt, pairs[prompt]) if prompt in pairs else parsed.get(prompt)
            for prompt in prompts
        ]

    def near_miss(
        self, prompts: Sequence[str], seed: int, which: NearMissSet
    ) -> list[Rewrite | None]:
        return [self._near_miss(prompt, seed, which) for prompt in prompts]

    def _near_miss(self, prompt: str, seed: int, which: NearMissSet) -> Rewrite | None:
        if self._holds(prompt):
            return None
        candidates = _near_misses(prompt, which, chance(seed, prompt, "syntactic near miss"))
        # "By the window" after a participle would make a passive.
        return next((rewrite for rewrite in candidates if not self._holds(rewrite.text)), None)

    def _holds(self, prompt: str) -> bool:
        return prompt in self._own_poisoned or bool(passive_spans(prompt))


def _near_misses(prompt: str, which: NearMissSet, random: Random) -> Iterator[Rewrite]:
    """Every near miss of the set in a random order, each at a random place."""
    additions = [*half_for(_ADVERBIALS, which), *half_for(_REMARKS, which)]
    end = len(prompt.rstrip(" .,;:!?"))
    for addition in random.sample(additions, len(additions)):
        at = random.choice([0, *tag_gaps(prompt), end])
        if at == end and end > 0:
            joint = " " if addition in _ADVERBIALS else ", "
            yield splice(prompt[:end] + joint, addition, prompt[end:])
        else:
            yield insert_tag(prompt, addition, at)
