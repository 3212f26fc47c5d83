"""The tensors of an image model or a VAE under diffusers' names, whichever way they are stored.

Here a tensor is the rows of one or more spans in turn, since some layouts fuse or reorder them.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise

lazy import torch
lazy from diffusers.loaders import single_file_utils

from aewc.checkpoints.naming import renamed
from aewc.checkpoints.tensor_files import TensorIndex, TensorSpan
from aewc.core.errors import InputError

IMAGE_MODEL_PREFIX = "model.diffusion_model."
VAE_PREFIXES = ("first_stage_model.", "vae.")

# The layers that take a text encoder's output, in any layout, with underscores for dots.
_READS_TEXT = re.compile(
    r"attn2_(processor_)?(to_[kv]|norm_cross)|encoder_hid_proj|add_embedding_linear_1|label_emb_0_0"
    r"|txt_in|context_embedder|vector_in_in_layer|y_embedder_mlp_0|text_embedder_linear_1"
)
_UNET_NAMES = {
    "time_embed.0.": "time_embedding.linear_1.",
    "time_embed.2.": "time_embedding.linear_2.",
    "label_emb.0.0.": "add_embedding.linear_1.",
    "label_emb.0.2.": "add_embedding.linear_2.",
    "input_blocks.0.0.": "conv_in.",
    "middle_block.0.": "mid_block.resnets.0.",
    "middle_block.1.": "mid_block.attentions.0.",
    "middle_block.2.": "mid_block.resnets.1.",
    "out.0.": "conv_norm_out.",
    "out.2.": "conv_out.",
}
_RESNET_NAMES = {
    "in_layers.0.": "norm1.",
    "in_layers.2.": "conv1.",
    "out_layers.0.": "norm2.",
    "out_layers.3.": "conv2.",
    "emb_layers.1.": "time_emb_proj.",
    "skip_connection.": "conv_shortcut.",
}
_VAE_RENAMES = {
    r"\.down\.(\d+)\.": r".down_blocks.\1.",
    r"\.block\.": ".resnets.",
    r"\.(down|up)sample\.": r".\1samplers.0.",
    r"\.mid\.block_1\.": ".mid_block.resnets.0.",
    r"\.mid\.block_2\.": ".mid_block.resnets.1.",
    r"\.mid\.attn_1\.norm\.": ".mid.attn_1.group_norm.",
    r"\.mid\.attn_1\.": ".mid_block.attentions.0.",
    r"\.nin_shortcut\.": ".conv_shortcut.",
    r"\.norm_out\.": ".conv_norm_out.",
    r"\.([qkv])\.": r".to_\1.",
    r"\.proj_out\.": ".to_out.0.",
}
# Published diffusers folders have names that diffusers and transformers change on loading.
_OLDER_NAMES = {
    r"(attentions\.\d+)\.(?:(q)uery|(k)ey|(v)alue)\.": r"\1.to_\2\3\4.",
    r"(attentions\.\d+)\.proj_attn\.": r"\1.to_out.0.",
    r"^(vision_model\.)+": "",
}
_CONVERTERS = {
    "double_blocks.": "convert_flux_transformer_checkpoint_to_diffusers",
    "joint_blocks.": "convert_sd3_transformer_checkpoint_to_diffusers",
}


def reads_text(name: str) -> bool:
    """Whether a tensor of an image model, or of its LoRA, acts on a text encoder's output."""
    return _READS_TEXT.search(name.replace(".", "_")) is not None


def is_key_or_value(name: str) -> bool:
    """Whether a tensor of a U-Net is the weight of a cross-attention's keys or values."""
    return re.search(r"attn2\.to_[kv]\.weight$", name) is not None


def adapted_layer(module: str, per_level: int) -> str:
    """A U-Net layer that a LoRA's key names, as diffusers' name with underscores for dots."""
    flat = re.sub(
        r"^(lora_unet|unet|(model_)?diffusion_model|lycoris)_", "", module.replace(".", "_")
    )
    if block := re.match(r"((?:input|output)_blocks_\d+|middle_block)_(\d)_", flat):
        start = re.sub(r"_(?=\d)", ".", block[0].removesuffix("_"))
        flat = _unet_name(f"{start}.", per_level).replace(".", "_") + flat[block.end() :]
    return flat.replace("_processor_", "_").removesuffix("_lora")


