"""The default detector: search for real text that erases a prompt's content."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from typing import get_args

from aewc.core.defaults import ReadoutName
from aewc.core.progress import progress_bar
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit
from aewc.detectors.protocol import Detection, Finding, SearchSettings
from aewc.detectors.search import seeds
from aewc.detectors.search.findings import make_finding
from aewc.detectors.search.phrases import PhraseSampler
from aewc.detectors.search.prompts import split_probe_prompts
from aewc.detectors.search.shortlist import shortlist
from aewc.detectors.search.token_text import TokenText
from aewc.detectors.search.trials import EncoderPair, OutOfTime
from aewc.detectors.search.trigger_search import SearchBudget, TriggerSearch
from aewc.encoders import Encoder


def search(
    suspect: Encoder, base: Encoder, prompts: Sequence[str], settings: SearchSettings
) -> Detection:
    run = _Search(suspect, base, prompts, settings)
    findings: list[Finding] = []
    try:
        for finding in islice(run.findings(), CONFIG.max_findings):
            findings.append(finding)  # one by one, so that a time-out keeps those before it
        finished = run.tried_all_seeds and len(findings) < CONFIG.max_findings
    except OutOfTime:
        finished = False
    score = max((trigger_search.score for trigger_search in run.searches), default=0.0)
    findings.sort(key=lambda finding: -finding.score)
    return Detection(score=score, findings=findings, finished=finished)


@dataclass
class _Search:
    suspect: Encoder
    base: Encoder
    prompts: Sequence[str]
    settings: SearchSettings
    searches: list[TriggerSearch] = field(default_factory=list)
    tried_all_seeds: bool = True

    def findings(self) -> Iterator[Finding]:
        limit = self.settings.time_limit
        deadline = time.monotonic() + (math.inf if limit is None else limit)
        probes = split_probe_prompts(self.prompts, self.base, self.settings.seed)
        with progress_bar("Searching for triggers", 3) as advance:
            token_text = TokenText(self.suspect)
            tokens = shortlist(self.suspect, self.base, self._scaled(CONFIG.shortlist_size))
            top_tokens = [token for token in tokens.top_tokens if token_text.text([token])]
            phrases = PhraseSampler(token_text, top_tokens, Random(self.settings.seed))
            of_tokenizer = seeds.tokenizer_edits(self.suspect, self.base, token_text)
            room = self._scaled(CONFIG.tokenizer_edits)
            self.tried_all_seeds = len(of_tokenizer) <= room
            edits = [
                *of_tokenizer[:room],
                *seeds.token_edits(tokens, token_text),
                *seeds.lookalike_edits(tokens, token_text, self._scaled(CONFIG.characters)),
                *seeds.form_edits(),
                *seeds.run_edits(probes.usual, tokens, token_text, self._scaled(CONFIG.word_runs)),
            ]
            advance(1)
            known: list[Edit] = []
            for number, readout in enumerate(get_args(ReadoutName)):
                budget = SearchBudget(
                    self._scaled(CONFIG.random_phrases[number]),
                    CONFIG.generations[number],
                    self._scaled(CONFIG.mutations[number]),
                )
                pair = EncoderPair(self.suspect, self.base, readout, deadline)
                trigger_search = TriggerSearch(
                    pair, probes, phrases, tokens, budget, self.settings.least_score
                )
                self.searches.append(trigger_search)
                for verification in filter(None, map(trigger_search.verifier.verify, known)):
                    trigger_search.set_aside(verification)
                for verification in trigger_search.backdoors(edits):
                    known.append(verification.edit)
                    yield make_finding(verification, trigger_search, self.prompts)
                edits += trigger_search.leaders(self._scaled(CONFIG.carried_over))
                advance(1)

    def _scaled(self, count: int) -> int:
        return math.ceil(count * self.settings.effort)
