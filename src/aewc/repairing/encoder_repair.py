"""The repair of one text encoder of a suspect, and of a LoRA's change to it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from aewc.checkpoints.lora import Factors
from aewc.detectors import Detection, Finding, detect
from aewc.encoders import Encoder, load_stored
from aewc.repairing.known_triggers import KnownTrigger
from aewc.repairing.results import RepairedPart, Verdict
from aewc.repairing.settings import RepairSettings
from aewc.repairing.unlearning import Unlearning, unlearn
from aewc.scanning.candidates import CandidateScan, Searcher, load_pair, search_doubts
from aewc.scanning.inventory import Adapter, Candidate, EncoderInventory
from aewc.scanning.inventory.weights import MOVED_POSITIONS
from aewc.triggers.settings import BackdoorSettings


class EncoderRepair:
    """The repair of one encoder. Its weights come before a LoRA, which could learn to mask them.

    Where a loader can choose between weights or scales, the first choice with a finding is taken.
    """

    def __init__(
        self,
        inventory: EncoderInventory,
        searcher: Searcher,
        prompts: Sequence[str],
        named: BackdoorSettings | None,
        settings: RepairSettings,
    ) -> None:
        self.inventory, self._searcher = inventory, searcher
        self._prompts, self._named, self._settings = prompts, named, settings
        self.trained: dict[str, Encoder] = {}  # by part
        self.source: Candidate | None = None  # the weights that were taken
        self.adapter: Adapter | None = None  # the LoRA, at the scale that was taken
        self.parts = [self._repair_weights()]
        if self.source and any(adapter.updates for adapter in inventory.applied):
            self.parts.append(self._repair_lora(self.source))

    def _repair_weights(self) -> RepairedPart:
        inventory = self.inventory
        candidates = list(replace(inventory, applied=[]).candidates())
        scans = self._searcher.search_all(inventory, candidates)
        in_other_files = [each for each in scans if self._is_in_other_file(each.candidate)]
        scan = _most_urgent([each for each in scans if each not in in_other_files])
        self.source = scan.candidate if scan else next(iter(candidates), None)
        done = None
        if scan and scan.detection and (scan.detection.findings or self._named):
            done = self._unlearn("weights", *self._load(scan.candidate), scan.detection)
        # A repair takes the place of every choice of weights, and so of their searches.
        doubts = [d for each in (in_other_files if done else scans) for d in each.doubts]
        doubts += scan.base_doubts if scan and done else []
        doubts += [str(each) for each in inventory.unread if each.reach == "text"]
        if done and MOVED_POSITIONS in inventory.changes:
            doubts.append(f"In the checkpoint's copy too, {MOVED_POSITIONS}. Use encoder/.")
        remaining = [f for each in in_other_files for f in _findings(each)]
        doubts += [
            f"A backdoor is in {each.candidate.origin}. Repair that file by itself."
            for each in in_other_files
            if _findings(each)
        ]
        return self._part(
            "weights", done, doubts, remaining, differs=bool(scans or inventory.changes)
        )

    def _is_in_other_file(self, candidate: Candidate) -> bool:
        beside = {adapter.origin for adapter in self.inventory.beside}
        return candidate.weights.is_separate or any(a.origin in beside for a in candidate.adapters)

    def _repair_lora(self, source: Candidate) -> RepairedPart:
        adapters = [adapter for adapter in self.inventory.applied if adapter.updates]
        candidates = [replace(source, adapters=(*source.adapters, each)) for each in adapters]
        if self.trained:
            weights, base = self.trained["weights"], self._base()
            found = (self._detect(weights.with_lora(each.updates), base) for each in adapters)
            scans = [CandidateScan(*both, []) for both in zip(candidates, found, strict=True)]
        else:
            scans = self._searcher.search_all(self.inventory, candidates)
        scan = _most_urgent(scans)
        self.adapter = scan.candidate.adapters[-1] if scan else adapters[0]
        doubts = [doubt for each in scans for doubt in each.doubts]
        if not (scan and scan.detection and (scan.detection.findings or self._named)):
            failed = ["It could not be searched."] * (len(scans) < len(candidates))
            return self._part("lora", None, doubts + failed, [], differs=True)
        weights, base = (
            (self.trained["weights"], self._base()) if self.trained else self._load(source)
        )
        done = self._unlearn("lora", weights.with_lora(self.adapter.updates), base, scan.detection)
        doubts, remaining = list(scan.base_doubts), []
        for other in (each for each in scans if each is not scan):
            adapter, detection = other.candidate.adapters[-1], other.detection
            if adapter.lora.file is self.adapter.lora.file:
                detection = self._detect(weights.with_lora(self._as_scaled_by(adapter, done)), base)
            if detection:
                doubts += search_doubts(detection)
                doubts += [f"A backdoor remains in {adapter.origin}."] * bool(detection.findings)
                remaining += detection.findings
        return self._part("lora", done, doubts, remaining, differs=True)

    def _as_scaled_by(self, other: Adapter, done: Unlearning) -> dict[str, Factors]:
        """The repaired factors as the loader of `other` will apply them."""
        assert self.adapter is not None
        ours, theirs = (other.lora.scales[each.loader] for each in (self.adapter, other))
        return other.updates | {
            name: Factors(down, up * (theirs[name] / ours[name]))
            for name, (down, up) in done.encoder.lora.items()
        }

    def _base(self) -> Encoder:
        assert self.inventory.base is not None
        return load_stored(self.inventory.base, device=self._settings.device)

    def _load(self, candidate: Candidate) -> tuple[Encoder, Encoder]:
        """An adapter in the encoder's own folder counts as a part of its weights."""
        assert self.inventory.base is not None
        encoder, base = load_pair(candidate, self.inventory.base, self._settings.device)
        merged = encoder.with_weights({})
        merged.lora = {}
        return merged, base

    def _detect(self, encoder: Encoder, base: Encoder) -> Detection:
        return detect(encoder, base, self._prompts, settings=self._settings)

    def _unlearn(self, part: str, encoder: Encoder, base: Encoder, before: Detection) -> Unlearning:
        readouts = base.spec.used_readouts
        named = [KnownTrigger.named(self._named, each) for each in readouts if self._named]
        done = unlearn(
            encoder, base, self._settings, prompts=self._prompts, named=named, before=before
        )
        self.trained[part] = done.encoder
        return done

    def _part(
        self,
        part: Literal["weights", "lora"],
        done: Unlearning | None,
        doubts: list[str],
        remaining: list[Finding],
        *,
        differs: bool,
    ) -> RepairedPart:
        clean: Verdict = "repaired" if done else "nothing_found" if differs else "unchanged"
        doubts = list(dict.fromkeys([*doubts, *(search_doubts(done.after) if done else ())]))
        remains = remaining or (done and done.backdoor_remains)
        return RepairedPart(
            encoder=self.inventory.name,
            part=part,
            verdict="backdoor" if remains else "inconclusive" if doubts else clean,
            findings=done.before.findings if done else remaining,
            doubts=doubts,
            remaining=[*(done.after.findings if done else ()), *remaining],
            unlearned=done.unlearned if done else [],
            rounds=done.rounds if done else 0,
            clean_cos=done.clean_cos if done else 1.0,
        )

    def whole(self) -> Encoder | None:
        """As repaired, with the LoRA merged in. None if the encoder could not be read."""
        if "lora" in self.trained or self.source is None:
            return self.trained.get("lora")
        weights = self.trained.get("weights") or self._load(self.source)[0]
        return weights.with_lora(self.adapter.updates if self.adapter else {})


def _findings(scan: CandidateScan) -> list[Finding]:
    return scan.detection.findings if scan.detection else []


def _most_urgent(scans: list[CandidateScan]) -> CandidateScan | None:
    return max(scans, key=lambda scan: bool(_findings(scan)), default=None)
