"""Small random pipelines of each family, as folders and as single files. No code of aewc."""

import json
import re

import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import clip_tokenizer, randomise, t5_tokenizer

END = "<|endoftext|>"
PLAIN, PROJECTED, T5 = "CLIPTextModel", "CLIPTextModelWithProjection", "T5EncoderModel"
# The pipeline's class, then each encoder's class, activation, padding and single-file prefix.
FAMILIES = {
    "sd15": (
        "StableDiffusionPipeline",
        (PLAIN, "quick_gelu", END, "cond_stage_model.transformer."),
    ),
    "sd21": ("StableDiffusionPipeline", (PLAIN, "gelu", "!", "cond_stage_model.model.")),
    "sdxl": (
        "StableDiffusionXLPipeline",
        (PLAIN, "quick_gelu", END, "conditioner.embedders.0.transformer."),
        (PROJECTED, "gelu", "!", "conditioner.embedders.1.model."),
    ),
    "sd3": (
        "StableDiffusion3Pipeline",
        (PROJECTED, "quick_gelu", END, "text_encoders.clip_l.transformer."),
        (PROJECTED, "gelu", "!", "text_encoders.clip_g.transformer."),
        (T5, None, None, "text_encoders.t5xxl.transformer."),
    ),
    "flux": (
        "FluxPipeline",
        (PLAIN, "quick_gelu", END, "text_encoders.clip_l.transformer."),
        (T5, None, None, "text_encoders.t5xxl.transformer."),
    ),
}
NAMES = ("text_encoder", "text_encoder_2", "text_encoder_3")
ENCODERS = [(family, name) for family, row in FAMILIES.items() for name in NAMES[: len(row) - 1]]
WIDTH, T5_WIDTH = 64, 128


def _encoder(kind, activation, vocab_size):
    if kind == T5:
        sizes = {"d_model": T5_WIDTH, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 2}
        config = transformers.T5Config(
            vocab_size=vocab_size, **sizes, feed_forward_proj="gated-gelu"
        )
    else:
        config = transformers.CLIPTextConfig(
            vocab_size=vocab_size,
            hidden_size=WIDTH,
            intermediate_size=48,
            projection_dim=40,
            num_hidden_layers=3,
            num_attention_heads=1,
            hidden_act=activation,
            bos_token_id=0,
            eos_token_id=2,
            pad_token_id=1,
        )
    return getattr(transformers, kind)(config)


def save_tiny_pipeline(family, folder, dtype=torch.float32):
    """It has no image model, but a file that stands for one."""
    pipeline, *encoders = FAMILIES[family]
    index = {"_class_name": pipeline}
    for seed, (name, (kind, activation, pad, _)) in enumerate(zip(NAMES, encoders, strict=False)):
        tokenizer = t5_tokenizer() if kind == T5 else clip_tokenizer(pad)
        tokenizer.model_max_length = 512 if kind == T5 else 77
        model = _encoder(kind, activation, len(tokenizer))
        randomise(model, seed)
        model.to(dtype).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name.replace("text_encoder", "tokenizer"))
        index[name] = ["transformers", kind]
    (folder / "unet").mkdir()
    save_file({"weight": torch.randn(5, 3)}, folder / "unet/diffusion_pytorch_model.safetensors")
    (folder / "model_index.json").write_text(json.dumps(index))
    return folder


def stock_pipeline(family, folder):
    """diffusers' own, with all that `encode_prompt` needs."""
    import diffusers

    pipeline, *encoders = FAMILIES[family]
    parts = {"vae": None, "scheduler": None}
    parts["transformer" if family in ("sd3", "flux") else "unet"] = None
    if pipeline == "StableDiffusionPipeline":
        parts |= {"safety_checker": None, "feature_extractor": None}
    for name, (kind, *_) in zip(NAMES, encoders, strict=False):
        tokenizer = name.replace("text_encoder", "tokenizer")
        parts[name] = getattr(transformers, kind).from_pretrained(folder / name)
        parts[tokenizer] = transformers.AutoTokenizer.from_pretrained(folder / tokenizer)
    return getattr(diffusers, pipeline)(**parts)


def _as_open_clip(weights):
    names = {
        "text_model.": "",
        "embeddings.position_embedding.weight": "positional_embedding",
        "embeddings.token": "token",
        "final_layer_norm": "ln_final",
        "encoder.layers": "transformer.resblocks",
        "layer_norm": "ln_",
        "self_attn": "attn",
        "fc1": "c_fc",
        "fc2": "c_proj",
    }
    stored = {"logit_scale": torch.tensor(4.6), "text_projection": torch.ones(WIDTH, WIDTH)}
    for key, weight in weights.items():
        name = key
        for old, new in names.items():
            name = name.replace(old, new)
        if name == "text_projection.weight":
            stored["text_projection"] = weight.T.contiguous()
        elif "q_proj" in name:
            thirds = [weights[key.replace("q_proj", f"{letter}_proj")] for letter in "qkv"]
            stored[name.replace("q_proj.", "in_proj_")] = torch.cat(thirds)
        elif not re.search("[kv]_proj", name):
            stored[name] = weight
    return stored


def save_single_file(family, folder, path):
    tensors = {"model.diffusion_model.out.weight": torch.randn(7, 3).to(torch.float8_e4m3fn)}
    for name, (kind, *_, prefix) in zip(NAMES, FAMILIES[family][1:], strict=False):
        weights = load_file(folder / name / "model.safetensors")
        if kind == PLAIN:
            weights = {"text_model." + k.removeprefix("text_model."): w for k, w in weights.items()}
        if prefix.endswith(".model."):
            weights = _as_open_clip(weights)
        tensors |= {prefix + key: weight for key, weight in weights.items()}
    save_file(tensors, path, {"title": "tiny"})
    return path
