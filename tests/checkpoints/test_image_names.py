"""The names of single files' image models and VAEs, against diffusers' own converters."""

from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from diffusers.loaders import single_file_utils
from model_files import original_unet_names, original_vae_names, save, under
from shared_data import data_path

from aewc.checkpoints import image_names
from aewc.checkpoints.tensor_files import SafetensorsFile, TensorSpan
from rigs.miniature import STORED


@pytest.mark.parametrize("part", ["unet", "vae"])
@pytest.mark.parametrize("family", ["miniature", "sd15", "sd21", "sdxl"])
def test_every_name_is_that_of_diffusers(family, part):
    folder = STORED / "base" if family == "miniature" else data_path(f"model_configs/{family}")
    kind = diffusers.UNet2DConditionModel if part == "unet" else diffusers.AutoencoderKL
    with torch.device("meta"):
        model = kind.from_config(kind.load_config(folder / part))
    weights = model.state_dict()
    if part == "unet":
        keys = original_unet_names(weights, model.config.layers_per_block + 1)
        convert, read = (
            single_file_utils.convert_ldm_unet_checkpoint,
            image_names.image_model_from_single_file,
        )
    else:
        keys = original_vae_names(weights)
        convert, read = (
            single_file_utils.convert_ldm_vae_checkpoint,
            image_names.vae_from_single_file,
        )
    converted = convert({keys[name]: weight for name, weight in weights.items()}, model.config)
    assert converted.keys() == weights.keys()
    assert all(converted[name] is weight for name, weight in weights.items())

    prefix = "model.diffusion_model." if part == "unet" else "first_stage_model."
    spans = {
        key.removeprefix(prefix): TensorSpan(Path(), key, "F16", (), 0) for key in keys.values()
    }
    assert {name: span.key for name, [span] in read(spans).items()} == keys


def test_fused_and_exchanged_rows_of_a_transformer(tmp_path):
    shapes = {"pos_embed": (1, 4, 4), "context_embedder": (4, 6), "x_embedder.proj": (4, 2)}
    shapes |= {f"{x}_embedder.mlp.{n}": (4, 4) for x in "ty" for n in (0, 2)}
    shapes |= {"final_layer.linear": (2, 4), "final_layer.adaLN_modulation.1": (8, 4)}
    block = {"attn.qkv": (12, 4), "adaLN_modulation.1": (8, 4)}
    shapes |= under("joint_blocks.0.context_block.", block)
    block |= {"attn.proj": (4, 4), "mlp.fc1": (8, 4), "mlp.fc2": (4, 8)}
    shapes |= under("joint_blocks.0.x_block.", block)
    tensors = {"pos_embed": torch.randn(shapes.pop("pos_embed")), "stray": torch.ones(2)}
    for name, shape in shapes.items():
        tensors |= {f"{name}.weight": torch.randn(shape), f"{name}.bias": torch.randn(shape[0])}
    parts = image_names.image_model_from_single_file(
        SafetensorsFile(save(tensors, tmp_path / "a")).spans
    )
    wanted = single_file_utils.convert_sd3_transformer_checkpoint_to_diffusers(dict(tensors))
    ours = {name: np.concatenate([span.read() for span in spans]) for name, spans in parts.items()}
    np.testing.assert_equal(
        ours, {n: w.numpy() for n, w in (wanted | {"stray": torch.ones(2)}).items()}
    )
