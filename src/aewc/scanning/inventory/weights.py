"""A set of stored tensors as the weights of one of the base's encoders."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from aewc.checkpoints import StoredEncoder, naming
from aewc.checkpoints.architectures import POOLER, architecture_of
from aewc.checkpoints.comparison import is_copy
from aewc.checkpoints.naming import PROJECTION, block_number, is_buffer, is_task_head
from aewc.checkpoints.pipelines import SD3_CLIP_L, spare_block
from aewc.checkpoints.stored import checked_index
from aewc.checkpoints.tensor_files import TensorIndex, TensorSpan
from aewc.core.errors import InputError
from aewc.scanning.inventory.records import EncoderInventory, Unread, Weights, listed
lazy from aewc.encoders.loading import require_fits_config

_THREADS = 2


def add_weights(
    encoder: EncoderInventory,
    spans: Mapping[str, TensorSpan],
    origin: str,
    template: StoredEncoder,
    *,
    is_separate: bool = False,
) -> None:
    """Account for each of `spans`, whose keys have no prefix of a single file.

    `template` has the suspect's config and tokenizer, and the base's readout spec.
    """
    base = encoder.require_base()
    index = _aligned_with_base(encoder, naming.canonical_spans(spans), origin)
    names = {key: naming.without_model_prefix(key) for key in spans}
    if heads := {name.split(".")[0] for name in names.values() if is_task_head(name)}:
        _add_unread(encoder, Unread(f"the task head {listed(sorted(heads))}", "", "none"))
    if any(map(naming.is_image_tower, names.values())):
        _add_unread(encoder, Unread("the image tower, which reads no text", "", "none"))
    config = template.config
    if template.folder is None:  # a single file has no config of its own
        table = next(filter(naming.is_token_table, index))
        config = config | {"vocab_size": index[table][0].shape[0]}
    index = checked_index(index, config, base.spec, template.source)
    stored = replace(template, config=config, index=index)
    add_stored(encoder, origin, stored, is_separate)
    for key, name in names.items():
        if is_buffer(name) and not name.startswith("logit_"):
            _check_buffer(encoder, name, spans[key], Weights(origin, stored, [], is_separate))


def require_transformers_names(
    spans: Mapping[str, TensorSpan], model_type: str, model_class: str | None
) -> None:
    """Refuse names that transformers would not load: it fills their places with random numbers."""
    prefix = architecture_of(model_type).model_prefix
    names = {key: naming.without_model_prefix(key) for key in spans}
    used = {
        key.removesuffix(name)
        for key, name in names.items()
        if not (is_buffer(name) or is_task_head(name) or name == PROJECTION)
        if not naming.is_image_tower(name)
    }
    allowed = [{prefix}] if model_class == "CLIPTextModelWithProjection" else [{prefix}, {""}]
    is_projection_moved = any(name == PROJECTION != key for key, name in names.items())
    if used not in allowed or "positional_embedding" in names.values() or is_projection_moved:
        path = next(iter(spans.values())).path if spans else "The weights file"
        raise InputError(
            f"{path} does not name its tensors as transformers does for this model. "
            "Download or save it again."
        )


def _aligned_with_base(encoder: EncoderInventory, index: TensorIndex, origin: str) -> TensorIndex:
    """`index`, with exactly the tensors that the base's encoder computes with."""
    base = encoder.require_base()
    if base.spec == SD3_CLIP_L and PROJECTION not in index:
        encoder.changes.append(f"{PROJECTION} is missing, and loaders take the identity")
        identity = np.eye(*base.shapes[PROJECTION], dtype=np.float32)
        index = index | {PROJECTION: [TensorSpan.of_array(PROJECTION, identity)]}
    if PROJECTION in base.index.keys() - index.keys():
        _add_unread(
            encoder, Unread(origin, f"lacks {PROJECTION}, through which its pipeline reads it.")
        )
        index = index | {PROJECTION: base.index[PROJECTION]}

    index = _with_base_positions(encoder, index, origin)

    def fixed_shape(each: TensorIndex, name: str) -> tuple[int, ...] | None:
        """A tensor's shape, less the number of tokens, which may differ."""
        return each[name][0].shape[naming.is_token_table(name) :] if name in each else None

    needed = [name for name in base.index if not name.startswith(POOLER)]
    if wrong := [
        name for name in needed if fixed_shape(index, name) != fixed_shape(base.index, name)
    ]:
        raise InputError(
            f"{origin} does not have the architecture of {base.name} in {base.source}: it lacks or "
            f"reshapes {listed(wrong, 1)}. Name the model that it came from with --base."
        )
    spare = spare_block(base.config, base.spec)
    extra = [name for name in index if name not in base.index and block_number(name) != spare]
    if heads := [name for name in extra if name == PROJECTION or name.startswith(POOLER)]:
        _add_unread(encoder, Unread(f"{listed(heads)}, which the base is read without", "", "none"))
    if unknown := [index[name][0].key for name in extra if name not in heads]:
        _add_unread(
            encoder, Unread(origin, f"holds tensors that aewc does not know: {listed(unknown)}.")
        )
    return {name: spans for name, spans in index.items() if name in base.index}