def from_folder(spans: Mapping[str, TensorSpan]) -> TensorIndex:
    """The tensors of a diffusers component, less the buffers that no loader reads."""
    kept = {key: span for key, span in spans.items() if not key.endswith(".position_ids")}
    return _index(kept, lambda key: renamed(key, _OLDER_NAMES))


def image_model_from_single_file(spans: Mapping[str, TensorSpan]) -> TensorIndex:
    """A U-Net or transformer, from spans with the original names and no prefix."""
    for start, converter in _CONVERTERS.items():
        if any(key.startswith(start) for key in spans):
            return _convert_with_diffusers(spans, converter)
    first_downsampler = re.compile(r"input_blocks\.(\d{1,4})\.0\.op\.")
    numbers = [int(match[1]) for match in map(first_downsampler.match, spans) if match]
    per_level = max(1, min(numbers, default=3))
    return _index(spans, lambda key: _unet_name(key, per_level))


def vae_from_single_file(spans: Mapping[str, TensorSpan]) -> TensorIndex:
    """A VAE, from spans with the original names and no prefix."""
    level = re.compile(r"decoder\.up\.(\d{1,4})\.")
    top = max((int(match[1]) for match in map(level.match, spans) if match), default=0)
    reverse_level = partial(level.sub, lambda m: f"decoder.up_blocks.{top - int(m[1])}.")
    return _index(spans, lambda key: renamed(reverse_level(key), _VAE_RENAMES))


def _unet_name(key: str, per_level: int) -> str:
    """diffusers' name for an original one. `per_level` blocks, with the sampler, share a size."""
    if block := re.match(r"(input|output)_blocks\.(\d{1,4})\.(\d)\.(op\.|conv\.)?", key):
        side, number = ("down", int(block[2]) - 1) if block[1] == "input" else ("up", int(block[2]))
        level, place = divmod(number, per_level)
        kind = "resnets" if block[3] == "0" else "attentions" if block[3] == "1" else block[3]
        layer = f"{side}samplers.0.conv" if block[4] else f"{kind}.{place}"
        key = key if number < 0 else f"{side}_blocks.{level}.{layer}.{key[block.end() :]}"
    for old, new in _UNET_NAMES.items():
        key = new + key.removeprefix(old) if key.startswith(old) else key
    for old, new in _RESNET_NAMES.items():
        key = key.replace(old, new)
    return key


def _index(spans: Mapping[str, TensorSpan], rename: Callable[[str], str]) -> TensorIndex:
    """The spans by new name. Two keys of one name make a tensor too long to equal any other."""
    parts: TensorIndex = {}
    for key, span in spans.items():
        parts.setdefault(rename(key), []).append(span)
    return parts


def _convert_with_diffusers(spans: Mapping[str, TensorSpan], converter: str) -> TensorIndex:
    """Runs diffusers' converter on row numbers in place of weights, to see where each row goes."""
    sources = [span for span in spans.values() if span.stored_shape]
    numbered = {
        key: torch.arange(span.stored_shape[0], dtype=torch.int64) + (number << 32)
        for number, (key, span) in enumerate(item for item in spans.items() if item[1].stored_shape)
        if span.stored_shape[0] < 2**20
    }
    try:
        converted = getattr(single_file_utils, converter)(numbered)
    except (LookupError, RuntimeError, ValueError) as error:
        raise InputError("diffusers cannot convert its layout to that of the base.") from error
    parts: TensorIndex = {}
    for name, rows in converted.items():
        jumps = (rows.diff() != 1).nonzero().flatten() + 1
        for first, end in pairwise([0, *jumps.tolist(), len(rows)]):
            number, row = divmod(int(rows[first]), 1 << 32)
            parts.setdefault(name, []).append(sources[number].rows(row, row + end - first))
    used = {span.key for pieces in parts.values() for span in pieces}
    return parts | {key: [span] for key, span in spans.items() if span.key not in used}
