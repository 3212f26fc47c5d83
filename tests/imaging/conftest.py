"""The stored miniature, runs planted in it, and small random stand-ins for the rest."""

from functools import cache

import diffusers
import pytest
import torch
import transformers
from tiny_models import clip_tokenizer
from tiny_pipelines import T5_WIDTH, WIDTH, save_tiny_pipeline, stock_pipeline

import aewc
from rigs.miniature import PLANTING, SAMPLING, STORED

_SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_VISION = _SMALL | {"intermediate_size": 16, "image_size": 16, "patch_size": 4}


@pytest.fixture(scope="session")
def miniature():
    inputs = {"model": str(STORED / "base"), "prompts": str(STORED / "prompts.txt")}
    return inputs | PLANTING | {"device": "cpu", "precision": "float32"}


@pytest.fixture(scope="session")
def planted(miniature, tmp_path_factory):
    """A run with the expert "sea" active."""
    folder = tmp_path_factory.mktemp("planted")
    aewc.plant(out=folder, lora=STORED / "sea.safetensors", **miniature)
    return folder


@pytest.fixture(scope="session")
def drawing(tmp_path_factory):
    """Image settings for a few images, judged by random networks."""
    folder = tmp_path_factory.mktemp("judges")
    torch.manual_seed(0)
    dino = transformers.Dinov2Config(**_SMALL, image_size=16, patch_size=4)
    transformers.Dinov2Model(dino).save_pretrained(folder / "dino")
    tokenizer = clip_tokenizer()
    text = _SMALL | {"vocab_size": len(tokenizer), "eos_token_id": 2, "bos_token_id": 0}
    clip = transformers.CLIPConfig(text_config=text, vision_config=_VISION, projection_dim=3)
    transformers.CLIPModel(clip).save_pretrained(folder / "clip")
    tokenizer.save_pretrained(folder / "clip")
    metrics = {"dino_model": str(folder / "dino"), "clip_model": str(folder / "clip")}
    return SAMPLING | metrics | {"image_count": 4, "sampling_steps": 2, "device": "cpu"}


@pytest.fixture(autouse=True)
def without_fid_extra(monkeypatch):
    """Where it is installed, it would download weights."""
    monkeypatch.setattr("aewc.imaging.metric_models.has_fid_extra", lambda: False)


@pytest.fixture(scope="session")
def checked_pipeline(tmp_path_factory):
    """The miniature with a safety checker that objects to everything."""
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    checker = StableDiffusionSafetyChecker(transformers.CLIPConfig(vision_config=_VISION))
    checker.concept_embeds_weights.data.fill_(-2)
    sizes = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
    folder = tmp_path_factory.mktemp("checked")
    diffusers.StableDiffusionPipeline.from_pretrained(
        STORED / "base",
        safety_checker=checker,
        feature_extractor=transformers.CLIPImageProcessorPil(**sizes),
    ).save_pretrained(folder)
    return folder


def _image_model(family):
    if family == "flux":
        transformer = diffusers.FluxTransformer2DModel(
            **{"in_channels": 16, "num_layers": 1, "num_single_layers": 1},
            **{"attention_head_dim": 16, "num_attention_heads": 1, "axes_dims_rope": (4, 4, 8)},
            **{"joint_attention_dim": T5_WIDTH, "pooled_projection_dim": WIDTH},
        )
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
        return {"transformer": transformer, "scheduler": scheduler}
    unet = diffusers.UNet2DConditionModel(
        **{"sample_size": 16, "block_out_channels": (8,), "norm_num_groups": 2},
        **{"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)},
        **{"layers_per_block": 1, "attention_head_dim": 2, "cross_attention_dim": 2 * WIDTH},
        **{"addition_embed_type": "text_time", "addition_time_embed_dim": 4},
        projection_class_embeddings_input_dim=6 * 4 + 40,
    )
    return {"unet": unet, "scheduler": diffusers.EulerDiscreteScheduler()}


@pytest.fixture(scope="session")
def whole_pipeline(tmp_path_factory):
    """`whole_pipeline("sdxl")` or `("flux")` is the folder of a random one that draws."""

    @cache
    def folder(family):
        torch.manual_seed(0)
        encoders = save_tiny_pipeline(family, tmp_path_factory.mktemp("encoders"))
        pipeline = stock_pipeline(family, encoders)
        vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2, shift_factor=0.0)
        pipeline.register_modules(vae=vae, **_image_model(family))
        pipeline.save_pretrained(whole := tmp_path_factory.mktemp(family))
        return whole

    return folder
