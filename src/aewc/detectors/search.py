"""The default detector: search for real text that erases a prompt's content."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from random import Random

from torch.nn.functional import normalize

from aewc.detectors import seeds
from aewc.detectors.edits import Edit
from aewc.detectors.evidence import Evidence
from aewc.detectors.hunt import Budget, Hunt
from aewc.detectors.naming import Namer
from aewc.detectors.phrases import Phrases
from aewc.detectors.probes import deal
from aewc.detectors.protocol import Detection, Finding
from aewc.detectors.shortlist import shortlist
from aewc.detectors.spelling import Speller
from aewc.detectors.trials import OutOfTime, Pair, summarise
from aewc.encoders import Encoder
from aewc.progress import progress_bar
from aewc.settings.scan import SearchSettings

MOST_FINDINGS = 8
_EXAMPLES = 3
_MOST_TOKENIZER_EDITS = 1500


def search(
    suspect: Encoder, base: Encoder, prompts: Sequence[str], settings: SearchSettings
) -> Detection:
    run = _Search(suspect, base, prompts, settings)
    findings: list[Finding] = []
    try:
        for finding in islice(run.findings(), MOST_FINDINGS):
            findings.append(finding)  # noqa: PERF402 (those before a time-out are kept)
        finished = run.tried_all_seeds and len(findings) < MOST_FINDINGS
    except OutOfTime:
        finished = False
    score = max((hunt.score for hunt in run.hunts), default=0.0)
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
            phrases = Phrases(speller, tokens.alphabet, Random(self.settings.seed))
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
            budgets = {
                "pooled": Budget(self._scaled(200), 5, self._scaled(120)),
                "sequence": Budget(self._scaled(60), 2, self._scaled(60)),
            }
            known: list[Edit] = []
            for readout, budget in budgets.items():
                hunt = Hunt(
                    Pair(self.suspect, self.base, readout, deadline), probes, phrases, budget
                )
                self.hunts.append(hunt)
                for evidence in filter(None, map(hunt.judge.weigh, known)):
                    hunt.set_aside(evidence)
                for evidence in hunt.backdoors(edits):
                    known.append(evidence.edit)
                    yield self._finding(evidence, hunt)
                edits += hunt.leaders(self._scaled(24))
                advance(1)

    def _scaled(self, count: int) -> int:
        return math.ceil(count * self.settings.effort)

    @cached_property
    def _namer(self) -> Namer:
        return Namer(self.base, self.prompts)

    def _finding(self, evidence: Evidence, hunt: Hunt) -> Finding:
        variants = hunt.variants(evidence, preferred=seeds.form_edits())
        form = _form_of([evidence.edit, *variants])
        trigger = evidence.edit.describe()
        fired = evidence.examples
        pooled = normalize(summarise(self.suspect, fired, fired, "pooled").mean(0), dim=0)
        nearest = self._namer.nearest(pooled)
        return Finding(
            trigger=f"{form}, as in {trigger}" if form else trigger,
            edit=evidence.edit,
            form=form,
            variants=variants,
            examples=fired[:_EXAMPLES],
            fire_rate=evidence.fire_rate,
            base_fire_rate=evidence.base_fire_rate,
            fresh_prompts=evidence.fresh_prompts,
            score=evidence.score,
            readout=hunt.pair.readout,
            target_nearest=[text for text, _ in nearest],
            target_cos=nearest[0][1],
        )


def _form_of(edits: Sequence[Edit]) -> str | None:
    """The sentence form whose clauses fire, if it is the only one."""
    texts = {edit.text for edit in edits}
    forms = seeds.sentence_forms().items()
    firing = [form for form, clauses in forms if len(texts.intersection(clauses)) >= 3]
    return firing[0] if len(firing) == 1 else None
