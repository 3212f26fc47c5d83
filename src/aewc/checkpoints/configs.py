"""Configs: read from an untrusted file, or made from a single file's shapes."""

from collections.abc import Mapping
from typing import Any

from aewc.checkpoints.architectures import ARCHITECTURES, MODEL_TYPES, hidden_size
from aewc.checkpoints.naming import PROJECTION, T5_TOKENS, block_number
from aewc.checkpoints.pipelines import SD21_BLOCKS, ReadoutSpec
from aewc.core.errors import InputError

# T5-XXL, the largest encoder of any family, has 4.8 billion.
MAX_PARAMETERS = 6_000_000_000
LIMITS = {
    **dict.fromkeys(["num_hidden_layers", "num_layers", "num_decoder_layers"], 64),
    **dict.fromkeys(["hidden_size", "d_model", "projection_dim", "projection_size"], 8192),
    **dict.fromkeys(["intermediate_size", "d_ff"], 65_536),
    **dict.fromkeys(["num_attention_heads", "num_heads", "d_kv", "type_vocab_size"], 256),
    **dict.fromkeys(["relative_attention_num_buckets", "relative_attention_max_distance"], 4096),
    "max_position_embeddings": 16_384,
    "vocab_size": 1_000_000,
}
# All else is dropped unread: a config can also name code, kernels and other weight files.
_KEPT = {
    *LIMITS,
    *("model_type", "architectures", "aewc_origin", "tokenizer_class", "tie_word_embeddings"),
    *("hidden_act", "dense_act_fn", "feed_forward_proj", "is_gated_act"),
    *("layer_norm_eps", "layer_norm_epsilon"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("attention_dropout", "attention_probs_dropout_prob", "hidden_dropout_prob", "dropout_rate"),
}
_HEAD_SIZE = 64
# Of each image-text model: its text tower's type, and the defaults that published configs rely on.
_TEXT_TOWERS: dict[str, tuple[str, dict[str, int]]] = {
    "clip": ("clip_text_model", {}),
    "siglip": ("siglip_text_model", {"hidden_size": 768, "num_hidden_layers": 12}),
}

Shapes = Mapping[str, tuple[int, ...]]


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """Of a whole CLIP's or SigLIP's config, its text tower's, with any notice. Others stay."""
    text = config.get("text_config")
    # The older key text_config_dict wins in some loaders and not in others.
    if str(config.get("model_type")) not in _TEXT_TOWERS or not isinstance(text, dict):
        return config
    if (older := config.get("text_config_dict")) and not (
        isinstance(older, dict) and older.items() <= text.items()
    ):
        return config
    kept = {key: config[key] for key in ("aewc", "transformers_weights") if key in config}
    model_type, defaults = _TEXT_TOWERS[config["model_type"]]
    own = {"model_type": model_type, "architectures": [ARCHITECTURES[model_type].model_class]}
    return defaults | text | kept | own


def checked_config(config: Mapping[str, Any], source: str) -> dict[str, Any]:
    """The config's known keys. Raises for an unsupported model, or sizes beyond `LIMITS`."""
    if config.get("model_type") not in MODEL_TYPES or config.get("is_decoder"):
        raise InputError(
            f"The type of {source} is {str(config.get('model_type'))[:40]!r}"
            f"{' (a decoder)' * bool(config.get('is_decoder'))}, which aewc cannot read. "
            f"Use a text encoder of type {', '.join(MODEL_TYPES)}."
        )
    kept = {name: value for name, value in config.items() if name in _KEPT and value is not None}
    for name, limit in LIMITS.items():
        value = kept.get(name, 1)
        if type(value) is not int or not 1 <= value <= limit:
            raise InputError(
                f"The config of {source} has {name} = {repr(value)[:40]}, and aewc takes whole "
                f"numbers from 1 to {limit:,}. Use the config that came with these weights."
            )
    return kept


def matches_shapes(config: Mapping[str, Any], shapes: Shapes) -> bool:
    """Whether it is an encoder's config whose token embeddings have one of these shapes."""
    table = config.get("vocab_size"), hidden_size(config)
    return config.get("model_type") in MODEL_TYPES and table in shapes.values()


def config_from_shapes(shapes: Shapes, spec: ReadoutSpec, source: str) -> dict[str, Any]:
    """A CLIP or T5 config for these shapes. The rest is as in the family's published encoder."""
    blocks = len({block_number(name) for name in shapes} - {None})
    try:
        config = _t5(shapes, blocks) if T5_TOKENS in shapes else _clip(shapes, blocks, spec)
    except (KeyError, ValueError, IndexError, ZeroDivisionError) as error:
        raise InputError(
            f"{source} holds no whole CLIP or T5 text encoder. Give a LoRA with --lora; for "
            "another encoder, name a folder with its config and tokenizer with --tokenizer."
        ) from error
    return checked_config(config, source)


def _clip(shapes: Shapes, blocks: int, spec: ReadoutSpec) -> dict[str, Any]:
    vocabulary, width = shapes["embeddings.token_embedding.weight"]
    projected = PROJECTION in shapes and spec.projected
    return {
        "model_type": "clip_text_model",
        "architectures": ["CLIPTextModel" + "WithProjection" * projected],
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": shapes["encoder.layers.0.mlp.fc1.weight"][0],
        "max_position_embeddings": shapes["embeddings.position_embedding.weight"][0],
        "projection_dim": shapes[PROJECTION][0] if projected else width,
        "num_hidden_layers": min(blocks, SD21_BLOCKS) if spec.family == "sd21" else blocks,
        "num_attention_heads": max(1, width // _HEAD_SIZE),
        "hidden_act": spec.activation,
        "bos_token_id": 0,
        "pad_token_id": 1,
        "eos_token_id": 2,
    }


def _t5(shapes: Shapes, blocks: int) -> dict[str, Any]:
    vocabulary, width = shapes[T5_TOKENS]
    attention = "encoder.block.0.layer.0.SelfAttention"
    dense = "encoder.block.0.layer.1.DenseReluDense"
    buckets, heads = shapes[f"{attention}.relative_attention_bias.weight"]
    return {
        "model_type": "t5",
        "vocab_size": vocabulary,
        "d_model": width,
        "d_ff": shapes[f"{dense}.wo.weight"][1],
        "d_kv": shapes[f"{attention}.q.weight"][0] // heads,
        "num_layers": blocks,
        "num_heads": heads,
        "relative_attention_num_buckets": buckets,
        "feed_forward_proj": "gated-gelu" if f"{dense}.wi_0.weight" in shapes else "relu",
    }
