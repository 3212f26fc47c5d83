"""How a stored encoder differs from its base: in weights, config and tokenizer."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.naming import T5_TOKENS, block_number
from aewc.errors import InputError

# What a config decides beyond the widths. The token ids decide pooling and positions.
_SETTINGS = (
    *("num_hidden_layers", "num_layers"),
    *("num_attention_heads", "num_heads", "hidden_act", "dense_act_fn", "feed_forward_proj"),
    *("layer_norm_eps", "layer_norm_epsilon", "relative_attention_max_distance"),
    *("eos_token_id", "pad_token_id"),
)
VOCABULARY = "vocabulary"


@dataclass(frozen=True)
class Differences:
    weights: list[str]
    config: list[str]
    tokenizer: list[str]
    typical_change: float  # the median of ‖ΔW‖ / ‖W‖ over the blocks' matrices

    def __bool__(self) -> bool:
        return bool(self.weights or self.config or self.tokenizer)


def differences(stored: StoredEncoder, base: StoredEncoder) -> Differences:
    if stored is base:
        return Differences([], [], [], 0.0)
    changes = {name: _change(stored, base, name) for name in stored.places if name in base.places}
    of_matrices = [
        changes[name] or 0.0
        for name, shape in stored.shapes.items()
        if len(shape) == 2 and block_number(name) is not None
    ]
    return Differences(
        [name for name, change in changes.items() if change is not None],
        _config_changes(stored, base),
        _tokenizer_changes(stored, base),
        float(np.median(of_matrices)),
    )


def is_token_table(name: str) -> bool:
    return name.endswith(("token_embedding.weight", "word_embeddings.weight", T5_TOKENS))


def _change(stored: StoredEncoder, base: StoredEncoder, name: str) -> float | None:
    """None where the tensor equals the base's, cast to the suspect's type."""
    new, old = stored.tensor(name), base.tensor(name)
    if not np.isfinite(new).all():
        raise InputError(f"{name} in {stored.source} is not finite. Download or save it again.")
    if new.shape != old.shape:
        return 1.0
    encode = stored.places[name][0].encode
    if np.array_equal(new, old) or np.array_equal(encode(new), encode(old)):
        return None
    return float(np.linalg.norm(new - old) / (np.linalg.norm(old) + 1e-12))


def _config_changes(stored: StoredEncoder, base: StoredEncoder) -> list[str]:
    names = [name for name in _SETTINGS if stored.config.get(name) != base.config.get(name)]
    is_made_up = any(one.folder is None for one in (stored, base))  # a single file has no token ids
    names = [name for name in names if not (is_made_up and name.endswith("_token_id"))]
    if not names:
        return []
    from transformers import AutoConfig

    # One file may spell out a default that the other leaves out.
    default = AutoConfig.for_model(base.config["model_type"]).to_dict()
    new, old = default | stored.config, default | base.config
    return [name for name in names if new.get(name) != old.get(name)]


def _tokenizer_changes(stored: StoredEncoder, base: StoredEncoder) -> list[str]:
    if stored.tokenizer == base.tokenizer or _tokenizer_files(stored) == _tokenizer_files(base):
        return []
    # The same tokenizer can be saved in several ways, so the loaded ones are compared.
    new, old = _tokenizer_parts(stored), _tokenizer_parts(base)
    return [part for part in new if new[part] != old[part]]


def _tokenizer_files(stored: StoredEncoder) -> list[object]:
    paths = stored.tokenizer.tokenizer_files() if stored.tokenizer else []
    return [stored.config.get("tokenizer_class"), *(path and path.read_bytes() for path in paths)]


def _tokenizer_parts(stored: StoredEncoder) -> dict[str, Any]:
    from aewc.encoders import load_tokenizer

    stock = load_tokenizer(stored)
    parts = json.loads(stock.backend_tokenizer.to_str())
    added = [token["content"] for token in parts["added_tokens"]]
    return {
        VOCABULARY: (parts["model"].pop("vocab"), sorted(added), stock.get_vocab()),
        **{name: parts[name] for name in ("normalizer", "pre_tokenizer", "post_processor")},
        "splitting rules": parts["model"],
        "padding": (stock.pad_token_id, stock.padding_side, stock.truncation_side),
        "length": stock.model_max_length,
    }
