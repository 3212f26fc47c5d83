"""The `scan` verb: take an inventory, search each encoder that differs, and give a verdict."""

from pathlib import Path
from typing import Any

from aewc.corpus.gathering import gather_prompts
from aewc.scanning.candidates import CandidateSearcher, Outcomes
from aewc.scanning.doubts import described
from aewc.scanning.inventory import EncoderInventory, Inventory, take_inventory
from aewc.scanning.results import (
    EncoderScan,
    Scan,
    Verdict,
    doubts_beyond_encoders,
    gravest,
    not_examined,
    unread_doubts,
)
from aewc.scanning.settings import ScanSettings

_SEARCHED = (
    "single tokens, look-alike letters, phrases and sentence forms, "
    "at the start, middle and end of prompts, on the pooled and sequence readouts"
)


def scan(
    suspect: str | Path,
    base: str | Path | None = None,
    lora: str | Path | None = None,
    **settings: Any,
) -> Scan:
    """Search an encoder, a checkpoint or a LoRA for backdoors. `settings` are `ScanSettings`."""
    chosen = ScanSettings.from_mapping(settings)
    prompts = gather_prompts(chosen.prompts, chosen.column)
    inventory = take_inventory(
        suspect, base, lora, lora_strength=chosen.lora_strength, tokenizer=chosen.tokenizer
    )
    searcher = CandidateSearcher(inventory, prompts, chosen)
    searches = {name: searcher.search_all(each) for name, each in inventory.encoders.items()}
    searcher.require_some_result()
    return conclude(inventory, searches)


def conclude(inventory: Inventory, searches: dict[str, Outcomes]) -> Scan:
    encoders = [_encoder_result(each, searches[name]) for name, each in inventory.encoders.items()]
    verdicts = [each.verdict for each in encoders]
    doubts = doubts_beyond_encoders(inventory, was_searched=gravest(verdicts) != "unchanged")
    if doubts:
        verdicts.append("inconclusive")
    if any(not label.repaired for label in inventory.labels):
        verdicts.append("backdoor")
    return Scan(
        verdict=gravest(verdicts),
        score=max((each.score for each in encoders), default=0.0),
        findings=[finding for each in encoders for finding in each.findings],
        labels=inventory.labels,
        base=inventory.base.source if inventory.base and encoders else None,
        encoders=encoders,
        equal=[title for title, is_equal in inventory.is_equal.items() if is_equal],
        **described(doubts),
        not_examined=not_examined(inventory),
    )


def _encoder_result(encoder: EncoderInventory, searches: Outcomes) -> EncoderScan:
    done = [
        (each.origin, found.detection) for each, found in searches.items() if found.was_searched
    ]
    findings = [finding for _, detection in done for finding in detection.findings]
    findings = list({each.edit: each for each in sorted(findings, key=lambda f: f.score)}.values())
    doubts = [d for each in searches.values() for d in each.doubts] + unread_doubts(encoder.unread)
    changes = _changes(encoder)
    clean: Verdict = "nothing_found" if changes else "unchanged"
    return EncoderScan(
        name=encoder.name,
        verdict="backdoor" if findings else "inconclusive" if doubts else clean,
        score=max((detection.score for _, detection in done), default=0.0),
        findings=sorted(findings, key=lambda finding: -finding.score),
        compared=[
            part for part in ("weights", "config", "tokenizer", "LoRA") if part in encoder.compared
        ],
        changes=changes,
        searched=_SEARCHED if done and all(each.finished for _, each in done) else None,
        searched_in=[origin for origin, _ in done],
        found_in=[origin for origin, detection in done if detection.findings],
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
    return list(dict.fromkeys([*changes, *encoder.changes]))
