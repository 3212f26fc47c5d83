"""The `scan` verb: take an inventory, search each encoder that differs, and give a verdict."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from aewc.checkpoints.folders import file_sha256
from aewc.corpus.gathering import gather_prompts
from aewc.detectors import Detection
from aewc.scanning.bases import Base
from aewc.scanning.candidates import CandidateSearcher, Outcomes
from aewc.scanning.doubts import Doubt, described
from aewc.scanning.inventory import EncoderInventory, Inventory, take_inventory
from aewc.scanning.inventory.records import listed
from aewc.scanning.results import (
    EncoderScan,
    Scan,
    SearchOutcome,
    doubts_beyond_encoders,
    gravest,
    not_examined,
    unread_doubts,
    verdict_of,
)
from aewc.scanning.settings import ScanSettings

_SEARCHED = (
    "single tokens, look-alike letters, phrases and sentence forms, "
    "at the start, middle and end of prompts"
)


def scan(
    suspect: str | Path,
    base: str | Path | None = None,
    lora: str | Path | None = None,
    **settings: Any,
) -> Scan:
    """Search an encoder, a checkpoint or a LoRA for backdoors. `settings` are `ScanSettings`."""
    chosen = ScanSettings.from_mapping(settings)
    chosen.require_page(None)
    return scan_with(suspect, base, lora, chosen, gather_prompts(chosen.prompts, chosen.column))


def scan_with(
    suspect: str | Path,
    base: str | Path | None,
    lora: str | Path | None,
    chosen: ScanSettings,
    prompts: Sequence[str],
    open_base: Callable[..., Base] = Base,
) -> Scan:
    """As `scan`, with what many suspects can share."""
    inventory = take_inventory(
        suspect,
        base,
        lora,
        lora_strength=chosen.lora_strength,
        tokenizer=chosen.tokenizer,
        open_base=open_base,
    )
    chosen = chosen.with_trigger_words(inventory.trigger_words)
    searcher = CandidateSearcher(inventory, prompts, chosen)
    searches = {name: searcher.search_all(each) for name, each in inventory.encoders.items()}
    searcher.require_some_result()
    encoders = [_encoder_result(each, searches[name]) for name, each in inventory.encoders.items()]
    if of_unet := searcher.search_unet(
        [c for each in encoders for c in (*each.findings, *each.learned)]
    ):
        changes = [f"the cross-attention's keys and values in {each.origin}" for each in of_unet]
        outcomes = {each.origin: outcome for each, outcome in of_unet.items()}
        encoders.append(_result("unet", outcomes, [], changes, ["keys and values"]))
    return _conclude(inventory, encoders)


def sha256_of(source: str) -> str | None:
    """None unless it is a file that can be read."""
    if not (os.path.isfile(source) and os.access(source, os.R_OK)):  # noqa: PTH113 (never raises)
        return None
    return file_sha256(Path(source))


def _conclude(inventory: Inventory, encoders: list[EncoderScan]) -> Scan:
    verdicts = [each.verdict for each in encoders]
    doubts = doubts_beyond_encoders(inventory, was_searched=gravest(verdicts) != "unchanged")
    if doubts:
        verdicts.append("inconclusive")
    if any(not label.repaired for label in inventory.labels):
        verdicts.append("backdoor")
    return Scan(
        path=inventory.source,
        sha256=sha256_of(inventory.source),
        verdict=gravest(verdicts),
        score=max((each.score for each in encoders), default=0.0),
        findings=[finding for each in encoders for finding in each.findings],
        learned=[change for each in encoders for change in each.learned],
        trigger_words=list(dict.fromkeys(inventory.trigger_words)),
        labels=inventory.labels,
        base=inventory.base.source if inventory.base and encoders else None,
        encoders=encoders,
        equal=[title for title, is_equal in inventory.is_equal.items() if is_equal],
        **described(doubts),
        not_examined=not_examined(inventory),
    )


def _encoder_result(encoder: EncoderInventory, searches: Outcomes) -> EncoderScan:
    outcomes = {each.origin: outcome for each, outcome in searches.items()}
    compared: list[str] = [
        part for part in ("weights", "config", "tokenizer", "LoRA") if part in encoder.compared
    ]
    return _result(
        encoder.name, outcomes, unread_doubts(encoder.unread), _changes(encoder), compared
    )


def _result(
    name: str,
    outcomes: dict[str, SearchOutcome],
    unread: list[Doubt],
    changes: list[str],
    compared: list[str],
) -> EncoderScan:
    done = {origin: each for origin, each in outcomes.items() if each.was_searched}
    # Of one text's changes in several candidates, the gravest stays.
    ranked = sorted(
        (c for each in done.values() for c in each.changes),
        key=lambda c: (c.severity != "learned", c.severity == "backdoor", c.score),
    )
    found = Detection(score=0).with_changes(
        {(c.edit.text, c.edit.letter): c for c in ranked}.values()
    )
    doubts = [doubt for each in outcomes.values() for doubt in each.doubts] + unread
    verdict = verdict_of(found.findings, doubts)
    return EncoderScan(
        name=name,
        verdict="unchanged" if verdict == "nothing_found" and not changes else verdict,
        score=found.score,
        findings=found.findings,
        learned=found.learned,
        compared=compared,
        changes=changes,
        searched=_SEARCHED
        if done and all(each.detection.finished for each in done.values())
        else None,
        searched_in=list(done),
        found_in=[origin for origin, each in done.items() if each.findings],
        **described(doubts),
    )


def _changes(encoder: EncoderInventory) -> list[str]:
    total = len(encoder.base.index) if encoder.base else 0
    is_plain = len(encoder.weights) == 1 and not encoder.inner and not encoder.beside
    changes = [
        f"{len(each.changed)} of {total} tensors" + f" in {each.origin}" * (not is_plain)
        for each in encoder.weights
        if each.changed
    ]
    changes += [
        f"{len(each.updates)} of {total} tensors by {'the LoRA' if is_plain else each.origin}"
        for each in (*encoder.inner, *encoder.beside, *encoder.applied)
        if each.updates
    ]
    changes += [
        f"the words {listed(list(each.lora.words))} are added"
        for each in (*encoder.inner, *encoder.beside, *encoder.applied)
        if each.tokens
    ]
    return list(dict.fromkeys([*changes, *encoder.changes]))
