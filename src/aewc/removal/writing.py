"""A repaired model in the form that it was given, with a note of what was done."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from aewc.checkpoints import StoredEncoder, open_checkpoint
from aewc.checkpoints.lora import Factors, LoraFile
from aewc.checkpoints.tensor_files import TensorFile
from aewc.encoders import Encoder, write_back


class Replacement(NamedTuple):
    stored: StoredEncoder
    encoder: Encoder
    notice: Mapping[str, Any]


def earlier_notice(stored: StoredEncoder) -> dict[str, Any]:
    config = stored.folder and stored.folder.json("config.json")
    in_config = config.get("aewc") if config else None
    return (in_config if isinstance(in_config, dict) else {}) | notice_in(stored.files[0])


def notice_in(file: Path) -> dict[str, Any]:
    """One that aewc cannot read is kept as text."""
    text = TensorFile(file).metadata.get("aewc", "{}")
    with suppress(ValueError, RecursionError):
        if isinstance(notice := json.loads(text), dict):
            return notice
    return {"earlier_notice": text}


def with_repair(notice: Mapping[str, Any], repair: Mapping[str, Any]) -> dict[str, Any]:
    """A planted model still says that it was planted."""
    earlier = notice.get("repairs")
    return {**notice, "repairs": [*(earlier if isinstance(earlier, list) else []), repair]}


def write_checkpoint_copy(path: Path, replacements: Sequence[Replacement]) -> None:
    """Each encoder goes into the copy that holds those before it."""
    for stored, encoder, notice in replacements:
        with TemporaryDirectory(dir=path.parent) as scratch:
            if path.exists():
                so_far = open_checkpoint(path.rename(Path(scratch) / path.name)).encoder(
                    stored.name
                )
                stored = replace(
                    so_far, places={name: so_far.places[name] for name in stored.places}
                )
            write_back(encoder, stored, path, notice)


def write_lora_copy(
    path: Path, lora: LoraFile, strength: float, replacements: Sequence[Replacement]
) -> None:
    path.parent.mkdir()
    for stored, encoder, notice in replacements:
        updates = {name: Factors(down, up / strength) for name, (down, up) in encoder.lora.items()}
        with TemporaryDirectory(dir=path.parent) as scratch:
            lora.rewrite(Path(scratch) / path.name, stored, updates, notice)
            for file in Path(scratch).iterdir():
                file.replace(path.parent / file.name)
        lora = LoraFile(path)
