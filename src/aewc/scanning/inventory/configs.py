"""Which keys of a config differ from the base's in what they do, however they are spelled."""

import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.naming import is_token_table
from aewc.scanning.inventory import inert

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
    """`new` is the config of `stored`, and `old` the base's, as their files have them."""
    names = [name for name in _differing(new, old) if _may_act(name, new, old, stored)]
    if names:
        ours, theirs = _as_loaded(new), _as_loaded(old)
        names = [name for name in names if ours.get(name) != theirs.get(name)]
    if "eos_token_id" in names and _pools_at_the_end(new.get("eos_token_id", 49407), stored):
        names.remove("eos_token_id")
    return names


def _may_act(name: str, new: Config, old: Config, stored: StoredEncoder) -> bool:
    model_type = stored.config["model_type"]
    if name in _SAME_AS_ABSENT:
        return any(each.get(name) not in (None, *_SAME_AS_ABSENT[name]) for each in (new, old))
    if name == "vocab_size":
        rows = [shape[0] for key, shape in stored.shapes.items() if is_token_table(key)]
        return new.get(name) not in rows
    acts = {
        "eos_token_id": model_type == "clip_text_model",  # where it pools
        "pad_token_id": model_type.endswith("roberta"),  # where its positions start
        "projection_dim": stored.spec.projected,
        # These two name files and classes, which are examined for themselves.
        "transformers_weights": False,
        "tokenizer_class": False,
    }
    return acts.get(name, not inert.CONFIG_KEYS.fullmatch(name))


def _as_loaded(config: Config) -> dict[str, Any]:
    """With transformers' defaults, and what it derives."""
    from transformers import AutoConfig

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
    return json.loads(_with_usual_activations(json.dumps(loaded, default=str)))


def _with_usual_activations(text: str) -> str:
    for name, usual in _SAME_ACTIVATION.items():
        text = text.replace(f'"{name}"', f'"{usual}"')
    return text


def _pools_at_the_end(eos_token_id: object, stored: StoredEncoder) -> bool:
    """The published value, 2, makes transformers pool at the highest token id."""
    from aewc.encoders import load_tokenizer

    tokenizer = load_tokenizer(stored)
    is_highest = tokenizer.eos_token_id == max(tokenizer.get_vocab().values())
    return eos_token_id == tokenizer.eos_token_id or (eos_token_id == 2 and is_highest)


def diffusers_config_changes(new: Config, old: Config, class_name: str | None) -> list[str]:
    """For a model or a scheduler of diffusers' class `class_name`."""
    new, old = _without_bookkeeping(new), _without_bookkeeping(old)
    if not _differing(new, old):
        return []
    import diffusers

    kind = getattr(diffusers, str(class_name), None)
    parameters = inspect.signature(kind.__init__).parameters if inspect.isclass(kind) else {}
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    defaults = json.loads(json.dumps(defaults, default=str))
    new, old = defaults | new, defaults | old
    return [name for name in _differing(new, old) if new.get(name) != old.get(name)]


def _without_bookkeeping(config: Config) -> dict[str, Any]:
    """diffusers ignores the keys that `_use_default_values` lists."""
    listed = config.get("_use_default_values")
    ignored = ["_diffusers_version", "_name_or_path", "_use_default_values"]
    ignored += listed if isinstance(listed, list) else []
    return {name: value for name, value in config.items() if name not in ignored}


def says_the_same(new: Any, old: Any) -> bool:
    """For sentence-transformers' files, whose later versions spell out more that is off."""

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
