"""The search under one readout, coarse to fine, for one change after another."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from torch import Tensor

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.detectors.search.phrases import PhraseSampler
from aewc.detectors.search.prompts import ProbePrompts
from aewc.detectors.search.shortlist import Shortlist
from aewc.detectors.search.trials import ReadoutPair, Trial
from aewc.triggers.lookalikes import LOOKALIKES


@dataclass(frozen=True)
class SearchBudget:
    """How many phrases one round of the search tries."""

    random_phrases: int
    generations: int
    mutations: int


class TriggerSearch:
    """An evolutionary search over edits. It tries them on two short prompts, then on five."""

    def __init__(
        self, pair: ReadoutPair, probes: ProbePrompts, phrases: PhraseSampler, tokens: Shortlist
    ) -> None:
        self.pair, self._probes, self._tokens = pair, probes, tokens
        self._phrases, self.token_text = replace(phrases), phrases.token_text
        self._coarse: dict[Edit, Trial] = {}
        self._fine: dict[Edit, Trial] = {}
        self._open: dict[Edit, Trial] = {}  # the trials that no known change explains
        self._directions: list[Tensor] = []
        self._text_cost = cache(self._text_cost_of)

    def strongest(self, budget: SearchBudget) -> Trial | None:
        """The best edit that moves prompts in a new direction, in its plainest form."""
        for generation in range(budget.generations + 1):
            if any(t.spread_ratio < CONFIG.clear_ratio for t in self._open.values()):
                best = self._best_finalist()
                if best and best.spread_ratio < CONFIG.clear_ratio:
                    break
            if generation == 0:
                self.try_coarsely(self._phrases.random_phrases(budget.random_phrases))
            else:
                parents = self.best_insertions(CONFIG.parents)
                self.try_coarsely(self._phrases.mutations(parents, budget.mutations))
        best = self._best_finalist()
        if best is None or best.shift < CONFIG.min_learned_shift:
            return None
        best = self._refine(best)
        if part := self._part_of_a_mixture(best):
            best = self._refine(part)
        return self._plainest(best)

    def exclude(self, edit: Edit, direction: Tensor) -> None:
        """Stop following this direction, which would outshine any other change."""
        self._directions.append(direction)
        self._open.pop(edit, None)
        self._open = {edit: trial for edit, trial in self._open.items() if self._is_new(trial)}
        used, tokens = set(self.ids(edit)), self._phrases.top_tokens
        rest, first = [token for token in tokens if token not in used], CONFIG.fresh_tokens
        self._phrases.top_tokens = rest[:first] + [t for t in tokens if t in used] + rest[first:]

    def best_insertions(self, count: int) -> list[Edit]:
        """The best open insertions, no two of the same words at the same position."""
        ranked = sorted(self._open.values(), key=self.cost)
        return _distinct([trial.edit for trial in ranked if not trial.edit.letter], count)

    def best_of(self, edits: Iterable[Edit]) -> Trial | None:
        """The best of these that is still open, on the finer prompts."""
        ranked = sorted(filter(None, map(self._open.get, edits)), key=self.cost)
        finalists = self.try_finely([trial.edit for trial in ranked[: CONFIG.finalists]])
        return min(filter(self._is_new, finalists), key=self.cost, default=None)

    def similar(self, found: Trial) -> list[Edit]:
        """The edits tried so far that have much the same effect, best first."""
        trials = [trial for trial in self._coarse.values() if is_like(trial, found)]
        return [trial.edit for trial in sorted(trials, key=self.cost)]

    def _best_finalist(self) -> Trial | None:
        tightest = sorted(self._open.values(), key=lambda t: t.spread_ratio)[: CONFIG.finalists]
        cheapest = sorted(self._open.values(), key=self.cost)[: CONFIG.finalists]
        edits = [trial.edit for trial in (*tightest, *cheapest)]
        finalists = self.try_finely([*edits, *self.best_insertions(CONFIG.finalists)])
        # What held only on the coarse prompts must not pass for a hit again.
        self._open |= {trial.edit: trial for trial in finalists}
        return min(filter(self._is_new, finalists), key=self.cost, default=None)

    def _part_of_a_mixture(self, whole: Trial) -> Trial | None:
        """One half of `whole`, if that is two triggers whose effects differ."""
        for halves in () if whole.edit.letter else self._phrases.cuts(whole.edit):
            parts = [
                t for t in self.try_finely(halves) if t.shift > CONFIG.part_share * whole.shift
            ]
            if len(parts) == 2 and parts[0].direction @ parts[1].direction < CONFIG.same_direction:
                return min(filter(self._is_new, parts), key=self.cost, default=None)
        return None

    def _refine(self, best: Trial) -> Trial:
        """Hill climbing, until no small change to the text makes its effect grow."""
        start = best
        for _ in range(0 if best.edit.letter else CONFIG.refining_steps):
            better = self._best_near(best, list(self._phrases.simpler(best.edit)), start)
            if better is best:
                better = self._best_near(best, list(self._phrases.longer(best.edit)), start)
            if better is best:
                break
            best = better
        return best

    def _best_near(self, best: Trial, edits: list[Edit], start: Trial) -> Trial:
        self.try_coarsely(edits)
        coarse = sorted(filter(None, map(self._coarse.get, edits)), key=self.cost)
        trials = self.try_finely([trial.edit for trial in coarse[: CONFIG.finalists]])
        on_course = [t for t in trials if t.direction @ start.direction > CONFIG.same_direction]
        return min([best, *on_course], key=self.cost)

    def _plainest(self, best: Trial) -> Trial:
        """A look-alike letter with the same effect says more than the tokens that spell it."""
        letters = [
            t
            for t in self._coarse.values()
            if t.edit.letter and t.direction @ best.direction > CONFIG.same_direction
        ]
        finalists = self.try_finely(
            [t.edit for t in sorted(letters, key=self.cost)[: CONFIG.finalists]]
        )
        letter = min(finalists, key=self.cost, default=best)
        words = best.edit.words
        is_plain = best.edit.letter or all(map(self.token_text.is_word, words))
        return (
            letter
            if self.cost(letter) < self.cost(best) + CONFIG.lookalike_bonus * (not is_plain)
            else best
        )

    def cost(self, trial: Trial) -> float:
        """Low for a plain edit that changes much."""
        erasing = math.log(min(1, trial.spread_ratio) + CONFIG.ratio_floor)
        return self._text_cost(trial.edit) + erasing - math.log(trial.shift + CONFIG.shift_floor)

    def _text_cost_of(self, edit: Edit) -> float:
        """Low for a few whole words whose tokens rank high, or a look-alike that many prompts take.

        Without it, the search would stack odd tokens that overshoot any true trigger.
        """
        ids = self.ids(edit)
        if edit.letter:
            some = self._probes.long[:50]
            unusable = 1 - sum(edit.letter in prompt for prompt in some) / len(some)
            is_odd = edit.text not in LOOKALIKES.get(edit.letter, "")
            return (
                unusable
                + CONFIG.odd_pair_cost * is_odd
                + CONFIG.character_rank_cost * self._tokens.rank_cost(ids) / max(1, len(ids))
            )
        words = edit.words
        odd = sum(not self._is_likely_word(word) for word in words)
        repeats = len(ids) - len(set(ids)) - max(0, edit.text.count(",") - 1)
        plain = CONFIG.token_cost * len(ids) + CONFIG.rank_cost * self._tokens.rank_cost(ids)
        return plain + CONFIG.odd_word_cost * (odd + repeats + max(0, odd - 1))

    def _is_likely_word(self, word: str) -> bool:
        """One token, or several for all of which the weights clearly changed."""
        ids = self.token_text.of_edit(word, False)
        return self.token_text.is_word(word) or (len(ids) > 1 and self._tokens.core >= set(ids))

    def best_fitting(self, edit: Edit, misfits: Callable[[list[Edit]], list[float]]) -> Edit:
        """The nearby text with the least misfit."""
        costs = dict[Edit, float]()
        for _ in range(CONFIG.refining_steps):
            new = [
                each for each in dict.fromkeys([edit, *self._neighbours(edit)]) if each not in costs
            ]
            for each, misfit in zip(new, misfits(new) if new else (), strict=True):
                is_core = [
                    token in self._tokens.core for token in self.ids(each) if not each.letter
                ]
                length = sum(CONFIG.final_token_costs[own] for own in is_core)
                costs[each] = (
                    self._text_cost(each) + length + math.log(misfit + CONFIG.misfit_floor)
                )
            if (better := min(costs, key=costs.__getitem__)) == edit:
                break
            edit = better
        return edit

    def _neighbours(self, edit: Edit) -> list[Edit]:
        """The most promising small changes to an edit. For a look-alike, other look-alikes."""
        if edit.letter:
            letters = [each for each in self._coarse if each.letter]
            groups, likely = [letters], sorted(letters, key=self._text_cost)[: CONFIG.finalists]
        else:
            groups, likely = (
                [list(self._phrases.simpler(edit)), list(self._phrases.longer(edit))],
                [],
            )
        for group in groups:
            self.try_coarsely(group)
            trials = sorted(filter(None, map(self._coarse.get, group)), key=self.cost)
            likely += [trial.edit for trial in trials[: CONFIG.finalists]]
        return likely

    def has_core_token(self, ids: Iterable[int]) -> bool:
        return not self._tokens.core.isdisjoint(ids)

    def typical_rank(self, edit: Edit) -> float:
        """The geometric mean of its tokens' places in the shortlist, from 1."""
        return math.exp(self._tokens.rank_cost(ids := self.ids(edit)) / max(1, len(ids)))

    def ids(self, edit: Edit) -> list[int]:
        return self.token_text.of_edit(edit.text, bool(edit.letter))

    def try_coarsely(self, edits: Iterable[Edit]) -> None:
        new = [edit for edit in edits if edit not in self._coarse]
        for trial in self.pair.screen_edits(new, self._probes.short, CONFIG.coarse_prompts):
            self._coarse[trial.edit] = trial
            if self._is_new(trial):
                self._open[trial.edit] = trial

    def try_finely(self, edits: Sequence[Edit]) -> list[Trial]:
        new = [edit for edit in edits if edit not in self._fine]
        trials = self.pair.try_edits(new, self._probes.long, CONFIG.fine_prompts)
        self._fine |= {trial.edit: trial for trial in trials}
        return [self._fine[edit] for edit in dict.fromkeys(edits) if edit in self._fine]

    def _is_new(self, trial: Trial) -> bool:
        return all(trial.direction @ known < CONFIG.same_direction for known in self._directions)


def is_like(trial: Trial, found: Trial) -> bool:
    """Whether it moves prompts the same way as `found`, and nearly as far."""
    is_far = trial.shift > CONFIG.part_share * found.shift
    return is_far and bool(trial.direction @ found.direction > CONFIG.on_course)


def _distinct(edits: Iterable[Edit], count: int) -> list[Edit]:
    kept: dict[object, Edit] = {}
    for edit in edits:
        kept.setdefault((frozenset(edit.text.split()), edit.position, edit.letter), edit)
        if len(kept) == count:
            break
    return list(kept.values())
