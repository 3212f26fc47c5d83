"""How a pipeline's model_index.json differs from the base's."""

import re
from collections.abc import Iterator
from typing import Any

from aewc.checkpoints import Checkpoint
from aewc.checkpoints.folders import INDEX
from aewc.checkpoints.opening import PipelineFolder
from aewc.checkpoints.pipelines import family_of_class
from aewc.scanning.inventory import components, inert
from aewc.scanning.inventory.records import Reach, Unread

# A family's classes for text, image and mask inputs all encode a prompt alike.
_USUAL_CLASS = re.compile(r"(StableDiffusion(?:XL|3)?|Flux)(?:Img2Img|Inpaint)?Pipeline")
_DEFAULTS = {"force_zeros_for_empty_prompt": True}
# These only blank or mark a finished image.
OUTPUT_FILTERS = ("safety_checker", "feature_extractor")


def components_in(index: dict[str, Any]) -> list[str]:
    return [name for name, entry in index.items() if isinstance(entry, list) and any(entry)]


def index_differences(index: dict[str, Any], base: Checkpoint) -> Iterator[Unread]:
    old = base.index if isinstance(base, PipelineFolder) else _implied_by(base, index)
    for name in sorted({*index, *old} - inert.INDEX_KEYS):
        ours, theirs = (_meaning(name, each.get(name)) for each in (index, old))
        if ours != theirs and (reach := _reach(name, ours)):
            new_text, old_text = (str(each.get(name))[:80] for each in (index, old))
            reason = f"has {name[:60]} = {new_text}, where the base has {old_text}."
            yield Unread(INDEX, reason, reach)


def _meaning(name: str, value: Any) -> Any:
    if name == "_class_name" and (usual := _USUAL_CLASS.fullmatch(str(value))):
        return usual[1]
    return _DEFAULTS.get(name) if value in (None, [None, None]) else value


def _reach(name: str, value: Any) -> Reach | None:
    """None for an entry that is examined elsewhere, or whose change does nothing."""
    library = value[0] if isinstance(value, list) and len(value) == 2 else None
    if re.fullmatch(r"tokenizer(_\d)?", name) and library == "transformers":
        return None  # loaded with this class, and compared so
    if name in OUTPUT_FILTERS and library in (None, "transformers", "stable_diffusion"):
        return None
    if value is None and name in (*components.IMAGE_MODELS, "vae", "scheduler", "image_encoder"):
        return None
    return components.reach_of(name) if library in ("diffusers", "transformers") else "text"


def _implied_by(base: Checkpoint, index: dict[str, Any]) -> dict[str, Any]:
    """The index of a pipeline that would read a base without one as the base is read."""
    usual = _USUAL_CLASS.fullmatch(str(index.get("_class_name")))
    fits = usual and family_of_class(usual[0]) == {"sd21": "sd15"}.get(
        base.family or "", base.family
    )
    implied: dict[str, Any] = {"_class_name": index.get("_class_name") if fits else base.family}
    for name in components_in(index):
        if name in base.encoders:
            is_t5 = base.encoder(name).config["model_type"] == "t5"
            projected = "WithProjection" * base.spec(name).projected
            implied[name] = [
                "transformers",
                "T5EncoderModel" if is_t5 else f"CLIPTextModel{projected}",
            ]
        elif index[name][0] == "diffusers":  # its files are compared, or reported
            implied[name] = index[name]
    return implied
