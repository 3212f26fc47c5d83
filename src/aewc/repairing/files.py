"""Writing a repaired model in the form that it was given, with a note of what was done."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.folders import CONFIG_FILE, VARIANTS
from aewc.checkpoints.labels import notice_in_config, notice_in_file, with_repair
from aewc.checkpoints.lora_updates import Factors
from aewc.checkpoints.pickle_files import open_tensors
from aewc.checkpoints.pipelines import ENCODER_NAMES
from aewc.checkpoints.tensor_files import STATE_DICT, SafetensorsFile, TensorSpan
from aewc.checkpoints.writing import output_name, write_checkpoint
from aewc.encoders import save_encoder
from aewc.encoders.saving import replacement
from aewc.repairing.encoder_repair import EncoderRepair
from aewc.repairing.unet_repair import UnetRepair
from aewc.scanning.inventory import Inventory
from aewc.scanning.inventory.listing import WEIGHTS_FILE
from aewc.store.drafts import atomic_write
from aewc.store.runs import ENCODER
from aewc.version import __version__

_ENCODER_FOLDERS = [name.replace("text_encoder", ENCODER) for name in ENCODER_NAMES]
ENTRIES = (*_ENCODER_FOLDERS, "checkpoint", "checkpoint.safetensors", "lora")


def write_repaired(
    folder: Path, inventory: Inventory, repairs: list[EncoderRepair], unet: UnetRepair
) -> tuple[list[str], list[str]]:
    """Returns the names of what it wrote, and the suspect's files that the copy lacks."""
    done = {
        "version": __version__,
        "parts": [
            {name: asdict(part)[name] for name in ("encoder", "part", "verdict", "unlearned")}
            for part in (*(part for one in repairs for part in one.parts), *unet.parts)
        ],
    }
    names = []
    for name, one in zip(_ENCODER_FOLDERS, repairs, strict=False):
        if not one.trained and name != ENCODER:
            continue
        encoder = one.whole()
        if encoder is None and inventory.base and not one.inventory.errors:
            encoder = inventory.base.loaded(one.inventory.name, "cpu")
        if encoder is not None:
            save_encoder(encoder, folder / name, with_repair(_earlier_notice(one), done))
            names.append(name)
    of_unet = unet.changed_weights()
    copy, left_out = _write_checkpoint(folder, repairs, done, also_untrained=bool(of_unet))
    if copy and of_unet:
        left_out += _patch_unet(folder / copy[0], unet, of_unet, done)
    return [
        *names,
        *copy,
        *_write_lora(folder, repairs, unet, inventory.lora_strength, done),
    ], left_out


def _patch_unet(
    copy: Path, unet: UnetRepair, weights: dict[str, TensorSpan], done: dict[str, Any]
) -> list[str]:
    """Puts the U-Net's new tensors into the copy. Returns the variants that it drops."""
    assert unet.source and unet.source.weights
    weights = {key.removeprefix(STATE_DICT): span for key, span in weights.items()}
    own = {span.path.name for each in unet.source.weights.tensors.values() for span in each}
    files = (
        [copy]
        if copy.is_file()
        else [path for path in (copy / "unet").iterdir() if WEIGHTS_FILE.fullmatch(path.name)]
    )
    stale = [path for path in files if path != copy and path.name not in own]
    for path in stale:
        path.unlink()
    for path in (path for path in files if path not in stale):
        file = SafetensorsFile(path)
        changes = (
            (span, new.read().reshape(span.shape))
            for key, span in file.spans.items()
            if (new := weights.get(key.removeprefix(STATE_DICT)))
        )
        notice = notice_in_file(file) if path == copy else with_repair(notice_in_file(file), done)
        with atomic_write(path) as draft:
            file.copy_to(draft, changes, {"aewc": json.dumps(notice)})
    return [f"unet/{path.name}" for path in stale]


def _earlier_notice(repairs: EncoderRepair, *, with_lora: bool = True) -> dict[str, Any]:
    """That of every file that the encoder was made from."""
    adapters = [
        *(repairs.source.adapters if repairs.source else ()),
        *[repairs.adapter] * with_lora,
    ]
    notices = [notice_in_file(each.lora.file.tensors) for each in adapters if each]
    if repairs.source:
        stored = repairs.source.weights.stored
        notices.append(notice_in_config((stored.folder and stored.folder.json(CONFIG_FILE)) or {}))
        notices += [notice_in_file(open_tensors(path)) for path in stored.files if path.is_file()]
    return {key: value for notice in notices for key, value in notice.items()}


def _write_checkpoint(
    folder: Path, repairs: list[EncoderRepair], done: dict[str, Any], *, also_untrained: bool
) -> tuple[list[str], list[str]]:
    replacements = [
        replacement(
            one.weights(),
            stored,
            with_repair(_earlier_notice(one, with_lora=False), done),
        )
        for one in repairs
        if "weights" in one.trained or (also_untrained and one.source)
        for stored in _places_to_replace(one)
    ]
    if not replacements or not all(_can_be_copied(each.stored) for each in replacements):
        return [], []
    name = output_name(replacements[0].stored)
    return [name], write_checkpoint(folder / name, replacements)


def _places_to_replace(repairs: EncoderRepair) -> list[StoredEncoder]:
    """A single file can hold an encoder several times. A folder's variants are found later."""
    assert repairs.source is not None
    stored = repairs.source.weights.stored
    every = (*repairs.inventory.weights, *repairs.inventory.copies)
    return (
        [stored] if stored.folder else [w.stored for w in every if w.stored.shapes == stored.shapes]
    )


def _can_be_copied(stored: StoredEncoder) -> bool:
    folder = stored.folder
    has_files = folder is None or (folder.is_local and any(map(folder.weight_files, VARIANTS)))
    return has_files and not stored.is_quantised


def _write_lora(
    folder: Path,
    repairs: list[EncoderRepair],
    unet: UnetRepair,
    strength: float,
    done: dict[str, Any],
) -> list[str]:
    adapters = [
        replace(one.adapter, updates=dict(one.trained["lora"].lora))
        for one in repairs
        if one.adapter and "lora" in one.trained
    ]
    adapters += unet.changed_adapters()
    names = []
    for file in dict.fromkeys(each.lora.file for each in adapters):
        changes: list[tuple[TensorSpan, np.ndarray]] = []
        replaced = []
        for each in (each for each in adapters if each.lora.file is file):
            updates = {n: Factors(down, up / strength) for n, (down, up) in each.updates.items()}
            changes += each.lora.word_changes(each.tokens)
            if each.lora.others:
                replaced.append((each.lora, updates))
            else:
                changes += each.lora.changes(updates, each.loader)
        (folder / "lora").mkdir(exist_ok=True)
        names.append(f"lora/{file.path.stem}.safetensors")
        notice = with_repair(notice_in_file(file.tensors), done)
        file.rewrite(folder / names[-1], [*changes, *unet.zeroed_tensors(file)], notice, replaced)
    return names
