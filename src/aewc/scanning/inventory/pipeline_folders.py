"""The inventory of a diffusers pipeline: its index, and each component's folder."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from aewc.checkpoints import Checkpoint, image_names
from aewc.checkpoints.folders import CONFIG_FILE, INDEX, Folder
from aewc.checkpoints.opening import PipelineFolder, joined_spans
from aewc.checkpoints.pipelines import family_of_class
from aewc.scanning.inventory import components, inert
from aewc.scanning.inventory.configs import diffusers_config_changes
from aewc.scanning.inventory.encoder_folders import EncoderFolderReader
from aewc.scanning.inventory.listing import Listing
from aewc.scanning.inventory.records import Impact, Inventory, Unread, listed

_CONFIGS = (CONFIG_FILE, "scheduler_config.json", "preprocessor_config.json")
# A family's classes for text, image and mask inputs all encode a prompt alike.
_USUAL_CLASS = re.compile(r"(StableDiffusion(?:XL|3)?|Flux)(?:Img2Img|Inpaint)?Pipeline")
_DEFAULTS = {"force_zeros_for_empty_prompt": True}
# These only blank or mark a finished image.
_OUTPUT_FILTERS = ("safety_checker", "feature_extractor")


def add_pipeline(inventory: Inventory, listing: Listing, pipeline: PipelineFolder) -> None:
    listing.claim("", INDEX)
    for name in pipeline.encoders:
        EncoderFolderReader(inventory, listing, name, pipeline).read()
    inventory.unread += _index_differences(pipeline.index, inventory.require_base().checkpoint)
    for name in dict.fromkeys([*components.IMAGE_MODELS, "vae", *_components_in(pipeline.index)]):
        if listing.has_folder(name) and not name.startswith(("text_encoder", "tokenizer")):
            with inventory.reading(components.title_of(name), components.impact_of(name)):
                _compare_component(inventory, listing, name, pipeline.class_of(name))


def _compare_component(
    inventory: Inventory, listing: Listing, name: str, class_name: str | None
) -> None:
    base = inventory.require_base()
    base_folder = base.folder / name if base.folder else None
    config_names, files = listing.claim(name, *_CONFIGS), listing.claim_weights(name)
    for config in config_names:
        _compare_config(inventory, listing.root / name, base_folder, config, class_name)
    for file in files:
        impact = components.compare_component(
            inventory,
            name,
            str(file),
            image_names.from_folder(joined_spans(file.open(download=False))),
            components.parts_of_base(base, name, file.variant),
            partial(file.is_copy_of_file_in, base_folder),
        )
        if impact == components.impact_of(name):
            return  # no other variant can have a wider reach


def _compare_config(
    inventory: Inventory,
    folder: Folder,
    base_folder: Folder | None,
    name: str,
    class_name: str | None,
) -> None:
    component, path = folder.subfolder, f"{folder.subfolder}/{name}"
    new, old = folder.json(name), base_folder.json(name) if base_folder else None
    if new == old:
        return
    if component in _OUTPUT_FILTERS:
        inventory.unread.append(Unread(path, "", "none"))
    elif new is None or old is None:
        reason = "has nothing in the base to be compared with."
        inventory.unread.append(Unread(path, reason, "other"))
    elif changed := diffusers_config_changes(new, old, class_name):
        impact: Impact = "other" if changed == ["sample_size"] else components.impact_of(component)
        reason = f"differs from the base's in {listed(changed)}."
        inventory.unread.append(Unread(path, reason, impact))


def _components_in(index: dict[str, Any]) -> list[str]:
    return [name for name, entry in index.items() if isinstance(entry, list) and any(entry)]


def _index_differences(index: dict[str, Any], base: Checkpoint) -> Iterator[Unread]:
    old = base.index if isinstance(base, PipelineFolder) else _implied_index(base, index)
    for name in sorted({*index, *old} - inert.INDEX_KEYS):
        ours, theirs = (_normalized(name, each.get(name)) for each in (index, old))
        if ours != theirs and (impact := _entry_reach(name, ours)):
            new_text, old_text = (str(each.get(name))[:80] for each in (index, old))
            reason = f"has {name[:60]} = {new_text}, where the base has {old_text}."
            yield Unread(INDEX, reason, impact)


def _normalized(name: str, value: Any) -> Any:
    if name == "_class_name" and (usual := _USUAL_CLASS.fullmatch(str(value))):
        return usual[1]
    return _DEFAULTS.get(name) if value in (None, [None, None]) else value


def _entry_reach(name: str, value: Any) -> Impact | None:
    """The reach of a changed index entry. None if it is examined elsewhere, or does nothing."""
    library = value[0] if isinstance(value, list) and len(value) == 2 else None
    if re.fullmatch(r"tokenizer(_\d)?", name) and library == "transformers":
        return None  # loaded with this class, and compared so
    if name in _OUTPUT_FILTERS and library in (None, "transformers", "stable_diffusion"):
        return None
    if value is None and name in (*components.IMAGE_MODELS, "vae", "scheduler", "image_encoder"):
        return None
    return components.impact_of(name) if library in ("diffusers", "transformers") else "text"


def _implied_index(base: Checkpoint, index: dict[str, Any]) -> dict[str, Any]:
    """The index of a pipeline that would read a base without one as the base is read."""
    usual = _USUAL_CLASS.fullmatch(str(index.get("_class_name")))
    family = "sd15" if base.family == "sd21" else base.family  # they share their classes
    fits = usual and family_of_class(usual[0]) == family
    implied: dict[str, Any] = {"_class_name": index.get("_class_name") if fits else base.family}
    for name in _components_in(index):
        if name in base.encoders:
            is_t5 = base.encoder(name).config["model_type"] == "t5"
            clip = "CLIPTextModel" + "WithProjection" * base.spec(name).projected
            implied[name] = ["transformers", "T5EncoderModel" if is_t5 else clip]
        elif index[name][0] == "diffusers":  # its files are compared, or reported
            implied[name] = index[name]
    return implied
