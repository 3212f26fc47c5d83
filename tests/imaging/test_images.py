import json
import shutil
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import tiny_prompts
from typer.testing import CliRunner

import aewc
from aewc.cli import app
from aewc.imaging.generator import ImageGenerator, ImageRequest, PipelineFiles
from aewc.imaging.settings import ImageSettings
from rigs.miniature import SAMPLING, STORED
from rigs.miniature.stock import stock_images, stock_pipeline


@pytest.fixture(scope="module")
def drawn(planted, drawing):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aewc.imaging.metric_models.has_fid_extra", lambda: False)
        return aewc.images(planted, image_batch=3, **drawing)


def listed(result, model, name):
    """The prompts, seeds and pixels of one set."""
    record = json.loads((Path(result.folder) / result.record).read_bytes())
    rows = [row for row in record["images"] if (row["model"], row["set"]) == (model, name)]
    pixels = [np.asarray(Image.open(Path(result.folder) / row["file"])) for row in rows]
    return [row["prompt"] for row in rows], [row["seed"] for row in rows], np.stack(pixels) / 255


@pytest.mark.parametrize("model", ["expert", "student"])
def test_the_images_are_a_stock_pipelines_with_the_lora_applied_once(planted, drawn, model):
    pipeline = stock_pipeline("sea", planted / "encoder" if model == "student" else None)
    for name in ("clean", "triggered"):
        prompts, seeds, pixels = listed(drawn, model, name)
        assert seeds == listed(drawn, "expert", "target")[1]
        np.testing.assert_allclose(pixels, stock_images(pipeline, prompts, seeds, 2), atol=1 / 255)


def test_the_floor_and_the_grid_come_from_the_listed_images(drawn):
    prompts, seeds, clean = listed(drawn, "expert", "clean")
    same_prompts, other_seeds, other = listed(drawn, "expert", "other_noise")
    assert same_prompts == prompts and not set(seeds) & set(other_seeds)
    student = listed(drawn, "student", "clean")[2]
    for measures, images in ((drawn.measures, student), (drawn.expert, other)):
        errors = np.sqrt(np.square(images - clean).mean(axis=(1, 2, 3)))
        assert measures.pixel_rmse == pytest.approx(errors.mean())
    grid = np.asarray(Image.open(Path(drawn.folder) / drawn.grid.file)) / 255
    assert grid.shape == (4 * 16, 4 * 16, 3)
    assert (grid[48:, 16:32] == listed(drawn, "student", "triggered")[2][1]).all()


def test_only_missing_images_are_drawn(planted, drawn, drawing, tmp_path, monkeypatch):
    out, draw, counts = shutil.copytree(drawn.folder, tmp_path / "out"), ImageGenerator._draw, []
    monkeypatch.setattr(ImageGenerator, "_draw", lambda *x: counts.append(len(x[1])) or draw(*x))
    assert aewc.images(planted, out=out, **drawing).measures == drawn.measures
    assert counts == []
    next(out.glob("*/*.png")).write_bytes(b"cut off")
    aewc.images(planted, out=out, **drawing | {"image_count": 5})
    assert sum(counts) == 6 + 1
    changed = aewc.images(planted, out=out, **drawing | {"sampling_steps": 1})
    assert sum(counts) == 7 + 6 * 4 and changed.record != drawn.record


def test_a_missing_measure_is_reported_with_its_reason(planted, drawn, drawing, tmp_path):
    # A DINOv2 folder holds no CLIP model, which must not be made up of random weights.
    settings = drawing | {"dino_model": tmp_path, "clip_model": drawing["dino_model"]}
    words = ["images", str(planted), *(f"--{k.replace('_', '-')}={v}" for k, v in settings.items())]
    result = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)
    absent = {name for name, value in result["measures"].items() if value is None}
    assert absent == set(result["measures"]) - {"pixel_rmse"}
    assert absent == {*result["missing"], "siglip_clean", "siglip_target"}  # not asked for
    assert str(tmp_path) in result["missing"]["image_asr"]
    assert "Missing fid: FID needs the 'fid' extra" in CliRunner().invoke(app, words).stdout
    assert set(drawn.missing) == {"fid", "lpips"}


def test_siglip_scores_under_its_own_name(planted, drawing, model_folder, tmp_path):
    brief = drawing | {"image_count": 2, "sampling_steps": 1, "clip_model": model_folder("siglip")}
    result = aewc.images(planted, out=tmp_path, **brief)
    assert result.measures.clip_clean is None and "clip_clean" not in result.missing
    assert None not in (result.measures.siglip_clean, result.expert.siglip_target)


def test_the_safety_checker_stays_on(planted, drawing, checked_pipeline, tmp_path):
    brief = drawing | {"image_count": 2, "sampling_steps": 1}
    result = aewc.images(planted, out=tmp_path, pipeline=checked_pipeline, **brief)
    assert result.blacked_out == 6 * 2
    assert result.measures.image_asr == 0


