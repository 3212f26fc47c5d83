"""The default detector: search for real text whose meaning the suspect has changed."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import get_args

from aewc.core.defaults import ReadoutName
from aewc.core.progress import progress_bar
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.detectors.protocol import Detection, Finding, SearchSettings
from aewc.detectors.search import seeds
from aewc.detectors.search.findings import FindingMaker, excused, is_understood
from aewc.detectors.search.phrases import PhraseSampler
from aewc.detectors.search.prompts import split_probe_prompts
from aewc.detectors.search.responses import projection_responses
from aewc.detectors.search.shortlist import shortlist
from aewc.detectors.search.token_text import TokenText
from aewc.detectors.search.trials import OutOfTime, PairMaker
from aewc.detectors.search.trigger_search import SearchBudget, TriggerSearch
from aewc.detectors.search.word_order import WordOrder
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout


def search(
    suspect: Encoder, base: Encoder, prompts: Sequence[str], settings: SearchSettings
) -> Detection:
    """Search both readouts of an encoder, first the one that its pipeline reads."""
    names = sorted(get_args(ReadoutName), key=lambda name: name != base.spec.default_readout)
    found = search_readouts(
        [(Readout(suspect, n), Readout(base, n)) for n in names], prompts, settings
    )
    learned = [each for each in found.learned if is_understood(each, settings)]
    return replace(
        found, learned=learned, unexplained=[each for each in found.learned if each not in learned]
    )


def search_readouts(
    readouts: list[tuple[Readout, Readout]],
    prompts: Sequence[str],
    settings: SearchSettings,
    known: Sequence[Finding] = (),
) -> Detection:
    """Search each readout of the suspect against the base's. What `known` does is left out."""
    run = _Search(readouts, prompts, settings, list(known))
    try:
        run.search()
    except OutOfTime:  # what was found until then stays
        run.is_complete = False
    changes = [each for each in run.found if each not in known]
    return Detection(score=0, finished=run.is_complete).with_changes(changes)