def _with_base_positions(encoder: EncoderInventory, index: TensorIndex, origin: str) -> TensorIndex:
    """Long-CLIP has more positions than its base, which has nothing to compare those with."""
    base = encoder.require_base()
    table = architecture_of(base.config["model_type"]).position_table
    if table not in index or table not in base.index:
        return index
    rows = base.shapes[table][0]
    if len(index[table]) > 1 or index[table][0].shape[:1] <= (rows,):
        return index
    reason = f"has more positions than the base's {rows}, and longer prompts are not searched."
    _add_unread(encoder, Unread(origin, reason))
    return index | {table: [index[table][0].rows(0, rows)]}


def add_stored(
    encoder: EncoderInventory, origin: str, stored: StoredEncoder, is_separate: bool = False
) -> None:
    """Compare weights that have the base's names and shapes, and keep them if they are new."""
    base = encoder.require_base()
    if stored.config != base.config:
        require_fits_config(stored)
    with ThreadPoolExecutor(_THREADS) as pool:  # numpy rounds on one core
        are_copies = list(pool.map(partial(_is_copy, stored, base), stored.index))
    changed = [name for name, same in zip(stored.index, are_copies, strict=True) if not same]
    if broken := [name for name in changed if not np.isfinite(stored.tensor(name)).all()]:
        if not all(_is_never_read(base, name) for name in broken):
            raise InputError(f"{broken[0]} in {origin} is not finite. Download or save it again.")
        change = f"{listed(broken)} is not finite (NaN), and its pipeline never reads it"
        encoder.changes.append(change)
        stored = replace(stored, index=stored.index | {name: base.index[name] for name in broken})
        changed = [name for name in changed if name not in broken]
    new = Weights(origin, stored, changed, is_separate)
    is_known = any(_is_same(new, other) for other in encoder.weights)
    (encoder.copies if is_known else encoder.weights).append(new)
    encoder.compared.add("weights")


def _is_copy(stored: StoredEncoder, other: StoredEncoder, name: str) -> bool:
    old = other.index[name][0]
    return all(span is old or is_copy(span, old) for span in stored.index[name])


def _is_same(one: Weights, other: Weights) -> bool:
    """Whether either is the other after rounding."""
    names = {*one.changed, *other.changed}
    if not names <= one.stored.index.keys() & other.stored.index.keys():
        return False
    if one.changed and not other.changed:  # a change that rounding hides is still searched
        return False
    pairs = (one.stored, other.stored), (other.stored, one.stored)
    return any(all(_is_copy(new, old, name) for name in names) for new, old in pairs)


def _is_never_read(base: StoredEncoder, name: str) -> bool:
    """Whether the tensor comes after the last state that the pipeline takes."""
    spec, block = base.spec, block_number(name)
    if spec.projected or not spec.skipped_blocks:
        return False
    if block is None:
        return name.startswith("final_layer_norm.") and not spec.final_norm
    return block >= base.config["num_hidden_layers"] - spec.skipped_blocks


def _check_buffer(encoder: EncoderInventory, name: str, span: TensorSpan, weights: Weights) -> None:
    """Checks stored position or token type ids, which older transformers and web UIs load."""
    stored = weights.stored
    values = np.trunc(span.read()).reshape(-1)
    is_positions = name.endswith("position_ids")
    if np.array_equal(values, np.arange(len(values)) * is_positions):
        return
    table = architecture_of(stored.config["model_type"]).position_table
    rows = stored.shapes[table][0] if table else 0
    if not (is_positions and table and len(values) == rows and np.isin(values, range(rows)).all()):
        _add_unread(encoder, Unread(weights.origin, f"has unusual values in {name}."))
        return
    encoder.changes.append("position_ids are not 0, 1, 2…, so older loaders take other positions")
    encoder.has_moved_positions = True
    moved = TensorSpan.of_array(table, stored.tensor(table)[values.astype(int)])
    stored = replace(stored, index=stored.index | {table: [moved]})
    add_stored(encoder, f"{weights.origin} with its position_ids", stored, weights.is_separate)


def _add_unread(encoder: EncoderInventory, unread: Unread) -> None:
    if unread not in encoder.unread:
        encoder.unread.append(unread)
