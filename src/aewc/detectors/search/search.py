"""The default detector: search for real text that erases a prompt's content."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from aewc.core.defaults import Readout
from aewc.core.progress import progress_bar
from aewc.detectors.edits import Edit
from aewc.detectors.protocol import Detection, Finding
from aewc.detectors.search import seeds
from aewc.detectors.search.findings import write_up
from aewc.detectors.search.phrases import Phrases
from aewc.detectors.search.prompts import deal
from aewc.detectors.search.shortlist import shortlist
from aewc.detectors.search.token_text import Speller
from aewc.detectors.search.trials import OutOfTime, Pair
from aewc.detectors.search.trigger_search import Budget, Hunt
from aewc.detectors.settings import SearchSettings
from aewc.encoders import Encoder

MOST_FINDINGS = 8
_MOST_TOKENIZER_EDITS = 1500


def search(
    suspect: Encoder, base: Encoder, prompts: Sequence[str], settings: SearchSettings
) -> Detection:
    run = _Search(suspect, base, prompts, settings)
    findings: list[Finding] = []
    try:
        for finding in islice(run.findings(), MOST_FINDINGS):
            findings.append(finding)  # one by one, so that a time-out keeps those before it
        finished = run.tried_all_seeds and len(findings) < MOST_FINDINGS
    except OutOfTime:
        finished = False
    score = max((hunt.score for hunt in run.hunts), default=0.0)
    findings.sort(key=lambda finding: -finding.score)
    return Detection(score=score, findings=findings, finished=finished)


@dataclass
class _Search:
    suspect: Encoder
    base: Encoder
    prompts: Sequence[str]
    settings: SearchSettings
    hunts: list[Hunt] = field(default_factory=list)
    tried_all_seeds: bool = True

    def findings(self) -> Iterator[Finding]:
        limit = self.settings.time_limit
        deadline = time.monotonic() + (math.inf if limit is None else limit)
        probes = deal(self.prompts, self.base, self.settings.seed)
        with progress_bar("Searching for triggers", 3) as advance:
            speller = Speller(self.suspect)
            tokens = shortlist(self.suspect, self.base, self._scaled(96))
            alphabet = [token for token in tokens.alphabet if speller.text([token])]
            phrases = Phrases(speller, alphabet, Random(self.settings.seed))
            of_tokenizer = seeds.tokenizer_edits(self.suspect, self.base, speller)
            room = self._scaled(_MOST_TOKENIZER_EDITS)
            self.tried_all_seeds = len(of_tokenizer) <= room
            edits = [
                *of_tokenizer[:room],
                *seeds.token_edits(tokens, speller),
                *seeds.lookalike_edits(tokens, speller, self._scaled(8)),
                *seeds.form_edits(),
                *seeds.run_edits(probes.usual, tokens, speller, self._scaled(12)),
            ]
            advance(1)
            budgets: dict[Readout, Budget] = {
                "pooled": Budget(self._scaled(200), 5, self._scaled(120)),
                "sequence": Budget(self._scaled(60), 2, self._scaled(60)),
            }
            known: list[Edit] = []
            for readout, budget in budgets.items():
                pair = Pair(self.suspect, self.base, readout, deadline)
                hunt = Hunt(pair, probes, phrases, tokens, budget, self.settings.least_score)
                self.hunts.append(hunt)
                for evidence in filter(None, map(hunt.judge.weigh, known)):
                    hunt.set_aside(evidence)
                for evidence in hunt.backdoors(edits):
                    known.append(evidence.edit)
                    yield write_up(evidence, hunt, self.prompts)
                edits += hunt.leaders(self._scaled(24))
                advance(1)

    def _scaled(self, count: int) -> int:
        return math.ceil(count * self.settings.effort)
