"""The scan of a U-Net's keys and values, on top of the suspect's text encoders."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product, zip_longest
from random import Random

import torch
from torch import Tensor

from aewc.core.errors import InputError, first_line
from aewc.detectors import Edit, Finding
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import INVISIBLE
from aewc.detectors.protocol import SearchSettings
from aewc.detectors.registry import anonymous
from aewc.detectors.search.findings import excused
from aewc.detectors.search.prompts import split_probe_prompts
from aewc.detectors.search.search import search_readouts
from aewc.detectors.search.state_search import swapped_phrase
from aewc.detectors.search.token_text import TokenText
from aewc.detectors.search.trials import ReadoutPair
from aewc.encoders import Encoder
from aewc.encoders.readouts import Readout
from aewc.scanning.candidates import load_pair
from aewc.scanning.cross_attention import CrossAttention
from aewc.scanning.denoising import Denoiser, strongest_in_images
from aewc.scanning.doubts import Doubt, Reason
from aewc.scanning.inventory import Candidate, Inventory, Weights
from aewc.scanning.inventory.records import UnetCandidate
from aewc.scanning.results import SearchOutcome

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
        stored = base.encoder(name)
        own = inventory.encoders[name].candidates() if name in inventory.encoders else ()
        untouched = Candidate(Weights(base.source, stored, []), ())
        pairs.append(load_pair(max(own, key=agreement, default=untouched), stored, device))
    return [own for own, _ in pairs], [original for _, original in pairs]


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
    suspect, base = attention.readouts(*([anonymous(each) for each in side] for side in encoders))
    explained = attention.as_edit_of_states()[1]
    changes: list[Finding] = []
    doubts = []
    if explained >= CONFIG.explained_in_part:
        short = split_probe_prompts(prompts, base.encoder, settings.seed).short
        pair = ReadoutPair(suspect, base, short[: CONFIG.short_pool], math.inf)
        changes = [excused(each, settings.expect) for each in [swapped_phrase(pair)] if each]
    detection = search_readouts([(suspect, base)], prompts, settings, [*known, *changes])
    # Such an edit disturbs many other texts, which would be listed as its like.
    if not changes:
        changes = [*detection.findings, *detection.learned]
    edits = []
    if explained < CONFIG.explained_by_edit:
        # Training moves the keys and values of unseen characters by chance, so images must decide.
        edits = [each.edit for each in changes if each.made_of == "hidden"]
        changes = [each for each in changes if each.made_of != "hidden"]
        edits = [*repaired, *edits, *_standing_out(suspect, base, changes)]
    if edits and all(each.severity == "learned" for each in (*known, *changes)):
        try:
            source, strength = inventory.require_base().source, inventory.lora_strength
            bar = CONFIG.bar_after_repair if repaired else 1
            trained = Denoiser(source, suspect).become(candidate, inventory.unet.base, strength)
            found = strongest_in_images(
                edits, trained, Denoiser(source, base), prompts, settings.seed, bar
            )
            changes += [excused(found, settings.expect)] if found else []
        except InputError as error:
            doubts.append(Doubt(Reason.UNCONFIRMED, first_line(error)))
    return SearchOutcome(
        detection.with_changes(replace(each, encoder=UNET) for each in changes), doubts
    )


def _standing_out(suspect: Readout, base: Readout, changes: Sequence[Finding]) -> list[Edit]:
    """Unusual texts whose keys and values have changed more than most words', in turns by kind."""
    assert suspect.projection is not None and base.projection is not None
    change, keys_and_values = suspect.projection - base.projection, base.projection

    def ratios(texts: Sequence[str]) -> Tensor:
        states = suspect.sequences(texts)
        ratio = (states @ change.T).norm(dim=-1) / (states @ keys_and_values.T).norm(dim=-1)
        lengths = suspect.encoder.tokenizer(texts).lengths
        return torch.stack(
            [ratio[n, min(1, end - 2) : end - 1].max() for n, end in enumerate(lengths)]
        )

    words = TokenText(base.encoder).whole_words[: CONFIG.state_choices] or ["a"]
    usual = ratios(words).quantile(CONFIG.standing_out)
    rare = [each.edit.text for each in changes if each.made_of == "rare"]
    letters = Random(0).sample(
        list(map("".join, product("bcfhjkmqrstvwxz", repeat=3))), CONFIG.state_choices
    )
    ranked = []
    for texts in filter(None, (list(INVISIBLE), rare, letters)):
        values, order = ratios(texts).sort(descending=True)
        ranked.append([texts[n] for n in order[values >= usual]])
    return [Edit(text) for turn in zip_longest(*ranked) for text in turn if text]
