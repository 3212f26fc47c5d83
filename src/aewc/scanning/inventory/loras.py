"""A LoRA file's part of an inventory: an adapter for each way to scale it, and all else in it."""

from typing import Literal

from aewc.checkpoints.image_names import reads_text
from aewc.checkpoints.inversions import tokens_of
from aewc.checkpoints.labels import listed_trigger_words, notice_in_file
from aewc.checkpoints.lora import LoraFile
from aewc.checkpoints.lora_keys import encoder_of_slot, parse_key
from aewc.checkpoints.pipelines import TRANSFORMER_FAMILIES
from aewc.scanning.inventory.components import keys_and_values, parts_of_base
from aewc.scanning.inventory.records import Adapter, Inventory, Unread, Weights

# The field of `EncoderInventory` that its adapters go to.
Role = Literal["inner", "beside", "applied"]


def add_lora(
    inventory: Inventory, lora: LoraFile, origin: str, role: Role, only: str | None = None
) -> None:
    """Adds its adapters to each encoder, or to `only`, the one in whose folder it lies."""
    inventory.note_label(origin, notice_in_file(lora.tensors))
    inventory.trigger_words += listed_trigger_words(lora.tensors.metadata)
    if keys := lora.image_model_keys:
        with inventory.reading(f"the image model's part of {origin}"):
            _add_to_unet(inventory, lora, origin, role, on_text=any(map(reads_text, keys)))
    for name in [only] if only else _encoders_of(inventory, lora):
        with inventory.encoder(name).reading():
            _add_adapters(inventory, name, lora, origin, role)


def _add_to_unet(
    inventory: Inventory, lora: LoraFile, origin: str, role: Role, *, on_text: bool
) -> None:
    base, unet = inventory.base, inventory.unet
    if on_text and base and base.checkpoint.family not in (None, *TRANSFORMER_FAMILIES):
        unet.base = unet.base or keys_and_values(parts_of_base(base, "unet", ".fp16"))
    if not (on_text and unet.base):
        reason = f"makes changes{' in layers that read the text' * on_text}, and is not searched."
        inventory.unread.append(
            Unread(f"the image model's part of {origin}", reason, "text" if on_text else "other")
        )
        return
    part = lora.for_unet(unet.base)
    inventory.unread += [Unread("", problem) for problem in part.problems]
    if not all(map(reads_text, lora.image_model_keys)):
        inventory.unread.append(
            Unread(f"the U-Net's other layers in {origin}", "are not searched.", "other")
        )
    for loader in part.scales:
        how = f" as {loader} would scale it" * (len(part.scales) > 1)
        if updates := part.updates(inventory.lora_strength, loader):
            (unet.applied if role == "applied" else unet.beside).append(
                Adapter(origin + how, part, loader, updates)
            )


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
    if part.others and len(encoder.weights) > 1:  # DoRA and IA3 depend on the weights beneath
        reason = f"is applied only as it acts on {encoder.weights[0].origin}."
        encoder.unread.append(Unread(origin, reason))
    strength = 1.0 if role == "inner" else inventory.lora_strength
    tokens = part.token_rows()
    inventory.trigger_words += (" ".join(tokens_of(*each)) for each in part.words.items())
    for loader in part.scales:
        how = f" as {loader} would scale it" * (len(part.scales) > 1)
        updates = part.updates(strength, loader)
        # Where a loader applies none of the user's LoRA, the weights alone are a candidate.
        if updates or tokens or (role == "applied" and len(part.scales) > 1):
            getattr(encoder, role).append(Adapter(origin + how, part, loader, updates, tokens))
