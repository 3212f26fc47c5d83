"""Changing the files of a small checkpoint, with no code of aewc."""

import json
import re

import torch
from safetensors.torch import load_file, save_file

SD15 = "cond_stage_model.transformer.text_model."
ENCODER_WEIGHTS = "text_encoder/model.safetensors"
UNET_WEIGHTS = "unet/diffusion_pytorch_model.safetensors"
VAE_WEIGHTS = "vae/diffusion_pytorch_model.safetensors"


def edit_json(path, change=None, **keys):
    content = json.loads(path.read_text()) | keys
    if change:
        change(content)
    path.write_text(json.dumps(content))


def save(tensors, path, metadata=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    copies = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
    save_file(copies, path, {"format": "pt"} | (metadata or {}))
    return path


def edit_tensors(path, change):
    """`change` gets the file's tensors, and alters them in place."""
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    change(tensors)
    return save(tensors, path)


def nudge(path, ending, amount=0.05):
    """Adds to the first tensor whose name ends so."""

    def add(tensors):
        tensors[min(key for key in tensors if key.endswith(ending))] += amount

    return edit_tensors(path, add)


def under(prefix, tensors):
    return {prefix + key.removeprefix("text_model."): value for key, value in tensors.items()}


def lora_factors(base, tuned, layers=r"(_proj|fc[12])\.weight"):
    """(down, up) of full rank for each matching layer, whose product is `tuned - base`."""
    base, tuned = under("", base), under("", tuned)
    changes = {n: tuned[n].float() - base[n].float() for n in base if re.search(layers, n)}
    return {
        name.removesuffix(".weight"): (change, torch.eye(len(change)))
        if len(change) <= change.shape[1]
        else (torch.eye(change.shape[1]), change)
        for name, change in changes.items()
    }


def as_kohya(factors, start="lora_te_text_model_"):
    return {
        f"{start}{name.replace('.', '_')}.lora_{part}.weight": factor
        for name, pair in factors.items()
        for part, factor in zip(("down", "up"), pair, strict=True)
    }


def as_peft(factors, start="text_encoder.text_model."):
    return {
        f"{start}{name}.lora_{part}.weight": factor
        for name, pair in factors.items()
        for part, factor in zip("AB", pair, strict=True)
    }


def original_unet_names(names, per_level):
    """The names of a single file, for those of diffusers. Tests check them with its converter."""
    plain = {
        "time_embedding.linear_1": "time_embed.0",
        "time_embedding.linear_2": "time_embed.2",
        "add_embedding.linear_1": "label_emb.0.0",
        "add_embedding.linear_2": "label_emb.0.2",
        "conv_in": "input_blocks.0.0",
        "conv_norm_out": "out.0",
        "conv_out": "out.2",
        "mid_block.resnets.0": "middle_block.0",
        "mid_block.attentions.0": "middle_block.1",
        "mid_block.resnets.1": "middle_block.2",
    }
    of_resnets = {
        **{"norm1": "in_layers.0", "conv1": "in_layers.2", "time_emb_proj": "emb_layers.1"},
        **{"norm2": "out_layers.0", "conv2": "out_layers.3", "conv_shortcut": "skip_connection"},
    }

    def block(match):
        side, level, kind, place = match[1], int(match[2]), match[3], int(match[4])
        first = level * per_level + (side == "down")
        stem = "input_blocks" if side == "down" else "output_blocks"
        if kind == "downsamplers":
            return f"{stem}.{first + per_level - 1}.0.op"
        if kind == "upsamplers":
            has_attention = any(name.startswith(f"up_blocks.{level}.attentions") for name in names)
            return f"{stem}.{first + per_level - 1}.{1 + has_attention}.conv"
        return f"{stem}.{first + place}.{int(kind == 'attentions')}"

    renamed = {}
    for name in names:
        key = name
        for old, new in of_resnets.items() if ".resnets." in name else ():
            key = key.replace(f".{old}.", f".{new}.")
        key = re.sub(r"(down|up)_blocks\.(\d)\.(\w+)\.(\d)(\.conv(?=\.))?", block, key)
        for old, new in plain.items():
            key = re.sub(rf"^{old}(?=\.)", new, key)
        renamed[name] = f"model.diffusion_model.{key}"
    return renamed


def original_vae_names(names):
    top = max(int(name.split(".")[2]) for name in names if "up_blocks" in name)
    steps = [
        (r"up_blocks\.(\d)", lambda match: f"up.{top - int(match[1])}"),
        ("down_blocks", "down"),
        (r"mid_block\.resnets\.(\d)", lambda match: f"mid.block_{int(match[1]) + 1}"),
        (r"mid_block\.attentions\.0", "mid.attn_1"),
        ("resnets", "block"),
        (r"samplers\.0", "sample"),
        ("conv_shortcut", "nin_shortcut"),
        ("conv_norm_out", "norm_out"),
        ("group_norm", "norm"),
        (r"to_out\.0", "proj_out"),
        (r"to_([qkv])", r"\1"),
    ]
    renamed = {}
    for name in names:
        key = name
        for pattern, new in steps:
            key = re.sub(pattern, new, key)
        renamed[name] = f"first_stage_model.{key}"
    return renamed


def single_file_tensors(pipeline):
    """A Stable Diffusion 1 folder's tensors, under the names of a single file."""
    unet, vae = load_file(pipeline / UNET_WEIGHTS), load_file(pipeline / VAE_WEIGHTS)
    per_level = json.loads((pipeline / "unet/config.json").read_text())["layers_per_block"] + 1
    return (
        under(SD15, load_file(pipeline / ENCODER_WEIGHTS))
        | {key: unet[name] for name, key in original_unet_names(unet, per_level).items()}
        | {key: vae[name] for name, key in original_vae_names(vae).items()}
    )
