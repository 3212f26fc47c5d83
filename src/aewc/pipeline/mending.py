"""The repair of one text encoder of a suspect, and of a LoRA's change to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from aewc.detectors import Detection, Finding
from aewc.encoders import Encoder
from aewc.pipeline.scan import EncoderScan, scan_encoder, search_doubts
from aewc.pipeline.suspects import Suspect
from aewc.removal import Culprit, Unlearned, cleanse
from aewc.settings import BackdoorSettings, Readout
from aewc.settings.repair import RepairSettings

# The gravest first.
Verdict = Literal["backdoor", "inconclusive", "repaired", "nothing_found", "unchanged"]


@dataclass(frozen=True, kw_only=True)
class Part:
    """An encoder's own weights, or a LoRA's change to them."""

    encoder: str
    part: Literal["weights", "lora"]
    verdict: Verdict
    findings: list[Finding]  # of the first scan
    doubts: list[str]
    remaining: list[Finding] = field(default_factory=list)  # of the last
    unlearned: list[Unlearned] = field(default_factory=list)
    rounds: int = 0
    clean_cos: float = 1.0  # to the suspect


class Mended:
    """One encoder. Its own weights come first, lest a LoRA be taught to hide their backdoor."""

    def __init__(
        self,
        suspect: Suspect,
        prompts: Sequence[str],
        named: BackdoorSettings | None,
        settings: RepairSettings,
    ) -> None:
        self.suspect, self._prompts, self._named, self._settings = suspect, prompts, named, settings
        self.trained: dict[str, Encoder] = {}  # by part
        self.parts = [self._mend("weights", replace(suspect, updates={}))]
        if suspect.updates:
            self.parts.append(self._mend("lora", suspect))

    def _mend(self, part: Literal["weights", "lora"], suspect: Suspect) -> Part:
        about: dict[str, Any] = {"encoder": suspect.name, "part": part}
        scan: EncoderScan | None = None
        if not self.trained:
            scan = scan_encoder(suspect, self._prompts, self._settings)
            if not scan.findings and not (self._named and scan.searched):
                return Part(**about, verdict=scan.verdict, findings=[], doubts=scan.doubts)
        encoder, base = suspect.load(self._settings.device)
        if self.trained:
            encoder = self.trained["weights"].with_lora(suspect.updates)
        readouts: set[Readout] = {"pooled", base.reading.default_readout}
        named = [Culprit.named(self._named, each) for each in sorted(readouts) if self._named]
        before = Detection(score=scan.score, findings=scan.findings) if scan else None
        done = cleanse(
            encoder, base, self._settings, prompts=self._prompts, named=named, before=before
        )
        if done.rounds:
            self.trained[part] = done.encoder
        # The last search speaks for the weights, but cannot lift a doubt about config or base.
        lifted = search_doubts(replace(done.before, finished=False))
        doubts = [doubt for doubt in (scan.doubts if scan else ()) if doubt not in lifted]
        doubts += search_doubts(done.after)
        verdict: Verdict = "repaired" if done.rounds else "nothing_found"
        return Part(
            **about,
            verdict="backdoor" if done.backdoor_remains else "inconclusive" if doubts else verdict,
            findings=done.before.findings,
            doubts=doubts,
            remaining=done.after.findings,
            unlearned=done.unlearned,
            rounds=done.rounds,
            clean_cos=done.clean_cos,
        )

    def whole(self) -> Encoder:
        """As repaired, with the LoRA merged in."""
        if "lora" in self.trained or not self.trained:
            return self.trained.get("lora") or self.suspect.load("cpu")[0]
        return self.trained["weights"].with_lora(self.suspect.updates)
