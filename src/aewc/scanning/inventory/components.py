"""The image model, the VAE and a pipeline's other parts, compared tensor by tensor."""

from collections.abc import Callable

from aewc.checkpoints import image_names
from aewc.checkpoints.comparison import is_copy
from aewc.checkpoints.folders import VARIANTS, Folder
from aewc.checkpoints.image_names import (
    IMAGE_MODEL_PREFIX,
    VAE_PREFIXES,
    is_key_or_value,
    reads_text,
)
from aewc.checkpoints.naming import under_prefix
from aewc.checkpoints.opening import SingleFile, joined_spans
from aewc.checkpoints.tensor_files import FLOAT_NAMES, TensorIndex, TensorSpan
from aewc.scanning.bases import Base
from aewc.scanning.inventory.records import Impact, Inventory, UnetWeights, Unread

IMAGE_MODELS = ("unet", "transformer")
# Parts that never see the text. Any part that is not listed may.
_WITHOUT_TEXT = {"vae", "scheduler", "safety_checker", "feature_extractor", "image_encoder"}
_TITLES = {"unet": "the U-Net", "transformer": "the image model", "vae": "the VAE"}


def title_of(component: str) -> str:
    return _TITLES.get(component, f"the {component}")


def impact_of(component: str) -> Impact:
    return "other" if component in _WITHOUT_TEXT else "text"


def from_single_file(component: str, spans: dict[str, TensorSpan]) -> TensorIndex:
    if component == "vae":
        return image_names.vae_from_single_file(spans)
    return image_names.image_model_from_single_file(spans)


def spans_in_base_file(base: Base, component: str) -> dict[str, TensorSpan]:
    """The component's tensors under their original names, if the base is a single file."""
    if not isinstance(base.checkpoint, SingleFile) or component not in _TITLES:
        return {}
    spans = base.checkpoint.tensors.spans
    prefixes = VAE_PREFIXES if component == "vae" else (IMAGE_MODEL_PREFIX,)
    return next(filter(None, (under_prefix(p, spans) for p in prefixes)), {})


def parts_of_base(base: Base, component: str, variant: str = "") -> TensorIndex:
    """The base's tensors of a component. The same variant is preferred: it downloads least."""
    if base.folder is None:
        return from_single_file(component, spans_in_base_file(base, component))
    folder = base.folder / component
    for each in dict.fromkeys((variant, *VARIANTS)):
        if names := _weight_names(folder, each):
            files = (folder.tensors(name, download=False) for name in names)
            return image_names.from_folder(joined_spans(files))
    return {}


def _weight_names(folder: Folder, variant: str) -> list[str]:
    for stem in ("diffusion_pytorch_model", "model"):
        if folder.has(whole := f"{stem}{variant}.safetensors"):
            return [whole]
        if shards := folder.shards(f"{stem}.safetensors.index{variant}.json"):
            return list(shards)
    pickles = (f"{stem}{variant}.bin" for stem in ("diffusion_pytorch_model", "pytorch_model"))
    return [name for name in pickles if folder.has(name)][:1]


def compare_component(
    inventory: Inventory,
    component: str,
    origin: str,
    new: TensorIndex,
    old: TensorIndex,
    is_same_file: Callable[[], bool] = lambda: False,
) -> Impact | None:
    """Records the first difference, and returns its reach. Layers that read the text go first.

    `is_same_file` is asked once one tensor has proved equal, since it can save the rest.
    """
    base = inventory.require_base()
    is_known_model = component in IMAGE_MODELS and base.checkpoint.family is not None

    def impact(name: str) -> Impact:
        if is_known_model:
            return "text" if reads_text(name) else "other"
        return impact_of(component)

    if component == "unet" and is_known_model and _add_keys_and_values(inventory, origin, new, old):
        # The other layers are not read: from the Hub, that would download the whole U-Net.
        new, old = (
            {n: s for n, s in each.items() if reads_text(n) and not is_key_or_value(n)}
            for each in (new, old)
        )
        inventory.unread.append(
            Unread(f"the U-Net's other layers in {origin}", "are not compared.", "other")
        )
        inventory.is_equal[title_of(component)] = False
    names = sorted({*new, *old}, key=lambda name: (impact(name) != "text", name))
    for count, name in enumerate(names):
        if count == 1 and is_same_file():
            break
        if not _is_copy(new.get(name, []), old.get(name, [])):
            where = " in a layer that reads the text" * (is_known_model and reads_text(name))
            reason = f"differs from the base's{where} (first at {name[:120]})"
            reason = reason if old else "has nothing in the base to be compared with"
            item = f"{title_of(component)} in {origin}"
            inventory.unread.append(Unread(item, f"{reason}, and is not searched.", impact(name)))
            inventory.is_equal[title_of(component)] = False
            return impact(name)
    inventory.is_equal.setdefault(title_of(component), True)
    return None


def keys_and_values(unet: TensorIndex) -> dict[str, TensorSpan]:
    return {
        name: spans[0] for name, spans in unet.items() if is_key_or_value(name) and len(spans) == 1
    }


def _add_keys_and_values(
    inventory: Inventory, origin: str, new: TensorIndex, old: TensorIndex
) -> bool:
    """Whether they differ from the base's in their numbers alone, and so can be searched."""
    ours, theirs = keys_and_values(new), keys_and_values(old)
    is_whole = len(ours) == sum(map(is_key_or_value, new)) and ours.keys() == theirs.keys()
    fits = is_whole and all(
        span.shape == theirs[name].shape and len(span.shape) == 2 and span.dtype in FLOAT_NAMES
        for name, span in ours.items()
    )
    if not fits or all(is_copy(span, theirs[name]) for name, span in ours.items()):
        return False
    unet = inventory.unet
    unet.base = theirs
    unet.weights.append(UnetWeights(origin, ours, new))
    return True


def _is_copy(new: list[TensorSpan], old: list[TensorSpan]) -> bool:
    if len(new) == 1 and len(old) > 1:
        new = _cut_like(new[0], old)
    elif len(old) == 1 and len(new) > 1:
        old = _cut_like(old[0], new)
    return len(new) == len(old) and all(map(is_copy, new, old, strict=True))


def _cut_like(whole: TensorSpan, pieces: list[TensorSpan]) -> list[TensorSpan]:
    """`whole` in pieces of as many rows as those, or nothing if they do not add up."""
    counts = [piece.shape[0] if piece.shape else 0 for piece in pieces]
    if whole.shape[:1] != (sum(counts),):
        return []
    return [whole.rows(sum(counts[:n]), sum(counts[: n + 1])) for n in range(len(counts))]
