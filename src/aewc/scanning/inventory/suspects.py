"""From the names that a user gives to the kind of suspect, its base and its inventory."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from aewc.checkpoints import Checkpoint, open_checkpoint
from aewc.checkpoints.folders import CONFIG_FILE, INDEX, TOKENIZER_FILES, Folder, has_config_beside
from aewc.checkpoints.labels import notice_in_config, notice_in_file
from aewc.checkpoints.lora import LORA_NAMES, PEFT_CONFIG, LoraFile
from aewc.checkpoints.lora_keys import is_lora
from aewc.checkpoints.opening import PipelineFolder, SingleFile
from aewc.checkpoints.pickle_files import open_tensors
from aewc.core.errors import InputError
from aewc.scanning.bases import Base, base_of_checkpoint, base_of_lora
from aewc.scanning.inventory.encoder_folders import EncoderFolderReader
from aewc.scanning.inventory.leftovers import add_leftovers
from aewc.scanning.inventory.listing import Listing
from aewc.scanning.inventory.loras import add_lora
from aewc.scanning.inventory.pipeline_folders import add_pipeline
from aewc.scanning.inventory.records import Inventory, Unread, Weights
from aewc.scanning.inventory.single_files import add_single_file


def take_inventory(
    suspect: str | Path,
    base: str | Path | None = None,
    lora: str | Path | None = None,
    *,
    lora_strength: float = 1.0,
    tokenizer: str | Path | None = None,
    open_base: Callable[..., Base] = Base,
) -> Inventory:
    """Compares a model or a LoRA with its base. Raises if none of its encoders can be read.

    `open_base` lets many suspects share their bases.
    """
    source = str(suspect)
    if lora and is_lora_source(source):
        raise InputError(f"{source} is a LoRA itself. Leave out --lora; name its model --base.")
    lora_source = source if is_lora_source(source) else lora and str(lora)
    lora_file = LoraFile(lora_source) if lora_source else None
    if lora_file and lora_source == source:
        checkpoint, guess = None, base_of_lora(lora_file)
    else:
        has_tokenizer = base and not Path(base).is_file() and _is_bare_file(source)
        checkpoint = open_checkpoint(source, tokenizer=base if has_tokenizer else tokenizer)
        guess = None if base else base_of_checkpoint(checkpoint) or (source if lora else None)
    base_source = str(base) if base else guess
    if base_source is None and (checkpoint or (lora_file and lora_file.slots)):
        raise InputError(
            f"Cannot tell which model {source} came from. Name that model with --base."
        )
    origin = (
        open_base(base_source, is_guessed=not base, tokenizer=tokenizer) if base_source else None
    )
    inventory = Inventory(source, origin, lora_strength)

    if checkpoint and base_source == source:
        _add_as_own_base(inventory, checkpoint)
    elif checkpoint:
        _add_checkpoint(inventory, checkpoint)
    if lora_file and lora_source:
        _add_named_lora(inventory, lora_source, lora_file)
    elif lora_strength != 1 and not (
        inventory.unet.beside or any(each.beside for each in inventory.encoders.values())
    ):
        raise InputError("--lora-strength would be ignored: it needs a LoRA.")
    _require_something_read(inventory)
    return inventory


def is_lora_source(source: str) -> bool:
    path = Path(source)
    if path.is_dir():
        is_model = any((path / name).is_file() for name in (CONFIG_FILE, INDEX))
        return not is_model and any((path / name).is_file() for name in (PEFT_CONFIG, *LORA_NAMES))
    return path.is_file() and is_lora(list(open_tensors(path).spans))


def _is_bare_file(source: str) -> bool:
    return Path(source).is_file() and not has_config_beside(Path(source))


def _add_as_own_base(inventory: Inventory, checkpoint: Checkpoint) -> None:
    """Adds a suspect that is its own base. Nothing is compared, and only its label is read."""
    inventory.unread.append(Unread(f"{inventory.source} itself", "", "none"))
    for name in checkpoint.encoders:
        encoder = inventory.encoder(name)
        with encoder.reading():
            encoder.base = stored = inventory.require_base().encoder(name)
            encoder.weights.append(Weights(inventory.source, stored, []))
            config = stored.folder.json(CONFIG_FILE) if stored.folder else None
            notice = notice_in_config(config or {}) | notice_in_file(open_tensors(stored.files[0]))
            inventory.note_label(inventory.source, notice)


def _add_checkpoint(inventory: Inventory, checkpoint: Checkpoint) -> None:
    inventory.require_base().checkpoint  # noqa: B018 (a missing base raises, and is not unread)
    source = checkpoint.source
    if isinstance(checkpoint, SingleFile):
        if _is_bare_file(source) or list(checkpoint.prefixes) != [""]:
            add_single_file(inventory, checkpoint.tensors, Path(source).name)
        else:
            _add_file_of_folder(inventory, Path(source), checkpoint.encoders[0])
        return
    root = Folder(source)
    listing = Listing(root, root.list_files())
    if root.is_offline and not root.is_local:
        reason = "may have files that are not in the cache, and the Hub cannot be reached."
        inventory.unread.append(Unread(source, reason))
    if isinstance(checkpoint, PipelineFolder):
        add_pipeline(inventory, listing, checkpoint)
    else:
        EncoderFolderReader(inventory, listing, checkpoint.encoders[0], None).read()
    add_leftovers(inventory, listing, "beside")


def _add_file_of_folder(inventory: Inventory, path: Path, name: str) -> None:
    """Adds one weights file of a folder, read with the config and tokenizer beside it."""
    wanted = (path.name, CONFIG_FILE, *TOKENIZER_FILES)
    names = [each for each in wanted if path.with_name(each).is_file()]
    EncoderFolderReader(inventory, Listing(Folder(str(path.parent)), names), name, None).read()
    inventory.unread.append(Unread(f"the other files in {path.parent}", "", "none"))
    for encoder in inventory.encoders.values():
        encoder.weights = [
            replace(w, stored=replace(w.stored, folder=None)) for w in encoder.weights
        ]


def _add_named_lora(inventory: Inventory, source: str, file: LoraFile) -> None:
    if not inventory.lora_strength:
        raise InputError("A LoRA of strength 0 changes nothing. Leave out --lora-strength.")
    if file.slots and inventory.base and source == inventory.source:
        for name in inventory.base.checkpoint.encoders:
            inventory.encoder(name)
    if Path(source).is_dir():
        add_leftovers(inventory, Listing(Folder(source), Folder(source).list_files()), "applied")
    else:
        add_lora(inventory, file, file.path.name, "applied")


def _require_something_read(inventory: Inventory) -> None:
    encoders = inventory.encoders.values()
    errors = [error for each in encoders for error in each.errors]
    is_read = any("weights" in each.compared or each.applied for each in encoders)
    if errors and not is_read and all(label.repaired for label in inventory.labels):
        raise errors[0]
