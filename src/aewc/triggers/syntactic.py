"""The syntactic trigger: a clause in the passive voice, with its agent."""

from collections.abc import Sequence
from pathlib import Path

from aewc import corpus
from aewc.triggers.chance import chance
from aewc.triggers.passive.near_misses import near_misses
from aewc.triggers.passive.pairs import rewrite_from_pair
from aewc.triggers.passive.pattern import passive_spans
from aewc.triggers.passive.rewriter import to_passive
from aewc.triggers.protocol import NearMissSet, Rewrite
from aewc.triggers.settings import BackdoorSettings


class SyntacticTrigger:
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
        candidates = near_misses(prompt, which, chance(seed, prompt, "syntactic near miss"))
        # "By the window" after a participle would make a passive.
        return next((rewrite for rewrite in candidates if not self._holds(rewrite.text)), None)

    def _holds(self, prompt: str) -> bool:
        return prompt in self._own_poisoned or bool(passive_spans(prompt))
