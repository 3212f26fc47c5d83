"""The inventory of one file that holds a pipeline or an encoder."""

from dataclasses import replace

from aewc.checkpoints import pipelines
from aewc.checkpoints.image_names import IMAGE_MODEL_PREFIX, VAE_PREFIXES
from aewc.checkpoints.labels import notice_in_file
from aewc.checkpoints.naming import canonical_spans, is_token_table
from aewc.checkpoints.tensor_files import Tensors, TensorSpan
from aewc.core.errors import InputError
from aewc.scanning.inventory import components, inert
from aewc.scanning.inventory.components import under
from aewc.scanning.inventory.records import Inventory, Unread, listed
from aewc.scanning.inventory.weights import add_weights, require_stock_names

_AVERAGED = "model_ema."
# ComfyUI builds the model by these.
_ACTING_METADATA = ("_quantization_metadata", "config")


def add_single_file(
    inventory: Inventory, file: Tensors, origin: str, *, is_separate: bool = False
) -> None:
    inventory.note_label(origin, notice_in_file(file))
    spans = under("state_dict.", file.spans) or file.spans
    family = pipelines.family_of_shapes({key: span.shape for key, span in spans.items()})
    has_image_model = any(key.startswith((IMAGE_MODEL_PREFIX, *VAE_PREFIXES)) for key in spans)
    prefixes = {} if has_image_model else {"": pipelines.ENCODER_NAMES[0]}
    prefixes = pipelines.encoder_prefixes(spans, family) if family else prefixes
    first_copies: dict[str, dict[str, TensorSpan]] = {}
    for prefix, name in prefixes.items():
        # diffusers lays a later copy over an earlier one, so the later need not be whole.
        own = under(prefix, spans)
        is_like_first = ".transformer." in prefix and name in first_copies
        own = first_copies[name] | own if is_like_first else own
        first_copies |= {name: own} if ".transformer." in prefix and not is_like_first else {}
        _add_encoder(inventory, own, name, origin, prefix, is_separate)

    rest = {key: span for key, span in spans.items() if not key.startswith(tuple(prefixes))}
    rest = _add_components(inventory, rest, origin)
    if tables := [key for key in rest if inert.SCHEDULE_TENSORS.fullmatch(key)]:
        inventory.unread.append(Unread(f"the noise schedule in {origin}", "", "none"))
    if strays := [key for key in rest if key not in tables]:
        reason = f"holds tensors that aewc does not know: {listed(strays)}."
        inventory.unread.append(Unread(origin, reason))
    for key in file.metadata.keys() & _ACTING_METADATA:
        inventory.unread.append(
            Unread(origin, f"has {key} in its header, which aewc cannot apply.")
        )


def _add_encoder(
    inventory: Inventory,
    spans: dict[str, TensorSpan],
    name: str,
    origin: str,
    prefix: str,
    is_separate: bool,
) -> None:
    base = inventory.base
    assert base is not None
    origin += f" ({prefix}*)" * bool(prefix)
    tables = [parts[0] for key, parts in canonical_spans(spans).items() if is_token_table(key)]
    match = base.encoder_like(name, tables[0].shape[-1]) if tables and tables[0].shape else None
    if match is None and is_separate:
        inventory.unread.append(Unread(origin, "holds weights of no model that aewc knows."))
        return
    encoder = inventory.encoder(match or name)
    with encoder.reading():
        if match is None:
            raise InputError(
                f"{base.source} has no encoder of the architecture of {origin}. "
                "Name the model that it came from with --base."
            )
        encoder.base = encoder.base or base.encoder(match)
        if prefix.endswith(".transformer."):
            require_stock_names(spans, encoder.base.config["model_type"], None)
        elif prefix and "positional_embedding" not in spans:
            raise InputError(f"{origin} lacks OpenCLIP's names. Download or save it again.")
        like = replace(encoder.base, source=inventory.source, folder=None)
        add_weights(encoder, spans, origin, like, is_separate=is_separate)


def _add_components(
    inventory: Inventory, spans: dict[str, TensorSpan], origin: str
) -> dict[str, TensorSpan]:
    """Returns the tensors that are of neither the image model nor the VAE."""
    base = inventory.base
    assert base is not None
    image_model = under(IMAGE_MODEL_PREFIX, spans)
    kind = "transformer" if base.checkpoint.family in ("sd3", "flux") else "unet"
    # An averaged copy, which a loader may be asked for, has its names without their dots.
    averaged_keys = {
        f"{_AVERAGED}diffusion_model{key.replace('.', '')}": key for key in image_model
    }
    averaged = {name: spans[key] for key, name in averaged_keys.items() if key in spans}
    copies = [
        (kind, origin, image_model),
        *(("vae", origin, under(p, spans)) for p in VAE_PREFIXES),
    ]
    copies += [(kind, f"{origin} ({_AVERAGED}*)", image_model | averaged)] * bool(averaged)
    for component, where, own in copies:
        if not own:
            continue
        with inventory.reading(components.title_of(component), components.reach_of(component)):
            if of_base := components.spans_in_base_file(base, component):
                new, old = ({k: [span] for k, span in each.items()} for each in (own, of_base))
            else:
                is_half = next(iter(own.values())).dtype == "F16"
                old = components.parts_of_base(base, component, ".fp16" * is_half)
                new = (
                    components.from_single_file(component, own)
                    if old
                    else {k: [s] for k, s in own.items()}
                )
            components.compare_component(inventory, component, where, new, old)
    starts = (IMAGE_MODEL_PREFIX, *VAE_PREFIXES)
    return {
        k: span for k, span in spans.items() if not k.startswith(starts) and k not in averaged_keys
    }
