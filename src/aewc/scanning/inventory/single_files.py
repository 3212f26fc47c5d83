"""The inventory of one file that holds a pipeline or an encoder."""

from dataclasses import replace

from aewc.checkpoints import pipelines
from aewc.checkpoints.image_names import IMAGE_MODEL_PREFIX, VAE_PREFIXES
from aewc.checkpoints.labels import notice_in_file
from aewc.checkpoints.naming import canonical_spans, is_token_table, under_prefix, with_scales
from aewc.checkpoints.tensor_files import STATE_DICT, TensorFile, TensorSpan
from aewc.core.errors import InputError
from aewc.scanning.inventory import components, inert
from aewc.scanning.inventory.records import Inventory, Unread, listed
from aewc.scanning.inventory.weights import add_weights, require_transformers_names

_EMA = "model_ema."
# ComfyUI builds the model by these.
_ACTING_METADATA = ("_quantization_metadata", "config")


def add_single_file(
    inventory: Inventory, file: TensorFile, origin: str, *, is_separate: bool = False
) -> None:
    inventory.note_label(origin, notice_in_file(file))
    spans = under_prefix(STATE_DICT, file.spans) or file.spans
    family = pipelines.family_of_shapes({key: span.shape for key, span in spans.items()})
    has_image_model = any(key.startswith((IMAGE_MODEL_PREFIX, *VAE_PREFIXES)) for key in spans)
    prefixes = {} if has_image_model else {"": pipelines.ENCODER_NAMES[0]}
    prefixes = pipelines.encoder_prefixes(spans, family) if family else prefixes
    if not prefixes and not is_separate:
        item = f"text encoders, since {origin} holds only an image model"
        inventory.unread.append(Unread(item, "", "none"))
    first_copies: dict[str, dict[str, TensorSpan]] = {}
    for prefix, name in prefixes.items():
        own = with_scales(under_prefix(prefix, spans))
        # diffusers lays a later copy over an earlier one, so the later need not be whole.
        if ".transformer." in prefix:
            own = first_copies.setdefault(name, own) | own
        _add_encoder(inventory, own, name, origin, prefix, is_separate)

    rest = {key: span for key, span in spans.items() if not key.startswith(tuple(prefixes))}
    rest = _add_components(inventory, rest, origin)
    if tables := [key for key in rest if inert.SCHEDULE_TENSORS.fullmatch(key)]:
        inventory.unread.append(Unread(f"the noise schedule in {origin}", "", "none"))
    if unknown := [key for key in rest if key not in tables]:
        reason = f"holds tensors that aewc does not know: {listed(unknown)}."
        inventory.unread.append(Unread(origin, reason))
    for key in file.metadata.keys() & _ACTING_METADATA:
        reason = f"has {key} in its header, which aewc cannot apply."
        inventory.unread.append(Unread(origin, reason))


def _add_encoder(
    inventory: Inventory,
    spans: dict[str, TensorSpan],
    name: str,
    origin: str,
    prefix: str,
    is_separate: bool,
) -> None:
    base = inventory.require_base()
    origin += f" ({prefix}*)" * bool(prefix)
    tables = [parts[0] for key, parts in canonical_spans(spans).items() if is_token_table(key)]
    match = base.encoder_like(name, tables[0].shape[-1]) if tables and tables[0].shape else None
    if match is None and is_separate:
        inventory.unread.append(Unread(origin, "holds weights of no model that aewc knows."))
        return
    encoder = inventory.encoder(match or name)
    with encoder.reading():
        if match is None:
            raise base.mismatch_error(origin)
        encoder.base = encoder.base or base.encoder(match)
        if prefix.endswith(".transformer."):
            require_transformers_names(spans, encoder.base.config["model_type"], None)
        elif prefix and "positional_embedding" not in spans:
            raise InputError(f"{origin} lacks OpenCLIP's names. Download or save it again.")
        template = replace(encoder.base, source=inventory.source, folder=None)
        add_weights(encoder, spans, origin, template, is_separate=is_separate)


def _add_components(
    inventory: Inventory, spans: dict[str, TensorSpan], origin: str
) -> dict[str, TensorSpan]:
    """Compares the image model and the VAE, and returns the remaining tensors."""
    base = inventory.require_base()
    image_model = under_prefix(IMAGE_MODEL_PREFIX, spans)
    kind = "transformer" if base.checkpoint.family in pipelines.TRANSFORMER_FAMILIES else "unet"
    # An EMA copy, which a loader may be asked for, has its names without their dots.
    ema_keys = {f"{_EMA}diffusion_model{key.replace('.', '')}": key for key in image_model}
    copies = [(kind, origin, image_model)]
    copies += [("vae", origin, under_prefix(prefix, spans)) for prefix in VAE_PREFIXES]
    if ema := {name: spans[key] for key, name in ema_keys.items() if key in spans}:
        copies.append((kind, f"{origin} ({_EMA}*)", image_model | ema))
    for component, where, own in copies:
        if not own:
            continue
        with inventory.reading(components.title_of(component), components.impact_of(component)):
            new = {key: [span] for key, span in own.items()}
            old = {k: [span] for k, span in components.spans_in_base_file(base, component).items()}
            if old and component == "unet":
                of_base = components.spans_in_base_file(base, component)
                new, old = (components.from_single_file(component, each) for each in (own, of_base))
            elif not old:
                is_half = next(iter(own.values())).dtype == "F16"
                if old := components.parts_of_base(base, component, ".fp16" * is_half):
                    new = components.from_single_file(component, own)
            components.compare_component(inventory, component, where, new, old)
    starts = (IMAGE_MODEL_PREFIX, *VAE_PREFIXES)
    return {k: span for k, span in spans.items() if not k.startswith(starts) and k not in ema_keys}
