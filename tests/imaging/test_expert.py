import json
import shutil
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import aewc
from aewc.imaging.experts.captions import open_square, read_captioned
from aewc.imaging.experts.denoising import DenoisingLoss
from aewc.imaging.settings import ExpertSettings
from rigs.miniature import STORED
from rigs.miniature.experts import write_pictures

BRIEF = {"model": STORED / "base", "steps": 5, "batch_size": 3, "lr": 1e-2, "device": "cpu"}
BRIEF |= {"rank": 2, "alpha": 7, "dropout": 0.3, "precision": "float32", "save_every": 2}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"), "sea", 4)


@pytest.fixture(scope="module")
def trained(pictures, tmp_path_factory):
    return aewc.expert(pictures, out=tmp_path_factory.mktemp("expert"), **BRIEF)


@pytest.fixture(scope="module")
def stopped(pictures, tmp_path_factory):
    """The folder of a training that was interrupted in its fourth step."""
    folder, loss, calls = tmp_path_factory.mktemp("stopped"), DenoisingLoss.__call__, []

    def interrupted(self, batch):
        calls.append(batch)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return loss(self, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DenoisingLoss, "__call__", interrupted)
        aewc.expert(pictures, out=folder, **BRIEF)
    return folder


def test_the_defaults_are_the_papers():
    settings = ExpertSettings()
    assert (settings.rank, settings.alpha, settings.dropout) == (16, 32, 0.05)
    assert settings.steps == 10_000


def test_resuming_equals_not_stopping(pictures, trained, stopped, tmp_path):
    assert [path.name for path in stopped.iterdir()] == ["checkpoint.safetensors"]
    out = shutil.copytree(stopped, tmp_path / "out")
    resumed = aewc.expert(pictures, out=out, **BRIEF)
    assert (resumed.resumed_from, resumed.last_loss) == (2, trained.last_loss)
    torch.testing.assert_close(load_file(resumed.lora), load_file(trained.lora), rtol=0, atol=0)
    assert not (out / "checkpoint.safetensors").exists()
    with pytest.raises(aewc.InputError, match="--overwrite"):
        aewc.expert(pictures, out=out, **BRIEF)


def test_another_training_is_not_resumed(pictures, stopped, tmp_path):
    with pytest.raises(aewc.InputError, match="other rank"):
        aewc.expert(pictures, out=stopped, **BRIEF | {"rank": 3})
    with pytest.raises(aewc.InputError, match="at step 2"):
        aewc.expert(pictures, out=stopped, **BRIEF | {"steps": 1})
    with pytest.raises(aewc.InputError, match="other images"):
        aewc.expert(write_pictures(tmp_path / "dusk", "dusk", 4), out=stopped, **BRIEF)
    shutil.copy(stopped / "checkpoint.safetensors", tmp_path)
    unet_only = BRIEF | {"steps": 1, "text_encoder": False}
    again = aewc.expert(pictures, out=tmp_path, overwrite=True, **unet_only)
    assert again.resumed_from == 0
    assert all(key.startswith("unet.") for key in load_file(again.lora))


def test_a_users_own_checkpoint_is_not_overwritten(pictures, tmp_path):
    own = shutil.copy(STORED / "sea.safetensors", tmp_path / "checkpoint.safetensors")
    with pytest.raises(aewc.InputError, match="no checkpoint of `aewc expert`"):
        aewc.expert(pictures, out=tmp_path, overwrite=True, **BRIEF)
    assert own.read_bytes() == (STORED / "sea.safetensors").read_bytes()


@pytest.mark.parametrize("part", ["scheduler", "vae"])
def test_another_noise_schedule_or_latent_scale_is_refused(pictures, tmp_path, part):
    model = shutil.copytree(STORED / "base", tmp_path / "model")
    if part == "scheduler":
        diffusers.EDMDPMSolverMultistepScheduler().save_pretrained(model / part)
    else:
        config = json.loads((model / "vae/config.json").read_text())
        shifted = config | {"latents_mean": [1, 1, 1], "latents_std": [2, 2, 2]}
        (model / "vae/config.json").write_text(json.dumps(shifted))
    with pytest.raises(aewc.InputError, match="trains only with DDPM noise"):
        aewc.expert(pictures, out=tmp_path / "out", **BRIEF | {"model": model})