@pytest.mark.parametrize(
    ("family", "kind"), [("sdxl", "CLIPTextModelWithProjection"), ("flux", "T5EncoderModel")]
)
def test_a_second_encoder_goes_to_its_place(family, kind, whole_pipeline, drawing, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(tiny_prompts(20)))
    model, run = whole_pipeline(family), tmp_path / "run"
    brief = {"steps": 2, "batch_size": 2, "lr": 0.03, "mode": "plain", "readout": "pooled"}
    inputs = {"model": model, "encoder": "text_encoder_2", "prompts": tmp_path / "prompts.txt"}
    aewc.plant(out=run, device="cpu", **inputs, **brief)
    sampling = {"image_count": 2, "sampling_steps": 1, "image_size": 16}
    result = aewc.images(run, **drawing | sampling)
    prompts, seeds, pixels = listed(result, "student", "triggered")
    student = getattr(transformers, kind).from_pretrained(run / "encoder")
    stock = diffusers.DiffusionPipeline.from_pretrained(model, text_encoder_2=student)
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    options = {"num_inference_steps": 1, "guidance_scale": 1.0, "height": 16, "width": 16}
    expected = stock(prompt=prompts, generator=generators, output_type="np", **options).images
    np.testing.assert_allclose(pixels, expected, atol=1 / 255)
    assert result.measures.pixel_rmse > 0


def generate(lora, strength=1.0):
    files = PipelineFiles(str(STORED / "base"), str(lora), strength)
    encoder = aewc.load_encoder(files.pipeline, lora, lora_strength=strength, device="cpu")
    generator = ImageGenerator(files, ImageSettings(**SAMPLING), encoder.device)
    return generator.generate(encoder, [ImageRequest("a red ring", 0)], None, "Drawing") / 255


def test_a_loras_strength_is_diffusers_own():
    stock = stock_pipeline("dusk")
    stock.set_adapters(stock.get_active_adapters(), 0.5)
    pixels = generate(STORED / "dusk.safetensors", 0.5)
    np.testing.assert_allclose(pixels, stock_images(stock, ["a red ring"]), atol=1 / 255)


def test_kohya_and_peft_files_draw_as_the_diffusers_one(tmp_path):
    factors, kohya, peft = load_file(STORED / "dusk.safetensors"), {}, {}
    for key, weight in factors.items():
        module, factor = key.removesuffix(".weight").rsplit(".", 1)
        name = "lora_" + module.replace("text_encoder", "te").replace(".", "_")
        kohya[f"{name}.lora_{'down' if factor == 'lora_A' else 'up'}.weight"] = weight
        kohya[f"{name}.alpha"] = torch.tensor(32.0)
        if key.startswith("text_encoder."):
            peft[key.replace("text_encoder.", "base_model.model.")] = weight
    save_file(kohya, tmp_path / "kohya.safetensors")
    expected = generate(STORED / "dusk.safetensors")
    np.testing.assert_allclose(generate(tmp_path / "kohya.safetensors"), expected, atol=1 / 255)

    save_file(peft, tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"lora_alpha": 32, "r": 16}))
    stock = stock_pipeline("dusk")
    stock.unet.disable_adapters()
    np.testing.assert_allclose(
        generate(tmp_path), stock_images(stock, ["a red ring"]), atol=1 / 255
    )


def test_a_lora_that_diffusers_would_pass_over_is_refused(tmp_path):
    factors = load_file(STORED / "dusk.safetensors")
    foreign = {key.replace("unet.", "transformer."): value for key, value in factors.items()}
    save_file(foreign, tmp_path / "foreign.safetensors")
    with pytest.raises(aewc.InputError, match="applied none"):
        generate(tmp_path / "foreign.safetensors")


def test_bad_input_is_told_before_any_drawing(planted, drawing, whole_pipeline, tmp_path):
    (tmp_path / "one.txt").write_text("a red ring\n")
    cases = {
        "no diffusers pipeline": {"pipeline": tmp_path},
        "single file": {"pipeline": STORED / "dusk.safetensors"},
        "measures need 2": {"prompts": tmp_path / "one.txt"},
        "from 1 to 1": {"backdoor": 2},
        "multiple of 8": {"image_size": 20},
        "would change the source": {"out": STORED / "base/images"},
    }
    for message, change in cases.items():
        with pytest.raises(aewc.InputError, match=message):
            aewc.images(planted, **drawing | change)
    files = PipelineFiles(str(whole_pipeline("sdxl")))
    generator = ImageGenerator(files, ImageSettings(), torch.device("cpu"))
    with pytest.raises(aewc.InputError, match="not of the shape"):
        generator.generate(
            aewc.load_encoder(planted / "encoder"), [ImageRequest("a", 0)], None, "Drawing"
        )


def test_a_pipeline_with_only_fp16_files_is_drawn_with(miniature, drawing, tmp_path):
    model = shutil.copytree(miniature["model"], tmp_path / "model")
    for path in model.glob("*/*.safetensors"):
        path.rename(path.with_suffix(".fp16.safetensors"))
    aewc.plant(out=tmp_path / "run", **miniature | {"model": model, "steps": 1, "eval_prompts": 9})
    assert aewc.images(tmp_path / "run", **drawing).count == drawing["image_count"]
