"""The inventory of a diffusers pipeline: its index, and each component's folder."""

from functools import partial

from aewc.checkpoints import image_names
from aewc.checkpoints.folders import CONFIG_FILE, INDEX, Folder
from aewc.checkpoints.opening import PipelineFolder, joined_spans
from aewc.scanning.inventory import components
from aewc.scanning.inventory.configs import diffusers_config_changes
from aewc.scanning.inventory.encoder_folders import EncoderFolderReader
from aewc.scanning.inventory.listing import Listing
from aewc.scanning.inventory.pipeline_index import OUTPUT_FILTERS, components_in, index_differences
from aewc.scanning.inventory.records import Inventory, Reach, Unread, listed

_CONFIGS = (CONFIG_FILE, "scheduler_config.json", "preprocessor_config.json")


def add_pipeline(inventory: Inventory, listing: Listing, pipeline: PipelineFolder) -> None:
    assert inventory.base is not None
    listing.claim("", INDEX)
    for name in pipeline.encoders:
        EncoderFolderReader(inventory, listing, name, pipeline).read()
    inventory.unread += index_differences(pipeline.index, inventory.base.checkpoint)
    for name in dict.fromkeys([*components.IMAGE_MODELS, "vae", *components_in(pipeline.index)]):
        if listing.has_folder(name) and not name.startswith(("text_encoder", "tokenizer")):
            with inventory.reading(components.title_of(name), components.reach_of(name)):
                _compare_component(inventory, listing, name, pipeline.class_of(name))


def _compare_component(
    inventory: Inventory, listing: Listing, name: str, class_name: str | None
) -> None:
    base = inventory.base
    assert base is not None
    of_base = base.folder / name if base.folder else None
    config_names, files = listing.claim(name, *_CONFIGS), listing.claim_weights(name)
    for config in config_names:
        _compare_config(inventory, listing.root / name, of_base, config, class_name)
    for file in files:
        reach = components.compare_component(
            inventory,
            name,
            str(file),
            image_names.from_folder(joined_spans(file.open(download=False))),
            components.parts_of_base(base, name, file.variant),
            partial(file.is_copy_of_file_in, of_base),
        )
        if reach == components.reach_of(name):
            return  # no other variant can make it graver


def _compare_config(
    inventory: Inventory, folder: Folder, of_base: Folder | None, name: str, class_name: str | None
) -> None:
    component, path = folder.subfolder, f"{folder.subfolder}/{name}"
    new, old = folder.json(name), of_base.json(name) if of_base else None
    if new == old:
        return
    if component in OUTPUT_FILTERS:
        inventory.unread.append(Unread(path, "", "none"))
    elif new is None or old is None:
        reason = "has nothing in the base to be compared with."
        inventory.unread.append(Unread(path, reason, "other"))
    elif changed := diffusers_config_changes(new, old, class_name):
        reach: Reach = "other" if changed == ["sample_size"] else components.reach_of(component)
        reason = f"differs from the base's in {listed(changed)}."
        inventory.unread.append(Unread(path, reason, reach))
