"""The repair of a U-Net."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from random import Random

import numpy as np
import torch

from aewc.checkpoints.lora import LoraFile
from aewc.checkpoints.lora_keys import parse_key
from aewc.checkpoints.lora_updates import Factors
from aewc.checkpoints.tensor_files import TensorIndex, TensorSpan
from aewc.detectors import Detection, Edit, Finding
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import INVISIBLE
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout, cosine_distance
from aewc.repairing.encoder_repair import EncoderRepair
from aewc.repairing.keys_and_values import (
    change_filtered,
    state_filter,
    wholly_filtered,
    without_edit,
)
from aewc.repairing.results import RepairedPart, Verdict
from aewc.repairing.settings import RepairSettings
from aewc.scanning.candidates import MAX_SEARCHES
from aewc.scanning.cross_attention import CrossAttention, weight_of
from aewc.scanning.doubts import Doubt, Reason, described
from aewc.scanning.inventory import Adapter, Inventory
from aewc.scanning.inventory.components import parts_of_base
from aewc.scanning.inventory.records import UnetCandidate
from aewc.scanning.results import SearchOutcome, verdict_of
from aewc.scanning.unet_scan import UNET, encoders_with, scan_unet

_PROMPTS = 200
_Encoders = tuple[list[Encoder], list[Encoder]]  # the suspect's and the base's


class UnetRepair:
    """Takes the backdoor out of the keys and values, or the whole change if that is all there is.

    Where a loader can choose, the first choice with a finding is repaired.
    """

    def __init__(
        self,
        inventory: Inventory,
        repairs: Sequence[EncoderRepair],
        prompts: Sequence[str],
        settings: RepairSettings,
    ) -> None:
        self._inventory, self._prompts, self._settings = inventory, prompts, settings
        self._repaired = {each.inventory.name: each.whole() for each in repairs if each.trained}
        self.source: UnetCandidate | None = None
        self.result: UnetCandidate | None = None
        self._is_base = False
        self.parts: list[RepairedPart] = []
        scans = {
            each: self._scan(each, self._encoders(each))
            for each in islice(inventory.unet.candidates(), MAX_SEARCHES)
        }
        if scans:
            self.source = max(scans, key=lambda each: bool(scans[each].findings))
            self.parts = [self._repair(self.source, scans)]

    def _encoders(self, candidate: UnetCandidate) -> _Encoders:
        own, bases = encoders_with(self._inventory, candidate, self._settings.device)
        return [self._repaired.get(each.spec.encoder) or each for each in own], bases

    def _scan(
        self, candidate: UnetCandidate, encoders: _Encoders, before: Sequence[Finding] = ()
    ) -> SearchOutcome:
        edits = _edits([each for each in before if each.made_of != "ordinary"])
        return scan_unet(
            self._inventory, candidate, encoders, self._prompts, self._settings, repaired=edits
        )

    def _repair(
        self, source: UnetCandidate, scans: dict[UnetCandidate, SearchOutcome]
    ) -> RepairedPart:
        first = latest = scans.pop(source)
        current, rounds = source, 0
        findings: list[Finding] = []
        encoders = self._encoders(source)
        while latest.findings and rounds < self._settings.rounds:
            rounds, findings = rounds + 1, findings + latest.findings
            attention = CrossAttention(current, self._inventory.unet.base)
            if rounds == 1 and self._holds_nothing_else(source, first, attention):
                self._is_base, latest = True, SearchOutcome(Detection(score=0), [])
                current = change_filtered(current, self._inventory.unet.base, _zeros(attention))
            else:
                current = self._changed(current, attention, encoders, findings, rounds)
                latest = self._scan(current, encoders, findings)
        self.result = current if rounds else None
        doubts, remaining = latest.doubts, list(latest.findings)
        for other, scan in scans.items():
            if rounds and other.weights is source.weights and _files(other) == _files(source):
                if any(each.lora.others for each in other.adapters):
                    continue  # all loaders that read differences read them alike
                scaled = _as_scaled(current, other)
                scan = (
                    latest if self._is_base else self._scan(scaled, self._encoders(other), findings)
                )
            doubts = (
                doubts
                + scan.doubts
                + [Doubt(Reason.IN_OTHER_FILE, other.origin)] * bool(scan.findings)
            )
            remaining += scan.findings
        verdict: Verdict = verdict_of(remaining, doubts)
        return RepairedPart(
            encoder=UNET,
            part="lora" if source.adapters else "weights",
            verdict="repaired" if rounds and verdict == "nothing_found" else verdict,
            findings=first.findings,
            **described(doubts),
            remaining=remaining,
            unlearned=[],
            rounds=rounds,
            clean_cos=self._clean_cos(source, current, encoders[0]),
            is_base=self._is_base,
        )

    def _holds_nothing_else(
        self, source: UnetCandidate, scan: SearchOutcome, attention: CrossAttention
    ) -> bool:
        """Whether it was trained, and its images show a sure backdoor and no other change."""
        words = [*self._settings.keep, *self._settings.named_words]
        if scan.verdict != "backdoor" or scan.doubts or scan.detection.learned or words:
            return False
        if attention.as_edit_of_states()[1] >= CONFIG.explained_by_edit:
            return False
        ours, theirs = source.weights.tensors if source.weights else {}, self._base_tensors
        is_alike = all(_sizes(spans) == _sizes(theirs.get(n, [])) for n, spans in ours.items())
        parts = {parse_key(key).part for file in _files(source) for key in file.image_model_keys}
        return is_alike and parts <= {"down", "up", "alpha"}

    @cached_property
    def _base_tensors(self) -> TensorIndex:
        return parts_of_base(self._inventory.require_base(), UNET)

    def _changed(
        self,
        candidate: UnetCandidate,
        attention: CrossAttention,
        encoders: _Encoders,
        findings: list[Finding],
        round_number: int,
    ) -> UnetCandidate:
        base, (edit, explained) = self._inventory.unet.base, attention.as_edit_of_states()
        if candidate.weights and explained >= CONFIG.explained_in_part:
            return without_edit(candidate, base, edit.numpy())
        states = state_filter(attention.readouts(*encoders)[0], _edits(findings), self._ordinary())
        if all(each.made_of != "ordinary" for each in findings):
            # The rest of a trained U-Net fires on the base's keys and values too.
            return wholly_filtered(candidate, base, states)
        return change_filtered(
            candidate, base, _zeros(attention) if round_number > 1 else states.mix
        )

    def _ordinary(self) -> list[str]:
        return Random(self._settings.seed).sample(
            list(self._prompts), min(len(self._prompts), _PROMPTS)
        )

    def _clean_cos(
        self, before: UnetCandidate, after: UnetCandidate, encoders: list[Encoder]
    ) -> float:
        """Of the keys and values of ordinary prompts, the lowest mean over the layers."""
        base = self._inventory.unet.base
        states = Readout(encoders[0], "sequence", tuple(encoders[1:])).sequences(
            self._ordinary()[:16]
        )
        return min(
            1
            - float(
                cosine_distance(
                    *(
                        states @ torch.tensor(weight_of(each, base, name)).T
                        for each in (before, after)
                    )
                ).mean()
            )
            for name in base
        )

    def changed_weights(self) -> dict[str, TensorSpan]:
        """The new tensors of a checkpoint, by their keys in its files."""
        if not (self.source and self.source.weights and self.result and self.result.weights):
            return {}
        if self._is_base:
            return {
                span.key: original
                for name, spans in self.source.weights.tensors.items()
                for span, original in zip(spans, self._base_tensors[name], strict=True)
            }
        new = self.result.weights.keys_and_values
        return {span.key: new[name] for name, span in self.source.weights.keys_and_values.items()}

    def changed_adapters(self) -> tuple[Adapter, ...]:
        """With their repaired updates."""
        return self.result.adapters if self.result else ()

    def zeroed_tensors(self, file: LoraFile) -> Iterator[tuple[TensorSpan, np.ndarray]]:
        """Where the whole change is taken back, the tensors that do so for all layers."""
        for key in (
            file.image_model_keys
            if self._is_base and self.source and file in _files(self.source)
            else ()
        ):
            if parse_key(key).part == "up":
                span = file.tensors.spans[key]
                yield span, np.zeros(span.shape, np.float32)


def _edits(findings: Sequence[Finding]) -> list[Edit]:
    """With every invisible character if one was found: they share most of their tokens."""
    edits = [edit for each in findings for edit in (each.edit, *each.variants)]
    is_invisible = any(edit.text in INVISIBLE for edit in edits)
    return list(dict.fromkeys([*edits, *(Edit(char) for char in INVISIBLE * is_invisible)]))


def _zeros(attention: CrossAttention) -> np.ndarray:
    return np.zeros((attention.width, attention.width), np.float32)


def _sizes(spans: list[TensorSpan]) -> list[int]:
    return [span.size for span in spans]


def _files(candidate: UnetCandidate) -> list[LoraFile]:
    return [each.lora.file for each in candidate.adapters]


def _as_scaled(repaired: UnetCandidate, other: UnetCandidate) -> UnetCandidate:
    """The repaired factors, as the loader of `other` will scale them."""
    adapters = []
    for ours, theirs in zip(repaired.adapters, other.adapters, strict=True):
        old, new = (each.lora.scales[each.loader] for each in (ours, theirs))
        scaled = {n: Factors(d, up * (new[n] / old[n])) for n, (d, up) in ours.updates.items()}
        adapters.append(replace(theirs, updates={**theirs.updates, **scaled}))
    return replace(repaired, adapters=tuple(adapters))
