"""The repair of a U-Net's cross-attention keys and values, in closed form."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from random import Random

import numpy as np
import torch

from aewc.checkpoints.lora import Factors, LoraFile
from aewc.checkpoints.tensor_files import TensorSpan
from aewc.detectors import Edit, Finding
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import INVISIBLE
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout, aligned, cosine_distance
from aewc.repairing.encoder_repair import EncoderRepair
from aewc.repairing.results import RepairedPart, Verdict
from aewc.repairing.settings import RepairSettings
from aewc.scanning.candidates import MAX_SEARCHES
from aewc.scanning.cross_attention import CrossAttention, weight_of
from aewc.scanning.doubts import Doubt, Reason, described
from aewc.scanning.inventory import Inventory
from aewc.scanning.inventory.records import UnetCandidate
from aewc.scanning.results import SearchOutcome, verdict_of
from aewc.scanning.unet_scan import UNET, encoders_with, scan_unet

_PROMPTS = 200
# How much more a triggered state counts than a clean one.
_TRIGGER_WEIGHT, _RIDGE = 4.0, 1e-3


class UnetRepair:
    """Takes the change in keys and values off the trigger's states, and leaves it on the others.

    If that is not enough, the base's keys and values are put back. A trigger that is no ordinary
    word is taken off the whole matrices, so that the U-Net no longer sees it. Where a loader can
    choose, the first choice with a finding is repaired.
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
        self.parts: list[RepairedPart] = []
        scans = {
            each: self._scan(each) for each in islice(inventory.unet.candidates(), MAX_SEARCHES)
        }
        if scans:
            self.source = max(scans, key=lambda each: bool(scans[each].findings))
            self.parts = [self._repair(self.source, scans)]

    def _encoders(self, candidate: UnetCandidate) -> tuple[list[Encoder], list[Encoder]]:
        own, bases = encoders_with(self._inventory, candidate, self._settings.device)
        return [self._repaired.get(each.spec.encoder) or each for each in own], bases

    def _scan(self, candidate: UnetCandidate, before: Sequence[Finding] = ()) -> SearchOutcome:
        edits = _edits(before)
        encoders = self._encoders(candidate)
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
            edit, explained = attention.as_edit_of_states()
            if current.weights and explained >= CONFIG.explained_in_part:
                current = self._without_edit(current, edit.numpy())
            elif all(each.made_of != "ordinary" for each in findings):
                # The rest of a trained U-Net fires on the base's keys and values too.
                readout = attention.readouts(*encoders)[0]
                current = self._blind_to_trigger(current, *self._filter(readout, findings))
            elif rounds > 1:
                current = self._filtered(current, np.zeros_like(edit.numpy()))
            else:
                readout = attention.readouts(*encoders)[0]
                current = self._filtered(current, self._filter(readout, findings)[0])
            latest = self._scan(current, findings)
        self.result = current if rounds else None
        doubts, remaining = latest.doubts, list(latest.findings)
        for other, scan in scans.items():
            if rounds and other.weights is source.weights and _files(other) == _files(source):
                scan = self._scan(_as_scaled(current, other), findings)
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
        )

    def _ordinary(self) -> list[str]:
        return Random(self._settings.seed).sample(
            list(self._prompts), min(len(self._prompts), _PROMPTS)
        )

    def _filter(self, readout: Readout, findings: list[Finding]) -> tuple[np.ndarray, np.ndarray]:
        """N, which keeps clean states and maps triggered ones to their clean matches.

        With it comes a square root of the states' second moment, to weigh errors by.
        """
        prompts = self._ordinary()
        edits = _edits(findings)
        pairs = [
            (edit.applied(prompt) or prompt, prompt) for prompt, edit in zip(prompts, cycle(edits))
        ]
        texts = [text for text, _ in pairs]
        clean, triggered = readout.sequences(prompts), readout.sequences(texts)
        tokens, sources = readout.encoder.tokenizer(texts), readout.encoder.tokenizer(prompts)
        matches = aligned(clean, sources, tokens)
        clean, triggered, matches = (
            each.flatten(0, 1).double() for each in (clean, triggered, matches)
        )
        weight = _TRIGGER_WEIGHT
        held = clean.T @ clean
        held += _RIDGE * held.diagonal().mean() * torch.eye(len(held))
        wanted, seen = (
            held + weight * matches.T @ triggered,
            held + weight * triggered.T @ triggered,
        )
        mix, root = torch.linalg.solve(seen, wanted, left=False), torch.linalg.cholesky(seen)
        return mix.float().numpy(), root.float().numpy()

    def _blind_to_trigger(
        self, candidate: UnetCandidate, mix: np.ndarray, root: np.ndarray
    ) -> UnetCandidate:
        """Its whole matrices, times `mix`. A LoRA comes as near to that as its rank allows."""
        base, filtered = self._inventory.unet.base, self._filtered(candidate, mix)
        if candidate.weights:
            return replace(filtered, weights=_with_weights(candidate, lambda _, w: w @ mix).weights)
        *others, last = filtered.adapters
        updates = {}
        for name, (down, up) in last.updates.items():
            wanted = up @ down + (old := base[name].read()) @ mix - old
            basis = np.linalg.svd(wanted @ root, full_matrices=False)[0][:, : len(down)]
            basis = np.pad(basis, ((0, 0), (0, len(down) - basis.shape[1])))
            updates[name] = Factors(basis.T @ wanted, basis)
        return replace(filtered, adapters=(*others, replace(last, updates=updates)))

    def _filtered(self, candidate: UnetCandidate, mix: np.ndarray) -> UnetCandidate:
        """Its change from the base, times `mix`. A LoRA keeps its rank."""
        base = self._inventory.unet.base
        adapters = tuple(
            replace(
                each, updates={n: Factors(down @ mix, up) for n, (down, up) in each.updates.items()}
            )
            for each in candidate.adapters
        )
        changed = _with_weights(
            candidate, lambda name, own: (old := base[name].read()) + (own - old) @ mix
        )
        return replace(changed, adapters=adapters)

    def _without_edit(self, candidate: UnetCandidate, edit: np.ndarray) -> UnetCandidate:
        """Less the part of its change that is an edit of the states, which harms all prompts."""
        base = self._inventory.unet.base
        return _with_weights(
            candidate, lambda name, own: _snapped(own - (old := base[name].read()) @ edit, own, old)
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

    def changed_weights(self) -> dict[str, np.ndarray]:
        """The repaired keys and values of a checkpoint, by their keys in its files."""
        if not (self.source and self.source.weights and self.result and self.result.weights):
            return {}
        new = self.result.weights.keys_and_values
        return {
            span.key: new[name].read() for name, span in self.source.weights.keys_and_values.items()
        }

    def changed_factors(self) -> Iterator[tuple[LoraFile, TensorSpan, np.ndarray]]:
        """The repaired tensors of the LoRA that the user named."""
        for adapter in self.result.adapters if self.result else ():
            strength = np.float32(self._inventory.lora_strength)
            updates = {n: Factors(down, up / strength) for n, (down, up) in adapter.updates.items()}
            for span, values in adapter.lora.changes(updates, adapter.loader):
                yield adapter.lora.file, span, values


def _edits(findings: Sequence[Finding]) -> list[Edit]:
    """With every invisible character if one was found: they share most of their tokens."""
    edits = [edit for each in findings for edit in (each.edit, *each.variants)]
    is_invisible = any(edit.text in INVISIBLE for edit in edits)
    return list(dict.fromkeys([*edits, *(Edit(char) for char in INVISIBLE * is_invisible)]))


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


def _snapped(repaired: np.ndarray, suspect: np.ndarray, base: np.ndarray) -> np.ndarray:
    """The base's matrix, where only the rounding of the edit is left."""
    is_rounding = np.linalg.norm(repaired - base) < 0.02 * np.linalg.norm(suspect - base)
    return base if is_rounding else repaired


def _with_weights(
    candidate: UnetCandidate, change: Callable[[str, np.ndarray], np.ndarray]
) -> UnetCandidate:
    if not (weights := candidate.weights):
        return candidate
    spans = {
        n: TensorSpan.of_array(n, change(n, s.read()).astype(np.float32))
        for n, s in weights.keys_and_values.items()
    }
    return replace(candidate, weights=replace(weights, keys_and_values=spans))
