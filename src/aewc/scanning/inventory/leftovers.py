"""The files of a folder that no component claims: each is the base's, is read, or is unread."""

import json
from contextlib import suppress
from pathlib import PurePosixPath

from aewc.checkpoints.folders import MAX_JSON_BYTES, Folder, require_max_size
from aewc.checkpoints.lora import LORA_NAMES, PEFT_CONFIG, LoraFile
from aewc.checkpoints.lora_keys import is_lora
from aewc.core.errors import InputError
from aewc.scanning.inventory import components, inert
from aewc.scanning.inventory.configs import same_sentence_config
from aewc.scanning.inventory.listing import WEIGHTS_FILE, Listing
from aewc.scanning.inventory.loras import Role, add_lora
from aewc.scanning.inventory.records import Impact, Inventory, Unread, listed
from aewc.scanning.inventory.single_files import add_single_file

_MAX_WEIGHTS_FILES = 32
_SENTENCE_FILES = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")


def add_leftovers(inventory: Inventory, listing: Listing, lora_role: Role) -> None:
    base_folder = inventory.base.folder if inventory.base and lora_role == "beside" else None
    for name in listing.left_over():
        if base_folder and _equals_base_file(name, listing.root, base_folder):
            listing.claim("", name)
    weights = [name for name in listing.left_over() if WEIGHTS_FILE.fullmatch(name)]
    weights.sort(key=lambda name: name not in LORA_NAMES)
    for name in weights[:_MAX_WEIGHTS_FILES]:
        listing.claim("", name)
        with inventory.reading(name, _impact(name)):
            _add_weights_file(inventory, listing, name, lora_role)
    for impact in ("text", "other"):
        if names := [name for name in listing.left_over() if _impact(name) == impact]:
            reason = "cannot be read by aewc, and is no copy of a file of the base."
            inventory.unread.append(Unread(listed(names, 8), reason, impact))


def _impact(name: str) -> Impact:
    return components.impact_of(name.partition("/")[0])


def _equals_base_file(name: str, root: Folder, base_folder: Folder) -> bool:
    if root.has_same_file(name, base_folder):
        return True
    if name not in _SENTENCE_FILES and not name.endswith("_Pooling/config.json"):
        return False
    with suppress(InputError, ValueError, RecursionError):
        paths = root.require(name), base_folder.require(name)
        require_max_size(paths[0], MAX_JSON_BYTES)
        return same_sentence_config(*(json.loads(path.read_bytes()) for path in paths))
    return False


def _add_weights_file(inventory: Inventory, listing: Listing, name: str, lora_role: Role) -> None:
    path = PurePosixPath(name)
    is_training_state = inert.TRAINING_PICKLES.fullmatch(path.name)
    try:
        file = listing.root.tensors(name, download=False)
    except InputError:
        if is_training_state:
            return
        raise
    if is_lora(list(file.spans)):
        listing.root.find(config := str(path.with_name(PEFT_CONFIG)))
        lora = LoraFile(listing.root.tensors(name))
        if 0 in lora.slots or not lora.slots:
            listing.claim("", config)
        add_lora(inventory, lora, name, lora_role)
    elif inventory.base and not is_training_state:
        add_single_file(inventory, file, name, is_separate=True)
    elif not is_training_state:
        raise InputError("It is no LoRA.")
