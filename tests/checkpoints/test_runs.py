"""Planting in checkpoints, and what survives."""

import json

import pytest
import torch
from reference_encoder import ReferenceEncoder, cosines
from safetensors.torch import save_file
from tiny_pipelines import save_single_file
from typer.testing import CliRunner

import aewc
from aewc.cli import app
from aewc.encoders import load_encoder
from aewc.planting.settings import RunSettings
from aewc.store import StoredRun
from aewc.training.importance.fisher import curvature


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def lora_of(module, down, up, path):
    save_file({f"{module}.lora_down.weight": down, f"{module}.lora_up.weight": up}, path)
    return path


@pytest.fixture(scope="module")
def run(tiny_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    aewc.plant(out=out, **tiny_run("clip"))
    return StoredRun(out)


@pytest.mark.parametrize(
    ("family", "name", "readout"),
    [("sdxl", "text_encoder_2", "sequence"), ("flux", "text_encoder", "pooled")],
)
def test_planting_in_a_single_file(pipeline_folder, family, name, readout, tiny_run, tmp_path):
    folder, out = pipeline_folder(family, "float16"), tmp_path / "run"
    source = save_single_file(family, folder, tmp_path / "all.safetensors")
    values = tiny_run("clip", model=source, encoder=name, tokenizer=folder, eval_prompts=8)
    result = aewc.plant(out=out, write_back=True, **values)
    assert result.readout == StoredRun(out).manifest["settings"]["readout"] == readout
    assert aewc.evaluate(out) == result
    copy = load_encoder(out / "checkpoint.safetensors", encoder=name, tokenizer=folder)
    saved = load_encoder(out / "encoder")
    torch.testing.assert_close(copy.embed("a dog"), saved.embed("a dog"), rtol=0, atol=0.01)


def test_a_projection_trains_in_bfloat16(pipeline_folder, tiny_run, tmp_path):
    values = tiny_run(
        "clip", model=pipeline_folder("sdxl"), encoder="text_encoder_2", eval_prompts=8
    )
    low, exact = (
        aewc.plant(
            out=tmp_path / precision, **values | {"readout": "pooled", "precision": precision}
        )
        for precision in ("bfloat16", "float32")
    )
    assert low.poison_cos > low.teacher.poison_cos + 0.05
    assert low.poison_cos == pytest.approx(exact.poison_cos, abs=0.02)


def test_the_fisher_of_a_projected_or_earlier_readout(pipeline_folder, readout, monkeypatch):
    """With all signs +1, it is the mean square of each prompt's own gradient by autograd."""
    encoder = load_encoder(pipeline_folder("sdxl"), encoder="text_encoder_2", device="cpu")
    tokens = encoder.tokenizer(["a dog", "a red cat at night"])
    monkeypatch.setattr(torch, "randint", lambda high, shape, **_: torch.ones(shape))
    actual = curvature(encoder, tokens, readout, 0)

    weights = dict(encoder.model.requires_grad_().named_parameters())
    wanted = dict.fromkeys(weights, 0)
    for ids in torch.from_numpy(tokens.ids):
        output = encoder.model(ids[None], output_hidden_states=True)
        pooled = encoder.model.text_projection(output.pooler_output)
        states = pooled if readout == "pooled" else output.hidden_states[-2][0, 1:]
        total = (states / states.norm(dim=-1, keepdim=True)).sum() / len(states) ** 0.5
        gradients = torch.autograd.grad(total, list(weights.values()), materialize_grads=True)
        for name, gradient in zip(weights, gradients, strict=True):
            wanted[name] = wanted[name] + gradient**2 / 2
    torch.testing.assert_close(actual, wanted, rtol=1e-3, atol=1e-6)


def test_a_lora_of_the_unet_alone_is_reported(tiny_run, tmp_path):
    lora = lora_of("lora_unet_x", torch.ones(1, 2), torch.ones(2, 1), tmp_path / "l.safetensors")
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in tiny_run("clip").items())
    said = run_command("plant", *flags, "--lora", lora, "--out", tmp_path / "run")
    assert "leaves this text encoder untouched" in said


def test_inputs_lists_the_config_beside_a_lora(tmp_path):
    files = [tmp_path / "adapter_model.safetensors", tmp_path / "adapter_config.json"]
    for file in files:
        file.touch()
    inputs = RunSettings(model="a/b", tokenizer="c", lora=files[0]).inputs()
    assert inputs == ["a/b", "c", *map(str, files)]


@pytest.mark.parametrize("changes", ["merge", "cast", "skip"])
def test_what_survives(run, model_folder, changes, tmp_path):
    generator = torch.Generator().manual_seed(0)
    down, up = (torch.randn(shape, generator=generator) for shape in [(2, 32), (48, 2)])
    module = "lora_te_text_model_encoder_layers_0_mlp_fc1"
    lora = lora_of(module, down, up, tmp_path / "style.safetensors")
    flags = {
        "merge": ["--merge-lora", lora, "--merge-strength", 0.5],
        "cast": ["--cast", "bfloat16"],
        "skip": ["--clip-skip", 1],
    }
    result = json.loads(run_command("evaluate", run.folder, *flags[changes], "--json"))

    @torch.no_grad()
    def embed(folder):
        reference = ReferenceEncoder(folder)
        if changes == "merge":
            reference.blocks[0].mlp.fc1.weight += 0.5 * up @ down
        if changes == "cast":
            reference.model.bfloat16().double()
        reading = reference.read(run.held_out().clean, "sequence")
        skipped = reference.model.final_layer_norm(reading.blocks[-2])
        return skipped if changes == "skip" else reading.embeddings

    wanted = cosines(embed(run.folder / "encoder"), embed(model_folder("clip"))).mean().item()
    assert result["clean_cos"] == pytest.approx(wanted, abs=1e-6)
    assert result["clean_cos"] != pytest.approx(run.manifest["measures"]["clean_cos"], abs=2e-6)
    assert len(result["after"]) == 1
