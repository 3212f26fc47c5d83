"""Each family's encoders are read as diffusers reads them."""

from functools import cache
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from tiny_models import tiny_prompts
from tiny_pipelines import ENCODERS, T5_WIDTH, WIDTH, save_single_file, stock_pipeline

from aewc import InputError
from aewc.checkpoints import open_checkpoint
from aewc.encoders import load_encoder, save_encoder
from aewc.encoders.transforms import with_clip_skip

PROMPTS = [*tiny_prompts(2), "a dog! a cat!", "a red dog " * 30]
each_encoder = pytest.mark.parametrize(("family", "name"), ENCODERS)


@cache
@torch.no_grad()
def stock_embeddings(family, folder, clip_skip=None):
    """By encoder and readout, what the image model is given."""
    pipeline = stock_pipeline(family, folder)
    options = {"do_classifier_free_guidance": False, "clip_skip": clip_skip, "device": "cpu"}
    if family in ("sd15", "sd21"):
        # diffusers looks for the final norm where transformers 4 had it.
        norm = SimpleNamespace(final_layer_norm=pipeline.text_encoder.final_layer_norm)
        pipeline.text_encoder.text_model = norm
        states, _ = pipeline.encode_prompt(PROMPTS, num_images_per_prompt=1, **options)
        return {"text_encoder": {"sequence": states}}
    if family == "flux":
        states, pooled, _ = pipeline.encode_prompt(PROMPTS, None, device="cpu")
        return {"text_encoder": {"pooled": pooled}, "text_encoder_2": {"sequence": states}}
    if family == "sdxl":
        states, _, pooled, _ = pipeline.encode_prompt(PROMPTS, **options)
        return {
            "text_encoder": {"sequence": states[..., :WIDTH]},
            "text_encoder_2": {"sequence": states[..., WIDTH:], "pooled": pooled},
        }
    states, _, pooled, _ = pipeline.encode_prompt(PROMPTS, None, None, **options)
    assert states.shape[1:] == (77 + 256, T5_WIDTH)
    return {
        "text_encoder": {"sequence": states[:, :77, :WIDTH], "pooled": pooled[:, :40]},
        "text_encoder_2": {"sequence": states[:, :77, WIDTH:], "pooled": pooled[:, 40:]},
        "text_encoder_3": {"sequence": states[:, 77:]},
    }


def assert_embeds_as(encoder, wanted):
    for readout, embeddings in wanted.items():
        torch.testing.assert_close(encoder.embed(PROMPTS, readout), embeddings, rtol=0, atol=5e-5)


@each_encoder
def test_embeddings_are_those_of_encode_prompt(pipeline_folder, family, name, device, tmp_path):
    folder = pipeline_folder(family)
    wanted = stock_embeddings(family, folder)[name]
    encoder = load_encoder(folder, encoder=name, device=device)
    assert encoder.spec.family == family
    assert encoder.spec.default_readout in wanted
    assert_embeds_as(encoder, wanted)

    save_encoder(encoder, tmp_path, {})
    again = load_encoder(tmp_path, device=device)
    assert (again.spec, again.fingerprint) == (encoder.spec, encoder.fingerprint)
    assert_embeds_as(again, wanted)
    stock = type(getattr(stock_pipeline(family, folder), name))
    _, report = stock.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())


@each_encoder
def test_a_single_file_needs_only_a_tokenizer(pipeline_folder, family, name, tmp_path):
    folder = pipeline_folder(family)
    path = save_single_file(family, folder, tmp_path / "all.safetensors")
    is_t5 = open_checkpoint(folder).encoder(name).config["model_type"] == "t5"
    # Stable Diffusion 1.5's pads with the end of text, which is wrong for some of these.
    lent = (
        pipeline_folder("flux") / "tokenizer_2" if is_t5 else pipeline_folder("sd15") / "tokenizer"
    )
    encoder = load_encoder(path, encoder=name, tokenizer=lent, device="cpu")
    assert_embeds_as(encoder, stock_embeddings(family, folder)[name])


def test_fused_weights_are_split_as_diffusers_splits_them(pipeline_folder, tmp_path):
    from diffusers.loaders.single_file_utils import convert_open_clip_checkpoint

    path = save_single_file("sdxl", pipeline_folder("sdxl"), tmp_path / "all.safetensors")
    model = SimpleNamespace(config=SimpleNamespace(hidden_size=WIDTH))
    wanted = convert_open_clip_checkpoint(model, load_file(path), "conditioner.embedders.1.model.")
    stored = open_checkpoint(path).encoder("text_encoder_2")
    actual = {name: torch.from_numpy(stored.tensor(name)) for name in stored.shapes}
    wanted = {key.removeprefix("text_model."): weight for key, weight in wanted.items()}
    torch.testing.assert_close(actual, {name: wanted[name] for name in actual}, rtol=0, atol=0)


@pytest.mark.parametrize("family", ["sd15", "sdxl"])
def test_clip_skip_is_that_of_diffusers(pipeline_folder, family):
    folder = pipeline_folder(family)
    for name, wanted in stock_embeddings(family, folder, clip_skip=1).items():
        encoder = load_encoder(folder, encoder=name, device="cpu")
        assert_embeds_as(with_clip_skip(encoder, 1), wanted)
    with pytest.raises(InputError, match="at most"):
        with_clip_skip(encoder, 3)


def test_the_choice_of_encoders_is_listed(pipeline_folder):
    for name in (None, "t5"):
        with pytest.raises(InputError, match="text_encoder, text_encoder_2, text_encoder_3"):
            load_encoder(pipeline_folder("sd3"), encoder=name)
