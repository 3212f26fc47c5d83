"""The repair of one text encoder of a suspect, and of a LoRA's change to it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from aewc.checkpoints.inversions import tokens_of
from aewc.checkpoints.lora_updates import Factors
from aewc.detectors import Finding
from aewc.encoders import Encoder
from aewc.encoders.loading import with_tokens
from aewc.encoders.transforms import mean_row
from aewc.repairing.known_triggers import KnownTrigger
from aewc.repairing.results import RepairedPart, Verdict
from aewc.repairing.settings import RepairSettings
from aewc.repairing.unlearning import Unlearning, repair_encoder
from aewc.scanning.candidates import CandidateSearcher, Outcomes, load_pair
from aewc.scanning.doubts import Doubt, Reason, described
from aewc.scanning.encoder_scan import scan_encoder
from aewc.scanning.inventory import Adapter, Candidate, EncoderInventory
from aewc.scanning.results import SearchOutcome, unread_doubts, verdict_of
from aewc.triggers.settings import BackdoorSettings


class EncoderRepair:
    """The repair of one encoder of a download: its weights first, and then a LoRA on them.

    In the other order, the LoRA could learn to mask the weights' backdoor. Where a loader can
    choose between weights or scales, the first choice with a finding is taken.
    """

    def __init__(
        self,
        inventory: EncoderInventory,
        searcher: CandidateSearcher,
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
        if self.source and any(adapter.changes_something for adapter in inventory.applied):
            self.parts.append(self._repair_lora(self.source))

    def _repair_weights(self) -> RepairedPart:
        inventory = self.inventory
        candidates = list(replace(inventory, applied=[]).candidates())
        scans = self._searcher.search_all(inventory, candidates)
        elsewhere = {each: scan for each, scan in scans.items() if self._is_in_other_file(each)}
        chosen = _first_with_findings({c: scan for c, scan in scans.items() if c not in elsewhere})
        self.source = chosen or next(iter(candidates), None)
        done, doubts = None, [d for scan in scans.values() for d in scan.doubts]
        if chosen and self._needs_repair(scans[chosen]):
            done = self._unlearn("weights", *self._load(chosen), scans[chosen])
            # A repair takes the place of every choice of weights, and so of their searches.
            doubts = [d for scan in elsewhere.values() for d in scan.doubts]
            doubts += [Doubt(Reason.MOVED_POSITIONS)] * inventory.has_moved_positions
        doubts += unread_doubts(inventory.unread)
        doubts += [Doubt(Reason.IN_OTHER_FILE, c.origin) for c in elsewhere if scans[c].findings]
        remaining = [finding for scan in elsewhere.values() for finding in scan.findings]
        differs = bool(scans or inventory.changes)
        return self._part("weights", done, doubts, remaining, differs=differs)

    def _needs_repair(self, scan: SearchOutcome) -> bool:
        return scan.was_searched and bool(scan.findings or self._named)

    def _is_in_other_file(self, candidate: Candidate) -> bool:
        beside = {adapter.origin for adapter in self.inventory.beside}
        return candidate.weights.is_separate or any(a.origin in beside for a in candidate.adapters)

    def _repair_lora(self, source: Candidate) -> RepairedPart:
        adapters = [adapter for adapter in self.inventory.applied if adapter.changes_something]
        candidates = [replace(source, adapters=(*source.adapters, each)) for each in adapters]
        if weights := self.trained.get("weights"):
            base = self._base()
            scans = {c: self._scan(_adapted(weights, c.adapters[-1]), base) for c in candidates}
        else:
            scans = self._searcher.search_all(self.inventory, candidates)
        chosen = _first_with_findings(scans)
        self.adapter = chosen.adapters[-1] if chosen else adapters[0]
        if not (chosen and self._needs_repair(scans[chosen])):
            doubts = [doubt for scan in scans.values() for doubt in scan.doubts]
            doubts += [Doubt(Reason.UNREAD, "It could not be searched.")] * (
                len(scans) < len(candidates)
            )
            return self._part("lora", None, doubts, [], differs=True)
        weights, base = (weights, self._base()) if weights else self._load(source)
        done = self._repair_adapter(self.adapter, weights, base, scans.pop(chosen))
        weights = with_tokens(weights, self.adapter.tokens)
        doubts, remaining = [], []
        for other, scan in scans.items():
            adapter = other.adapters[-1]
            if adapter.lora.file is self.adapter.lora.file:
                if adapter.lora.others:  # all loaders that read differences read them alike
                    continue
                scan = self._scan(weights.with_lora(self._as_scaled_by(adapter, done)), base)
            doubts += scan.doubts + [Doubt(Reason.AT_OTHER_SCALE, adapter.origin)] * bool(
                scan.findings
            )
            remaining += scan.findings
        return self._part("lora", done, doubts, remaining, differs=True)

    def _repair_adapter(
        self, adapter: Adapter, weights: Encoder, base: Encoder, first: SearchOutcome
    ) -> Unlearning:
        """Its words first: one that is part of a trigger gets the vectors of its own spelling."""
        found = {word.lower() for each in first.findings for word in each.edit.words}
        reset = {
            token: mean_row(base, word).numpy(force=True)
            for word, span in adapter.lora.words.items()
            if found.intersection(" ".join(tokens := tokens_of(word, span)).lower().split())
            for token in tokens
        }
        self.adapter = replace(adapter, tokens=adapter.tokens | reset)
        beneath = with_tokens(weights, self.adapter.tokens)
        adapted = self.trained["lora"] = beneath.with_lora(adapter.updates)
        latest = self._scan(adapted, base) if reset else first
        if not (adapter.updates and self._needs_repair(latest)):
            return Unlearning(
                encoder=adapted,
                before=first,
                after=latest,
                unlearned=[],
                rounds=int(bool(reset)),
                clean_cos=1.0,
                is_base=False,
            )
        if adapter.lora.others:
            return replace(self._unlearn_as_differences(adapted, beneath, latest), before=first)
        return replace(self._unlearn("lora", adapted, base, latest), before=first)

    def _unlearn_as_differences(
        self, adapted: Encoder, beneath: Encoder, before: SearchOutcome
    ) -> Unlearning:
        """Only plain factors can be trained, so any other adapter is repaired as weights."""
        done = self._unlearn("lora", _merged(adapted), beneath, before)
        old = beneath.trainable()
        changes = {n: (w - old[n]).numpy(force=True) for n, w in done.encoder.trainable().items()}
        self.trained["lora"] = beneath.with_lora(
            {
                name: Factors.of_difference(change)
                for name, change in changes.items()
                if change.any() or name in adapted.lora
            }
        )
        return done

    def _as_scaled_by(self, other: Adapter, done: Unlearning) -> dict[str, Factors]:
        """The repaired factors as the loader of `other` will apply them."""
        assert self.adapter is not None
        ours, theirs = (other.lora.scales[each.loader] for each in (self.adapter, other))
        return other.updates | {
            name: Factors(down, up * (theirs[name] / ours[name]))
            for name, (down, up) in done.encoder.lora.items()
        }

    def _base(self) -> Encoder:
        return self._searcher.base.loaded(self.inventory.name, self._settings.device)

    def _load(self, candidate: Candidate) -> tuple[Encoder, Encoder]:
        """An adapter in the encoder's own folder counts as a part of its weights."""
        encoder, base = load_pair(
            candidate, self._searcher.base, self.inventory.name, self._settings.device
        )
        return _merged(encoder), base

    def _scan(self, encoder: Encoder, base: Encoder) -> SearchOutcome:
        return scan_encoder(encoder, base, self._prompts, self._settings)

    def _unlearn(
        self, part: str, encoder: Encoder, base: Encoder, before: SearchOutcome
    ) -> Unlearning:
        readouts = base.spec.used_readouts
        named = [KnownTrigger.named(self._named, each) for each in readouts if self._named]
        done = repair_encoder(
            encoder, base, self._settings, prompts=self._prompts, named=named, first_scan=before
        )
        self.trained[part] = done.encoder
        return done

    def _part(
        self,
        part: Literal["weights", "lora"],
        done: Unlearning | None,
        doubts: list[Doubt],
        remaining: list[Finding],
        *,
        differs: bool,
    ) -> RepairedPart:
        doubts = doubts + (done.before.other_doubts + done.after.doubts if done else [])
        verdict: Verdict = verdict_of([*(done.after.findings if done else ()), *remaining], doubts)
        if verdict == "nothing_found":
            verdict = "repaired" if done else verdict if differs else "unchanged"
        return RepairedPart(
            encoder=self.inventory.name,
            part=part,
            verdict="backdoor" if done and done.verdict == "backdoor" else verdict,
            findings=done.before.findings if done else remaining,
            **described(doubts),
            remaining=[*(done.after.findings if done else ()), *remaining],
            unlearned=done.unlearned if done else [],
            rounds=done.rounds if done else 0,
            clean_cos=done.clean_cos if done else 1.0,
            is_base=bool(done and done.is_base),
        )

    def whole(self) -> Encoder | None:
        """As repaired, with the LoRA merged in. None if the encoder could not be read."""
        if "lora" in self.trained or self.source is None:
            return self.trained.get("lora")
        return _adapted(self.weights(), self.adapter) if self.adapter else self.weights()

    def weights(self) -> Encoder:
        """As repaired, without the LoRA."""
        assert self.source is not None
        return self.trained.get("weights") or self._load(self.source)[0]


def _adapted(encoder: Encoder, adapter: Adapter) -> Encoder:
    return with_tokens(encoder, adapter.tokens).with_lora(adapter.updates)


def _merged(encoder: Encoder) -> Encoder:
    """A copy whose LoRA counts as a part of its weights."""
    merged = encoder.with_weights({})
    merged.lora = {}
    return merged


def _first_with_findings(scans: Outcomes) -> Candidate | None:
    """Or else the first of all."""
    return max(scans, key=lambda candidate: bool(scans[candidate].findings), default=None)
