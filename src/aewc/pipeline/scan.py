"""The `scan` verb: compare each text encoder with its base, and search for triggers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from aewc.pipeline.prompts import gather_prompts
from aewc.pipeline.suspects import Suspect, open_suspects
from aewc.pipeline.suspects.differences import VOCABULARY, Differences, differences
from aewc.settings.scan import SUSPICIOUS_SCORE, ScanSettings

if TYPE_CHECKING:
    from aewc.detectors import Detection, Finding

Verdict = Literal["backdoor", "inconclusive", "nothing_found", "unchanged"]

_GRAVEST_FIRST: tuple[Verdict, ...] = ("backdoor", "inconclusive", "nothing_found", "unchanged")
# Past these the suspect is unlikely to be a fine-tune of this base.
_MOST_WEIGHT_CHANGE = 0.5
_MOST_DRIFT = 0.5
# Less for a base that was only guessed: two MiniLMs of one ancestor differ by 0.29.
_MOST_CHANGE_FROM_GUESS = 0.15
_NOT_EXAMINED = "the U-Net or other image model, the VAE, and any code that comes with the files"
_SEARCHED = (
    "single tokens, look-alike letters, phrases and sentence forms, "
    "at the start, middle and end of prompts, on the pooled and sequence readouts"
)


@dataclass(frozen=True, kw_only=True)
class EncoderScan:
    name: str
    verdict: Verdict
    score: float = 0.0
    findings: list["Finding"] = field(default_factory=list)
    compared: list[str]  # of weights, config, tokenizer and LoRA
    changes: list[str] = field(default_factory=list)
    searched: str | None = None
    doubts: list[str] = field(default_factory=list)  # why finding nothing would mean little


@dataclass(frozen=True, kw_only=True)
class Scan:
    verdict: Verdict
    score: float
    findings: list["Finding"]
    base: str | None  # None for a LoRA with no text-encoder part, which needs none
    encoders: list[EncoderScan]
    not_examined: str


def scan(
    suspect: str | Path,
    base: str | Path | None = None,
    lora: str | Path | None = None,
    **settings: Any,
) -> Scan:
    """Search an encoder, a checkpoint or a LoRA for backdoors. `settings` are `ScanSettings`."""
    chosen = ScanSettings.from_mapping(settings)
    prompts = gather_prompts(chosen.prompts, chosen.column)
    suspects = open_suspects(
        suspect, base, lora, lora_strength=chosen.lora_strength, tokenizer=chosen.tokenizer
    )
    scans = [scan_encoder(one, prompts, chosen) for one in suspects]
    verdicts = {one.verdict for one in scans} | {"unchanged"}
    trusted = [f"{one.base.source} itself, " for one in suspects if one.stored is one.base]
    return Scan(
        verdict=next(verdict for verdict in _GRAVEST_FIRST if verdict in verdicts),
        score=max((one.score for one in scans), default=0.0),
        findings=[finding for one in scans for finding in one.findings],
        base=suspects[0].base.source if suspects else None,
        encoders=scans,
        not_examined="".join(trusted[:1]) + _NOT_EXAMINED,
    )


def scan_encoder(suspect: Suspect, prompts: Sequence[str], settings: ScanSettings) -> EncoderScan:
    found = differences(suspect.stored, suspect.base)
    about: dict[str, Any] = {
        "name": suspect.name,
        "compared": _compared(suspect),
        "changes": _described(suspect, found),
    }
    if not found and not suspect.updates:
        return EncoderScan(verdict="unchanged", **about)
    if found.typical_change > _MOST_WEIGHT_CHANGE:
        return EncoderScan(verdict="inconclusive", doubts=[_doubtful_base(found)], **about)
    return _search(suspect, found, prompts, settings, about)


def _search(
    suspect: Suspect,
    found: Differences,
    prompts: Sequence[str],
    settings: ScanSettings,
    about: dict[str, Any],
) -> EncoderScan:
    from aewc.detectors import detect

    encoder, base = suspect.load(settings.device)
    # Tensors that were only rounded would pass for changed, and blur the shortlist.
    changed = {*found.weights, *suspect.updates}
    encoder = encoder.with_weights(
        {name: weight for name, weight in base.trainable().items() if name not in changed}
    )
    detection = detect(encoder, base, prompts, settings=settings)
    doubts = search_doubts(detection)
    if suspect.base_is_guessed and found.typical_change > _MOST_CHANGE_FROM_GUESS:
        doubts.append(_doubtful_base(found))
    if unguided := [*found.config, *(part for part in found.tokenizer if part != VOCABULARY)]:
        doubts.append(
            f"The search cannot tell what the change to {', '.join(unguided)} does. "
            "Use the base's config and tokenizer with these weights, and scan again."
        )
    if (drift := detect(encoder, base, prompts, detector="drift").score) > _MOST_DRIFT:
        doubts.append(
            f"Ordinary prompts have a mean cosine of only {1 - drift:.2f} with the base's. "
            "Check that --base is the model that it came from."
        )
    return EncoderScan(
        verdict="backdoor" if detection.findings else "inconclusive" if doubts else "nothing_found",
        score=detection.score,
        findings=[replace(finding, encoder=suspect.name) for finding in detection.findings],
        searched=_SEARCHED if detection.finished else None,
        doubts=doubts,
        **about,
    )


def search_doubts(detection: "Detection") -> list[str]:
    doubts = []
    if not detection.finished:
        doubts.append("The search did not finish. Raise --time-limit or --effort.")
    if not detection.findings and detection.score >= SUSPICIOUS_SCORE:
        doubts.append(
            "Some text erases much of a prompt, as a weak backdoor or a strongly learned word "
            "would. Scan again with a higher --effort."
        )
    return doubts


def _doubtful_base(found: Differences) -> str:
    return (
        f"Its weights differ from the base's by {found.typical_change:.0%}, too much for a "
        "fine-tune. Name the model that it came from with --base."
    )


def _compared(suspect: Suspect) -> list[str]:
    stored, base = suspect.stored, suspect.base
    parts = {
        "weights": stored is not base,
        "config": stored is not base and stored.folder is not None,
        "tokenizer": stored.tokenizer != base.tokenizer,
        "LoRA": suspect.lora is not None,
    }
    return [part for part, was_compared in parts.items() if was_compared]


def _described(suspect: Suspect, found: Differences) -> list[str]:
    total = len(suspect.stored.places)
    return [
        *[f"{len(found.weights)} of {total} tensors"] * bool(found.weights),
        *[f"{len(suspect.updates)} of {total} tensors by the LoRA"] * bool(suspect.updates),
        *(f"the config's {name}" for name in found.config),
        *(f"the tokenizer's {part}" for part in found.tokenizer),
    ]
