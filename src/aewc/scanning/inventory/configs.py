"""Which keys of a config differ from the base's in what they do, however they are spelled."""

import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

lazy import diffusers
lazy from transformers import AutoConfig

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.architectures import architecture_of
from aewc.checkpoints.naming import is_token_table
from aewc.scanning.inventory import inert
lazy from aewc.encoders import load_tokenizer

Config = Mapping[str, Any]

_ABSENT = object()
# Keys that transformers' config classes do not declare, with the values that equal their absence.
_SAME_AS_ABSENT: dict[str, Sequence[object]] = {
    "use_attention_mask": [False],
    "position_embedding_type": ["absolute"],
    "pruned_heads": [{}],
    "torchscript": [False],
    "use_bfloat16": [False],
    **dict.fromkeys(["dtype", "torch_dtype"], ("float64", "float32", "float16", "bfloat16")),
}
_SAME_ACTIVATION = {"gelu_pytorch_tanh": "gelu_new", "gelu_python": "gelu", "swish": "silu"}


def encoder_config_changes(new: Config, old: Config, stored: StoredEncoder) -> list[str]:
    """The keys that change what `stored` computes. `new` is its raw config, `old` the base's."""
    names = [name for name in _differing(new, old) if _may_matter(name, new, old, stored)]
    if names:
        ours, theirs = _as_loaded(new), _as_loaded(old)
        names = [name for name in names if ours.get(name) != theirs.get(name)]
    if "eos_token_id" in names and _pools_at_the_end(new.get("eos_token_id", 49407), stored):
        names.remove("eos_token_id")
    return names


def _may_matter(name: str, new: Config, old: Config, stored: StoredEncoder) -> bool:
    architecture = architecture_of(stored.config["model_type"])
    if name in _SAME_AS_ABSENT:
        return any(each.get(name) not in (None, *_SAME_AS_ABSENT[name]) for each in (new, old))
    if name == "vocab_size":
        rows = [shape[0] for key, shape in stored.shapes.items() if is_token_table(key)]
        return new.get(name) not in rows
    acts = {
        "eos_token_id": architecture.causal,  # where it pools
        "pad_token_id": architecture.first_position > 0,  # where its positions start
        "projection_dim": stored.spec.projected,
        # These two name files and classes, which are examined for themselves.
        "transformers_weights": False,
        "tokenizer_class": False,
    }
    return acts.get(name, not inert.CONFIG_KEYS.fullmatch(name))


def _as_loaded(config: Config) -> dict[str, Any]:
    """The config with transformers' defaults and derived values filled in."""
    model_type = config["model_type"]
    # Only this key is handed over: a config can also name code and other files.
    derived_from = {"feed_forward_proj": config.get("feed_forward_proj", "relu")}
    try:
        defaults = AutoConfig.for_model(model_type, **derived_from if model_type == "t5" else {})
    except Exception:  # its validation raises classes of its own
        return dict(config)
    loaded = defaults.to_dict() | dict(config)
    if model_type == "t5":
        loaded["feed_forward_proj"] = loaded["dense_act_fn"], loaded["is_gated_act"]
    text = json.dumps(loaded, default=str)
    for name, usual in _SAME_ACTIVATION.items():
        text = text.replace(f'"{name}"', f'"{usual}"')
    return json.loads(text)


def _pools_at_the_end(eos_token_id: object, stored: StoredEncoder) -> bool:
    """Whether CLIP pools at the end-of-text token. The published id, 2, means the highest id."""
    tokenizer = load_tokenizer(stored)
    is_highest = tokenizer.eos_token_id == max(tokenizer.get_vocab().values())
    return eos_token_id == tokenizer.eos_token_id or (eos_token_id == 2 and is_highest)


def diffusers_config_changes(new: Config, old: Config, class_name: str | None) -> list[str]:
    """The keys that differ once the defaults of diffusers' class `class_name` are filled in."""
    new, old = _without_bookkeeping(new), _without_bookkeeping(old)
    if not _differing(new, old):
        return []

    kind = getattr(diffusers, str(class_name), None)
    parameters = inspect.signature(kind.__init__).parameters if inspect.isclass(kind) else {}
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    defaults = json.loads(json.dumps(defaults, default=str))
    new, old = defaults | new, defaults | old
    return [name for name in _differing(new, old) if new.get(name) != old.get(name)]


def _without_bookkeeping(config: Config) -> dict[str, Any]:
    """The config less the keys that diffusers ignores, as those in `_use_default_values`."""
    listed = config.get("_use_default_values")
    ignored = ["_diffusers_version", "_name_or_path", "_use_default_values"]
    ignored += listed if isinstance(listed, list) else []
    return {name: value for name, value in config.items() if name not in ignored}


def same_sentence_config(new: Any, old: Any) -> bool:
    """Whether two sentence-transformers files agree. Later versions spell out more defaults."""

    def without_defaults(content: Any) -> Any:
        if not isinstance(content, dict):
            return content
        own = {
            key: without_defaults(v) for key, v in content.items() if key not in inert.SENTENCE_KEYS
        }
        return {key: value for key, value in own.items() if value not in (None, False, "", {})}

    return without_defaults(new) == without_defaults(old)


def _differing(new: Config, old: Config) -> list[str]:
    return sorted(key for key in {*new, *old} if new.get(key, _ABSENT) != old.get(key, _ABSENT))