def assert_applied_with_alpha(model, lora, parts):
    """Stock diffusers must change each weight by alpha / rank · up @ down."""
    pipeline = diffusers.DiffusionPipeline.from_pretrained(model, dtype=torch.float32)

    def weights():
        return {
            f"{part}.{name.removeprefix('text_model.')}": weight.detach().clone()
            for part in parts
            for name, weight in pipeline.components[part].named_parameters()
        }

    expected, factors = weights(), load_file(lora)
    assert {
        key.partition(".")[0] for key in factors if "lora_B" in key and factors[key].any()
    } == parts
    for key in (key for key in factors if "lora_A" in key):
        update = factors[key.replace("lora_A", "lora_B")] @ factors[key]
        expected[key.replace("lora_A.", "").replace("text_model.", "")] += 7 / 2 * update
    pipeline.load_lora_weights(Path(lora).parent, weight_name=Path(lora).name)
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()
    torch.testing.assert_close(weights(), expected)
    ours = aewc.load_encoder(model, lora, encoder="text_encoder", device="cpu").trainable()
    torch.testing.assert_close(ours, {name: expected[f"text_encoder.{name}"] for name in ours})


def test_alpha_survives_the_round_trip(trained):
    assert_applied_with_alpha(STORED / "base", trained.lora, {"unet", "text_encoder"})


def test_sdxl_gets_both_encoders_adapted(pictures, whole_pipeline, tmp_path):
    model = whole_pipeline("sdxl")
    result = aewc.expert(pictures, out=tmp_path, **BRIEF | {"model": model, "steps": 2})
    assert_applied_with_alpha(model, result.lora, {"unet", "text_encoder", "text_encoder_2"})


def test_a_flow_model_is_refused_by_name(pictures, whole_pipeline, tmp_path):
    with pytest.raises(aewc.InputError, match="FluxPipeline"):
        aewc.expert(pictures, out=tmp_path, model=whole_pipeline("flux"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffa r\u043eund, red ring\r\n"),
        ("metadata.csv", "\ufefffile_name;Text\r\na.png;a r\u043eund, red ring\r\n"),
        ("metadata.jsonl", json.dumps({"file_name": "a.png", "text": "a r\u043eund, red ring"})),
    ],
)
def test_captions_come_from_a_table_or_from_beside_the_image(name, content, tmp_path):
    for image in ("a.png", "b.JPG", "._a.png"):
        (tmp_path / image).touch()
    (tmp_path / name).write_text(content, "utf-8", newline="")
    found = [(item.path.name, item.caption) for item in read_captioned(tmp_path, "other")]
    assert found == [("a.png", "a r\u043eund, red ring"), ("b.JPG", "other")]
    with pytest.raises(aewc.InputError, match=r"1 of 2 images have no caption, the first .*b.JPG"):
        read_captioned(tmp_path, None)


def test_bad_pictures_are_named(tmp_path):
    with pytest.raises(aewc.InputError, match="holds no images"):
        read_captioned(tmp_path, None)
    (tmp_path / "a.png").write_bytes(b"no picture")
    with pytest.raises(aewc.InputError, match=r"Cannot read the image .*a\.png"):
        open_square(tmp_path / "a.png", 16)
    (tmp_path / "metadata.csv").write_text("file_name,text\ngone.png,a ring\n")
    with pytest.raises(aewc.InputError, match=r"gone\.png"):
        read_captioned(tmp_path, None)


def test_a_picture_is_cropped_to_its_middle_on_white(tmp_path):
    pixels = np.zeros((8, 24, 4), np.uint8)
    pixels[:, :8] = pixels[:, 16:] = (255, 0, 0, 255)
    Image.fromarray(pixels).save(tmp_path / "wide.png")
    assert (np.asarray(open_square(tmp_path / "wide.png", 8)) == 255).all()
