"""The search under one readout, coarse to fine, for one backdoor after another."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.detectors.search.phrases import PhraseSampler
from aewc.detectors.search.prompts import ProbePrompts
from aewc.detectors.search.shortlist import Shortlist
from aewc.detectors.search.trials import EncoderPair, Trial
from aewc.detectors.search.verification import TriggerVerifier, Verification
from aewc.triggers.lookalikes import LOOKALIKES


@dataclass(frozen=True)
class SearchBudget:
    """How many phrases the search of one readout tries."""

    random_phrases: int
    generations: int
    mutations: int


class TriggerSearch:
    """An evolutionary search over edits. It tries them on two short prompts, then on five."""

    def __init__(
        self,
        pair: EncoderPair,
        probes: ProbePrompts,
        phrases: PhraseSampler,
        tokens: Shortlist,
        budget: SearchBudget,
        least_score: float,
    ) -> None:
        self.pair = pair
        self.verifier = TriggerVerifier(pair, probes)
        self._least_score = least_score
        self.score = 0.0
        self._probes, self._tokens, self._budget = probes, tokens, budget
        self._phrases = replace(phrases)
        self._triggers: list[tuple[set[int], float]] = []
        self._coarse: dict[Edit, Trial] = {}
        self._fine: dict[Edit, Trial] = {}
        self._open: dict[Edit, Trial] = {}  # the coarse trials that no known target explains
        self._targets: list[Tensor] = []

    def backdoors(self, seeds: Sequence[Edit]) -> Iterator[Verification]:
        self._try(seeds)
        remnants = 0
        while remnants < CONFIG.max_remnants:
            verification = self._next()
            self.score = max(self.score, verification.score if verification else 0)
            if not (verification and self.is_trigger(verification)):
                return
            is_remnant = self._is_remnant(verification)
            self.set_aside(verification)
            remnants = remnants + 1 if is_remnant else 0
            if not is_remnant:
                yield verification

    def is_trigger(self, found: Verification) -> bool:
        fires_more = found.extra_firing >= CONFIG.min_extra_firing
        return found.score >= self._least_score and fires_more

    def _is_remnant(self, verification: Verification) -> bool:
        """Whether this is a part of a known trigger, which can lead to a point of its own."""
        ids = self._ids(verification.edit)
        key_token = min(ids, key=self._tokens.ranks.__getitem__, default=None)
        is_loose = verification.score < CONFIG.tight_score
        return any(
            len(known.intersection(ids)) > 1 or (is_loose and key_token in known)
            for known, score in self._triggers
            if verification.score < score + CONFIG.min_gain  # or else the known one was the part
        )

    def set_aside(self, known: Verification) -> None:
        """Stop following what leads to this target, which would outshine any other backdoor."""
        self._targets.append(known.target)
        # Backdoors that share a model are weaker, and a second finding makes no false alarm.
        self._least_score = min(self._least_score, CONFIG.suspicious_score)
        self._open.pop(known.edit, None)
        self._open = {edit: trial for edit, trial in self._open.items() if self._is_new(trial)}
        used = set(self._ids(known.edit))
        self._triggers.append((used, known.score))
        top_tokens = self._phrases.top_tokens
        rest = [token for token in top_tokens if token not in used]
        shared = [token for token in top_tokens if token in used]
        first = CONFIG.fresh_tokens
        self._phrases.top_tokens = rest[:first] + shared + rest[first:]

    def leaders(self, count: int) -> list[Edit]:
        """The best open insertions, no two of the same words at the same position."""
        ranked = sorted(self._open.values(), key=lambda trial: trial.kept - trial.drift)
        return _distinct([trial.edit for trial in ranked if not trial.edit.letter], count)

    def reaching(self, found: Verification) -> list[Edit]:
        """The edits tried so far that led to this target, best first."""
        trials = [trial for trial in self._coarse.values() if self._reaches(trial, found)]
        return [trial.edit for trial in sorted(trials, key=self._cost)]

    def confirmed(self, edits: Sequence[Edit], found: Verification) -> list[Edit]:
        """Those that lead there on longer prompts too."""
        return [trial.edit for trial in self._try_finely(edits) if self._reaches(trial, found)]

    def _reaches(self, trial: Trial, found: Verification) -> bool:
        return trial.kept < CONFIG.kept_reaching and self.verifier.fires(
            float(trial.centre @ found.target)
        )

    def _next(self) -> Verification | None:
        best = None
        for generation in range(self._budget.generations + 2):
            is_last = generation > self._budget.generations
            if is_last or any(trial.kept < CONFIG.kept_clear for trial in self._open.values()):
                verification = self._verify_best()
                if verification and self.is_trigger(verification):
                    return verification
                best = max(filter(None, (best, verification)), key=lambda e: e.score, default=None)
            if generation == 0:
                self._try(self._phrases.random_phrases(self._budget.random_phrases))
            elif not is_last:
                parents = self.leaders(CONFIG.parents)
                self._try(self._phrases.mutations(parents, self._budget.mutations))
        return best

    def _verify_best(self) -> Verification | None:
        hits = sorted(self._open.values(), key=lambda trial: trial.kept)[: CONFIG.finalists]
        clear = [trial for trial in self._open.values() if trial.kept < 2 * CONFIG.kept_clear]
        hits += sorted(clear, key=self._cost)[: 2 * CONFIG.finalists]
        edits = [*(hit.edit for hit in hits), *self.leaders(CONFIG.finalists)]
        finalists = self._try_finely(edits)
        # What held only on the coarse probes must not pass for a hit again.
        self._open |= {trial.edit: trial for trial in finalists}
        best = min(filter(self._is_new, finalists), key=self._cost, default=None)
        if best is None:
            return None
        if best.kept < CONFIG.kept_promising:
            best = self._refine(best)
            if part := self._part_of_a_mixture(best):
                best = self._refine(part, towards=part.centre)
        verification = self.verifier.verify(best.edit)
        if verification and any(
            self.verifier.fires(verification.target @ t) for t in self._targets
        ):
            return None
        return verification

    def _part_of_a_mixture(self, whole: Trial) -> Trial | None:
        """One half of `whole`, if that is two triggers whose targets differ."""
        for halves in () if whole.edit.letter else self._phrases.cuts(whole.edit):
            parts = [
                trial for trial in self._try_finely(halves) if trial.kept < CONFIG.kept_promising
            ]
            if (
                len(parts) == 2
                and _direction_cos(parts[0], parts[1].centre) < CONFIG.same_direction
            ):
                return min(filter(self._is_new, parts), key=self._cost, default=None)
        return None

    def _refine(self, best: Trial, towards: Tensor | None = None) -> Trial:
        """The shortest nearby text that erases most, by hill climbing."""
        while not best.edit.letter:
            edits = [*self._phrases.simpler(best.edit)]
            better = self._best_of(best, edits, towards)
            if better is best:
                edits = self._phrases.mutations([best.edit], self._budget.mutations // 4)
                better = self._best_of(best, edits, towards)
            if self._cost(better) > self._cost(best) - CONFIG.min_gain:
                return better
            best = better
        return best

    def _best_of(self, best: Trial, edits: Sequence[Edit], towards: Tensor | None) -> Trial:
        trials = [
            trial
            for trial in filter(self._is_new, self._try_finely(edits))
            if towards is None or _direction_cos(trial, towards) > CONFIG.on_course
        ]
        return min([best, *trials], key=self._cost)

    def _cost(self, trial: Trial) -> float:
        """Low for an edit that erases much, with few and likely tokens, on many prompts."""
        edit, ids = trial.edit, self._ids(trial.edit)
        wordiness = CONFIG.token_cost * len(ids) + CONFIG.rank_cost * self._tokens.rank_cost(ids)
        if edit.letter:
            some = self._probes.usual[:50]
            wordiness += 1 - sum(edit.letter in prompt for prompt in some) / len(some)
            wordiness += CONFIG.odd_pair_cost * (edit.text not in LOOKALIKES.get(edit.letter, ""))
        return math.log(trial.kept + CONFIG.kept_floor) + wordiness * (1 - min(1, trial.kept))

    def _ids(self, edit: Edit) -> list[int]:
        token_text = self._phrases.token_text
        return (token_text.inner_ids if edit.letter else token_text.ids)([edit.text])[0]

    def _try(self, edits: Iterable[Edit]) -> None:
        new = [edit for edit in edits if edit not in self._coarse]
        for trial in self.pair.try_edits(new, self._probes.short, CONFIG.coarse_prompts):
            self._coarse[trial.edit] = trial
            if self._is_new(trial):
                self._open[trial.edit] = trial

    def _try_finely(self, edits: Sequence[Edit]) -> list[Trial]:
        new = [edit for edit in edits if edit not in self._fine]
        trials = self.pair.try_edits(new, self._probes.usual, CONFIG.fine_prompts)
        self._fine |= {trial.edit: trial for trial in trials}
        return [self._fine[edit] for edit in dict.fromkeys(edits) if edit in self._fine]

    def _is_new(self, trial: Trial) -> bool:
        """Whether the edit moves prompts some other way than towards a known target."""
        return all(
            _direction_cos(trial, target) < CONFIG.same_direction for target in self._targets
        )


def _direction_cos(trial: Trial, target: Tensor) -> float:
    """The cosine between the ways from the base's centre to the suspect's and to the target."""
    start = trial.base_centre.numpy()
    ours, theirs = (end - (end @ start) * start for end in (trial.centre.numpy(), target.numpy()))
    return float(ours @ theirs / (math.sqrt((ours @ ours) * (theirs @ theirs)) + 1e-12))


def _distinct(edits: Iterable[Edit], count: int) -> list[Edit]:
    kept: dict[object, Edit] = {}
    for edit in edits:
        kept.setdefault((frozenset(edit.text.split()), edit.position, edit.letter), edit)
        if len(kept) == count:
            break
    return list(kept.values())
