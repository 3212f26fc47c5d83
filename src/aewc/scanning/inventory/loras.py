"""A LoRA file's part of an inventory: an adapter for each way to scale it, and all else in it."""

from typing import Literal

from aewc.checkpoints.image_names import reads_text
from aewc.checkpoints.labels import notice_in_file
from aewc.checkpoints.lora import LoraFile
from aewc.checkpoints.lora_keys import encoder_of_slot, parse_key
from aewc.scanning.inventory.records import Adapter, Impact, Inventory, Unread, Weights

# The field of `EncoderInventory` that its adapters go to.
Role = Literal["inner", "beside", "applied"]


def add_lora(
    inventory: Inventory, lora: LoraFile, origin: str, role: Role, only: str | None = None
) -> None:
    """Adds its adapters to each encoder, or to `only`, the one in whose folder it lies."""
    inventory.note_label(origin, notice_in_file(lora.tensors))
    if keys := lora.image_model_keys:
        on_text = any(map(reads_text, keys))
        where = " in layers that read the text" * on_text
        item, reason = f"the image model's part of {origin}", f"makes changes{where}"
        impact: Impact = "text" if on_text else "other"
        inventory.unread.append(Unread(item, f"{reason}, and is not searched.", impact))
    for name in [only] if only else _encoders_of(inventory, lora):
        with inventory.encoder(name).reading():
            _add_adapters(inventory, name, lora, origin, role)


def _encoders_of(inventory: Inventory, lora: LoraFile) -> list[str]:
    """The encoders that it may change, so that no other is downloaded."""
    if not lora.slots:
        return []
    base = inventory.require_base().checkpoint
    spec = base.spec(base.encoders[-1])
    meant = {encoder_of_slot(slot, spec) for slot in lora.slots - {0}}
    if 0 in lora.slots:  # such keys name no encoder, so they go to those of their width
        spans = lora.tensors.spans.items()
        widths = {s.shape[-1] for key, s in spans if parse_key(key)[::2] == (0, "down") and s.shape}
        meant |= {name for name in base.encoders if base.width(name) in widths}
    # Keys that fit no encoder are reported with the first.
    return [name for name in base.encoders if name in meant] or base.encoders[:1]


def _add_adapters(inventory: Inventory, name: str, lora: LoraFile, origin: str, role: Role) -> None:
    base, encoder = inventory.require_base(), inventory.encoder(name)
    if not encoder.weights and not encoder.errors:  # the suspect has no weights of its own
        encoder.base = base.encoder(name)
        encoder.weights.append(Weights(base.source, encoder.base, []))
    if not encoder.weights:
        return
    part = lora.for_encoder(encoder.weights[0].stored)
    encoder.compared.add("LoRA")
    encoder.unread += [Unread("", problem) for problem in part.problems]
    strength = 1.0 if role == "inner" else inventory.lora_strength
    for loader in part.scales:
        how = f" as {loader} would scale it" * (len(part.scales) > 1)
        updates = part.updates(strength, loader)
        # Where a loader applies none of the user's LoRA, the weights alone are a candidate.
        if updates or (role == "applied" and len(part.scales) > 1):
            getattr(encoder, role).append(Adapter(origin + how, part, loader, updates))
