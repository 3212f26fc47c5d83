"""From the names that a user gives to each text encoder and its base."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from aewc.checkpoints import Checkpoint, StoredEncoder, open_checkpoint
from aewc.checkpoints.folders import TOKENIZER_FILES
from aewc.checkpoints.lora import Factors, LoraFile
from aewc.checkpoints.naming import PROJECTION
from aewc.errors import InputError
from aewc.pipeline.suspects.bases import base_of_checkpoint, base_of_lora, has_text_part, is_lora
from aewc.pipeline.suspects.differences import is_token_table

if TYPE_CHECKING:
    from aewc.encoders import Encoder


@dataclass(frozen=True)
class Suspect:
    """One text encoder. It is read as its base is, whatever its own config claims."""

    stored: StoredEncoder
    base: StoredEncoder
    lora: LoraFile | None
    updates: Mapping[str, Factors]  # the LoRA's, for this encoder
    base_is_guessed: bool = False

    @property
    def name(self) -> str:
        return self.base.name

    def load(self, device: str = "auto") -> tuple["Encoder", "Encoder"]:
        """The suspect, with the LoRA merged in, and the base."""
        from aewc.encoders import load_stored

        base = load_stored(self.base, device=device)
        own = base if self.stored is self.base else load_stored(self.stored, device=device)
        return own.with_lora(self.updates), base


def open_suspects(
    suspect: str | Path,
    base: str | Path | None = None,
    lora: str | Path | None = None,
    *,
    lora_strength: float = 1.0,
    tokenizer: str | Path | None = None,
) -> list[Suspect]:
    """Empty for a LoRA that has no text-encoder part. `suspect` may itself be a LoRA."""
    source, base_source = str(suspect), str(base) if base else None
    lora_file: LoraFile | None
    if is_lora(source):
        if lora:
            raise InputError(f"{source} is a LoRA itself. Leave out --lora; name its model --base.")
        lora_file = LoraFile(source)
        if not has_text_part(lora_file.path):
            return []
        source = base_source = base_source or base_of_lora(lora_file.path) or _no_base(source)
    else:
        lora_file = LoraFile(lora) if lora else None

    can_lend = base_source and not Path(base_source).is_file() and _is_bare_file(source)
    checkpoint = open_checkpoint(source, tokenizer=base_source if can_lend else tokenizer)
    base_source = base_source or base_of_checkpoint(checkpoint) or (source if lora else None)
    base_source = base_source or _no_base(source)
    origin = checkpoint if base_source == source else _open_base(base_source, base, tokenizer)
    suspects = []
    for name in checkpoint.encoders:
        stored = checkpoint.encoder(name)
        stored, stored_base = (stored, stored) if origin is checkpoint else _paired(stored, origin)
        updates = lora_file.updates(stored, lora_strength) if lora_file else {}
        suspects.append(Suspect(stored, stored_base, lora_file, updates, not base))
    return suspects


def _no_base(source: str) -> str:
    raise InputError(f"Cannot tell which model {source} came from. Name that model with --base.")


def _is_bare_file(source: str) -> bool:
    path = Path(source)
    is_in_folder = path.name.startswith("model.") and path.with_name("config.json").is_file()
    return path.is_file() and not is_in_folder


def _open_base(source: str, given: object, tokenizer: str | Path | None) -> Checkpoint:
    try:
        return open_checkpoint(source, tokenizer=tokenizer)
    except InputError as error:
        if given:
            raise
        raise InputError(
            f"The base seems to be {source}, and the Hub did not give it. "
            "Check the connection and `hf auth login`, or name a copy with --base."
        ) from error


def _paired(stored: StoredEncoder, origin: Checkpoint) -> tuple[StoredEncoder, StoredEncoder]:
    """With the base's encoder of the same name, or else with the first of the same shape."""
    for name in sorted(origin.encoders, key=lambda name: name != stored.name):
        base = origin.encoder(name)
        if _outline(base) == _outline(stored):
            break
    else:
        raise InputError(
            f"{origin.source} has no encoder of the architecture of {stored.name} in "
            f"{stored.source}. Name the model that it came from with --base."
        )
    if stored.shapes.get(PROJECTION) != base.shapes.get(PROJECTION):
        if PROJECTION in stored.places and PROJECTION in base.places:
            raise InputError(f"{origin.source} has another {PROJECTION}. Name the right --base.")
        stored, base = _unprojected(stored), _unprojected(base)
    own, other = stored.tokenizer, base.tokenizer
    if stored.folder is None and _is_bare_file(stored.source):
        own = other or own
    elif not (own and any(map(own.find, TOKENIZER_FILES))):
        own = other
    if base.folder is None and _is_bare_file(base.source) and other is None:
        base = replace(base, tokenizer=own)
    return replace(stored, reading=base.reading, tokenizer=own), base


def _outline(stored: StoredEncoder) -> object:
    """The shapes, less what a fine-tune may change: the vocabulary's size, and unread parts."""
    shapes = {
        name: shape[1:] if is_token_table(name) else shape
        for name, shape in stored.shapes.items()
        if name != PROJECTION and not name.startswith("pooler.")
    }
    return stored.config["model_type"], shapes


def _unprojected(stored: StoredEncoder) -> StoredEncoder:
    places = {name: spans for name, spans in stored.places.items() if name != PROJECTION}
    return replace(stored, places=places, reading=replace(stored.reading, projected=False))