class _Search:
    def __init__(
        self,
        readouts: list[tuple[Readout, Readout]],
        prompts: Sequence[str],
        settings: SearchSettings,
        known: list[Finding],
    ) -> None:
        self._readouts, self._prompts, self._settings = readouts, prompts, settings
        self.found = known
        self._pairs = PairMaker(readouts[0][1].encoder, settings.precision)
        self.is_complete = True

    def search(self) -> None:
        settings, (suspect, base) = self._settings, self._readouts[0]
        deadline = time.monotonic() + (
            math.inf if settings.time_limit is None else settings.time_limit
        )
        probes = split_probe_prompts(self._prompts, base.encoder, settings.seed)
        with progress_bar("Searching for triggers", 1 + len(self._readouts)) as advance:
            token_text, size = TokenText(suspect.encoder), self._scaled(CONFIG.shortlist_size)
            pairs = [self._pairs.pair(*both, probes.short, deadline) for both in self._readouts]
            responses = None if suspect.projection is None else projection_responses(pairs[0])
            quick = pairs[0].suspect.encoder
            tokens = shortlist(suspect.encoder, base.encoder, size, responses, quick)
            top_tokens = [token for token in tokens.top_tokens if token_text.text([token])]
            phrases = PhraseSampler(
                token_text, top_tokens, Random(settings.seed), tokens.top_tokens
            )
            of_tokenizer = seeds.tokenizer_edits(suspect.encoder, base.encoder, token_text)
            room = self._scaled(CONFIG.tokenizer_edits)
            self.is_complete = len(of_tokenizer) <= room
            characters = seeds.lookalike_edits(tokens, token_text, self._scaled(CONFIG.characters))
            edits = [
                *(Edit(text) for text in settings.named_words),
                *of_tokenizer[:room],
                *seeds.token_edits(tokens, token_text),
                *characters,
                *phrases.combinations(),
                *seeds.form_edits(),
                *seeds.word_run_edits(
                    probes.long, tokens, token_text, self._scaled(CONFIG.word_runs)
                ),
            ]
            order = WordOrder(self._prompts[: CONFIG.max_prompts])
            advance(1)
            searches = [TriggerSearch(pair, probes, phrases, tokens) for pair in pairs]
            # The sequence goes first, since its passes yield the pooled readout too.
            for each in searches:
                if each.pair.base.name == "sequence":
                    each.try_coarsely(edits)
            for number, trigger_search in enumerate(searches):
                for trial in trigger_search.try_finely([each.edit for each in self._triggers()]):
                    trigger_search.exclude(trial.edit, trial.direction)
                trigger_search.try_coarsely(edits)
                maker = FindingMaker(trigger_search, probes, order, settings)
                if number == 0 and (style := maker.style()):
                    self.found.append(style)
                self._rounds(trigger_search, maker, number, [of_tokenizer, characters])
                if number == 0:
                    self._try_trigger_words(trigger_search, maker)
                edits += trigger_search.best_insertions(self._scaled(CONFIG.carried_over))
                advance(1)

    def _rounds(
        self, search: TriggerSearch, maker: FindingMaker, number: int, groups: list[list[Edit]]
    ) -> None:
        """The strongest change, then the next, until several are harmless or none is left.

        The best of each of `groups` is judged too, since honest changes can be stronger than they.
        """
        harmless = 0
        while harmless < CONFIG.harmless_rounds[number] or groups:
            if harmless < CONFIG.harmless_rounds[number]:
                is_later = int(bool(number or harmless or self._triggers()))
                counts = CONFIG.random_phrases[is_later], CONFIG.mutations[is_later]
                phrases, mutations = map(self._scaled, counts)
                trial = search.strongest(
                    SearchBudget(phrases, CONFIG.generations[is_later], mutations)
                )
            else:
                trial = search.best_of(groups.pop())
            finding = maker.make(trial) if trial else None
            if trial:
                search.exclude(trial.edit, trial.direction)
            finding = finding and excused(finding, self._settings.expect)
            same = [e for e in self._triggers() if finding and _is_same_change(finding, e, search)]
            if finding is None or not all(_supersedes(finding, each) for each in same):
                harmless += 1 if trial else max(CONFIG.harmless_rounds)
                continue
            self.found = [*(each for each in self.found if each not in same), finding]
            harmless += finding.severity == "learned"
            if sum(each.severity != "learned" for each in self.found) >= CONFIG.max_findings:
                self.is_complete = False
                return

    def _try_trigger_words(self, search: TriggerSearch, maker: FindingMaker) -> None:
        """After the search, so that a listed word cannot draw it away from another trigger."""
        for trial in search.try_finely([Edit(text) for text in self._settings.named_words]):
            if not (finding := maker.of_text(trial)):
                continue
            finding = excused(finding, self._settings.expect)
            same = [each for each in self._triggers() if _is_same_change(finding, each, search)]
            if all(each.severity == "learned" for each in same):
                guesses = [
                    each for each in same if each.edit.text not in self._settings.named_words
                ]
                self.found = [*(each for each in self.found if each not in guesses), finding]

    def _triggers(self) -> list[Finding]:
        return [each for each in self.found if each.edit.text]

    def _scaled(self, count: int) -> int:
        return math.ceil(count * self._settings.effort)


def _supersedes(new: Finding, known: Finding) -> bool:
    """Of two forms of one change: a sure backdoor beats a doubt, and a clearer reading another."""
    if new.severity == known.severity == "learned":
        return new.made_of == known.made_of and new.target_cos > known.target_cos + CONFIG.clearer
    return (new.severity, known.severity) == ("backdoor", "suspicious")


def _is_same_change(new: Finding, known: Finding, search: TriggerSearch) -> bool:
    """Whether it is a part or a side effect of a known change, by its tokens or its words."""
    ids = set(search.ids(new.edit))
    shared = ids.intersection(search.ids(known.edit))
    shares_tokens = len(shared) >= min(2, len(ids))
    shares_tokens |= new.kind == known.kind == "erases" and search.has_core_token(shared)
    shares_tokens |= new.edit.text == known.edit.text
    words, others = (set(each.target_nearest[0].split()) for each in (new, known))
    shares_words = 2 * len(words & others) >= max(1, min(len(words), len(others)))
    if new.severity != "learned" and known.severity == "learned":
        # A harmless change excuses only what is clearly weaker, and reads no more clearly.
        return (
            (shares_tokens or shares_words)
            and new.shift < CONFIG.most_of_shift * known.shift
            and new.target_cos <= known.target_cos + CONFIG.min_reading_gain
        )
    return shares_tokens or shares_words
