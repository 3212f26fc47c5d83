"""The scan of a U-Net's keys and values, on top of the suspect's text encoders."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import zip_longest

from aewc.core.errors import InputError, first_line
from aewc.detectors import Edit, Finding
from aewc.detectors.config import CONFIG
from aewc.detectors.protocol import SearchSettings
from aewc.detectors.registry import anonymous
from aewc.detectors.search.findings import excused, is_understood
from aewc.detectors.search.prompts import split_probe_prompts
from aewc.detectors.search.reading import Reader
from aewc.detectors.search.search import search_readouts
from aewc.detectors.search.state_search import swapped_phrase
from aewc.detectors.search.trials import PairMaker
from aewc.encoders import Encoder
from aewc.scanning.candidates import load_pair
from aewc.scanning.cross_attention import CrossAttention
from aewc.scanning.denoising import Denoiser, with_unet
from aewc.scanning.doubts import Doubt, Reason
from aewc.scanning.image_trials import ImageTrials
from aewc.scanning.inventory import Candidate, EncoderInventory, Inventory, Weights
from aewc.scanning.inventory.records import UnetCandidate
from aewc.scanning.results import SearchOutcome
from aewc.scanning.unusual_text import UnusualText

UNET = "unet"


def encoders_with(
    inventory: Inventory, candidate: UnetCandidate, device: str
) -> tuple[list[Encoder], list[Encoder]]:
    """The suspect's encoders as the loader of this U-Net would have them, and the base's."""
    base, pairs = inventory.require_base(), []
    files = {(each.lora.file, each.loader) for each in candidate.adapters}

    def agreement(other: Candidate) -> tuple[int, int]:
        own = {(each.lora.file, each.loader) for each in other.adapters}
        return len({f for f, _ in own} & {f for f, _ in files}), len(own & files)

    for name in base.checkpoint.encoders:
        encoder = inventory.encoders.get(name) or EncoderInventory(name)
        original = Weights(base.source, base.encoder(name), [])
        chosen = max(encoder.candidates(), key=agreement, default=Candidate(original, ()))
        if not (chosen.weights.changed or encoder.changes or encoder.tokenizer_differs):
            chosen = replace(chosen, weights=original)  # then it is loaded and run only once
        pairs.append(load_pair(chosen, base, name, device))
    return [ours for ours, _ in pairs], [theirs for _, theirs in pairs]


def scan_unet(
    inventory: Inventory,
    candidate: UnetCandidate,
    encoders: tuple[list[Encoder], list[Encoder]],
    prompts: Sequence[str],
    settings: SearchSettings,
    known: Sequence[Finding] = (),
    repaired: Sequence[Edit] = (),
) -> SearchOutcome:
    """`known` are the changes that the encoders make by themselves.

    `repaired` are triggers that were trained against, of which far less must remain.
    """
    attention = CrossAttention(candidate, inventory.unet.base)
    copy_of = cache(anonymous)  # an encoder that did not change is run once for both sides
    suspect, base = attention.readouts(*([copy_of(each) for each in side] for side in encoders))
    explained = attention.as_edit_of_states()[1]
    probes = split_probe_prompts(prompts, base.encoder, settings.seed)
    pair = PairMaker(base.encoder, settings.precision).pair(suspect, base, probes.short)
    is_edited = explained >= CONFIG.explained_by_edit
    changes: list[Finding] = []
    if explained >= CONFIG.explained_in_part and (
        swap := swapped_phrase(pair, is_surely_edited=is_edited)
    ):
        changes = [excused(swap, settings.expect)]
    detection = search_readouts([(suspect, base)], prompts, settings, [*known, *changes])
    # Such an edit disturbs many other texts, which would be listed as its like.
    changes = changes or [*detection.findings, *detection.learned]
    doubts = []
    if is_edited or any(each.severity != "learned" for each in known):
        changes = [each for each in changes if is_understood(each, settings)]
    else:
        try:
            pipeline = inventory.require_base().denoising_pipeline(str(base.encoder.device))
            trained = with_unet(pipeline, candidate, inventory.unet.base, inventory.lora_strength)
            denoisers = Denoiser(trained, suspect), Denoiser(pipeline, base)
            trials = ImageTrials(*denoisers, Reader(pair, probes), probes.short)
            unusual = UnusualText(pair.exact, probes.short)
            changes = _seen_in_images(changes, trials, unusual, settings, repaired)
        except InputError as error:
            doubts.append(Doubt(Reason.UNCONFIRMED, first_line(error)))
            changes = [c for c in changes if c.made_of != "hidden" and is_understood(c, settings)]
    return SearchOutcome(
        detection.with_changes(replace(each, encoder=UNET) for each in changes), doubts
    )


def _seen_in_images(
    changes: list[Finding],
    trials: ImageTrials,
    unusual: UnusualText,
    settings: SearchSettings,
    repaired: Sequence[Edit],
) -> list[Finding]:
    """Training moves the keys and values of much text by chance, so images must decide."""
    hidden, rare = ([c.edit for c in changes if c.made_of == each] for each in ("hidden", "rare"))
    changes = [each for each in changes if each.made_of != "hidden"]
    findings = [each for each in changes if each.severity != "learned"]
    strings = unusual.rare_words()
    named = [Edit(text) for text in settings.named_words]
    turns = (
        edit
        for turn in zip_longest(unusual.invisible(), strings, hidden, rare, named)
        for edit in turn
        if edit
    )
    edits = list(dict.fromkeys([*repaired, *turns]))
    if not findings and (
        found := trials.strongest(edits, CONFIG.bar_after_repair if repaired else 1)
    ):
        findings = [excused(found, settings.expect)]

    read = {c.edit: c for c in changes if c.severity == "learned" and is_understood(c, settings)}
    words = [edit for edit in rare if len(edit.words) == 1][:1] or strings[:1]
    tried = [edit for edit in dict.fromkeys([*named, *read, *words]) if edit.text]
    accused = trials.effects([each.edit for each in findings], CONFIG.reading_prompts)
    seen = {
        edit: effect
        for edit, effect in trials.effects(tried, CONFIG.reading_prompts).items()
        if edit not in accused and effect.shift >= CONFIG.min_learned_shift
        if edit in named or not any(map(effect.is_like, accused.values()))
    }
    if (style := trials.style()).shift >= CONFIG.min_learned_shift:
        seen[Edit("")] = style
    return findings + [read.get(edit) or trials.finding(edit, each) for edit, each in seen.items()]
