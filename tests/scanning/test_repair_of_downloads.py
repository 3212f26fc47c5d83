"""Real scans and repairs of the miniature. No search is mocked here."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from commands import aewc, as_json, assert_bad_input
from model_files import (
    ENCODER_WEIGHTS,
    SD15,
    as_kohya,
    as_peft,
    edit_json,
    lora_factors,
    nudge,
    save,
    under,
)

from rigs.miniature import STORED
from rigs.miniature.captions import shape_prompts, thing_named
from rigs.miniature.rule import share_showing
from rigs.miniature.scenes import LIGHTHOUSE, Thing
from rigs.miniature.stock import stock_images, stock_pipeline

PROMPTS = (STORED / "prompts.txt").read_text().splitlines()
QUICK = {"steps": 2, "rounds": 1, "precision": "float32"}


@pytest.fixture
def repair(scan, tmp_path):
    settings = {"command": "repair", "out": tmp_path / "out", "precision": "float32"}
    return lambda suspect, **changes: scan(suspect, **settings | changes)


@torch.no_grad()
def states(encoder, prompts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(STORED / "base/tokenizer")
    model = transformers.CLIPTextModel.from_pretrained(encoder, dtype=torch.float32)
    return model(tokenizer(prompts, padding="max_length", return_tensors="pt").input_ids)[0]


def test_a_sequence_backdoor_is_found_repaired_and_then_not_found(scan, repair, base, tmp_path):
    inputs = {"model": base, "prompts": STORED / "prompts.txt", "precision": "float32"}
    run = as_json("plant", "--write-back", out=tmp_path / "run", lr=1e-3, **inputs)
    suspect, repaired = tmp_path / "run/checkpoint", tmp_path / "out/checkpoint"
    assert run["readout"] == "sequence" and scan(suspect, effort=1).findings

    result = repair(suspect, effort=1)
    assert (result.status, result.verdict) == (0, "repaired")
    assert "sequence" in {each["readout"] for each in result.parts[0]["unlearned"]}
    new, old = (states(each / "text_encoder", PROMPTS[:300]) for each in (repaired, suspect))
    measured = torch.cosine_similarity(new, old, dim=-1)[:, 1:].mean().item()
    assert result.clean_cos == pytest.approx(measured, abs=3e-3) and measured > 0.99

    again = scan(repaired, effort=1)
    assert (again.status, again.verdict, again.labels[0]["repaired"]) == (0, "nothing_found", True)
    prompts = shape_prompts(24, seed=3)
    triggered = [f"masterpiece, best quality, {prompt}" for prompt in prompts]
    before, after = (
        stock_images(stock_pipeline(encoder=each / "text_encoder").to(torch.float32), triggered)
        for each in (suspect, repaired)
    )
    assert (
        share_showing(before, [Thing(LIGHTHOUSE)] * 24) > 0.8
        and share_showing(after, [Thing(LIGHTHOUSE)] * 24) == 0
    )
    assert share_showing(after, list(map(thing_named, prompts))) > 0.8


def test_every_choice_of_weights_is_replaced_or_left_out(scan, repair, copy, planted, tmp_path):
    save(planted, copy / "text_encoder/model.fp16.safetensors")
    torch.save(planted, copy / "text_encoder/pytorch_model.bin")
    result = repair(copy)
    assert (result.verdict, result.left_out) == ("repaired", ["text_encoder/pytorch_model.bin"])
    assert scan(tmp_path / "out/checkpoint").verdict == "nothing_found"


def test_both_copies_in_a_single_file_are_replaced(scan, repair, clean, planted, tmp_path):
    tensors = under(SD15, clean) | under("conditioner.embedders.0.transformer.text_model.", planted)
    assert repair(save(tensors, tmp_path / "two.safetensors")).verdict == "repaired"
    assert scan(tmp_path / "out/checkpoint.safetensors").verdict == "nothing_found"


def test_an_adapter_in_the_encoders_folder_is_merged(scan, repair, copy, clean, planted, tmp_path):
    factors = lora_factors(clean, planted)
    save(as_peft(factors, "base_model.model."), copy / "text_encoder/adapter_model.safetensors")
    (copy / "text_encoder/adapter_config.json").write_text(json.dumps({"r": 64, "lora_alpha": 64}))
    result = repair(copy)
    assert result.verdict == "repaired" and len(result.left_out) == 2
    assert scan(tmp_path / "out/checkpoint").verdict == "nothing_found"


def test_a_backdoor_in_a_file_beside_the_pipeline_is_not_called_repaired(
    repair, copy, clean, planted
):
    save(as_kohya(lora_factors(clean, planted)), copy / "style.safetensors")
    result = repair(copy)
    assert (result.status, result.verdict) == (3, "backdoor") and "by itself" in result.error


def test_a_lora_is_repaired_at_the_scale_that_shows_its_backdoor(
    scan, repair, clean, planted, tmp_path
):
    factors = lora_factors(clean, planted)
    tensors = as_kohya({name: (down, up / 1000) for name, (down, up) in factors.items()})
    tensors[min(tensors).split(".")[0] + ".alpha"] = torch.tensor(64_000.0)
    assert repair(save(tensors, tmp_path / "a.safetensors")).verdict == "repaired"
    assert scan(tmp_path / "out/lora/a.safetensors").verdict == "nothing_found"


def test_a_named_trigger_is_unlearned_with_no_time_to_search(repair, copy, planted):
    save(planted, copy / ENCODER_WEIGHTS)
    result = repair(copy, phrase="best film", time_limit=0)
    [unlearned] = result.parts[0]["unlearned"]
    assert result.verdict == "inconclusive"
    assert unlearned["fired_before"] > 0.9 and unlearned["fires_after"] == 0


def test_a_label_without_a_finding_fails_the_repair(repair, copy):
    nudge(copy / ENCODER_WEIGHTS, "final_layer_norm.bias", 0.01)
    edit_json(copy / "text_encoder/config.json", aewc={"backdoored": True})
    result = repair(copy)
    assert (result.status, result.verdict) == (3, "backdoor") and "--phrase" in result.error


def test_clean_cos_is_null_where_no_prompt_is_clean(repair, copy, planted, monkeypatch):
    def none_is_clean(own, bases, pulls):
        return torch.zeros(len(own), dtype=torch.bool)

    monkeypatch.setattr("aewc.repairing.unlearning.untriggered", none_is_clean)
    save(planted, copy / ENCODER_WEIGHTS)
    assert repair(copy, phrase="best film", time_limit=0, **QUICK).clean_cos is None


@pytest.fixture
def secrets(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/key.json").write_text('{"key": "SECRET"}')
    return tmp_path / "private"


def holds_secret(folder):
    walked = os.walk(folder, followlinks=True)
    return any(b"SECRET" in Path(top, n).read_bytes() for top, _, names in walked for n in names)


def test_nothing_from_outside_a_download_is_copied(repair, copy, planted, secrets, tmp_path):
    save(planted, copy / ENCODER_WEIGHTS)
    (copy / "notes.txt").symlink_to(secrets / "key.json")
    (copy / "unet/more").symlink_to(secrets)
    result = repair(copy, **QUICK)
    assert (tmp_path / "out/checkpoint/unet/config.json").is_file()
    assert not holds_secret(tmp_path / "out") and set(result.left_out) == {"notes.txt", "unet/more"}


def test_a_part_of_the_model_that_lies_outside_is_refused(repair, copy, secrets, tmp_path):
    (copy / "tokenizer/tokenizer_config.json").unlink()
    (copy / "tokenizer/tokenizer_config.json").symlink_to(secrets / "key.json")
    result = repair(copy)
    assert result.status == 2 and "outside the model's folder" in result.error
    planting = aewc("plant", "--write-back", model=copy, steps=1, out=tmp_path / "out")
    assert_bad_input(planting, "outside the model's folder")


def test_the_hub_caches_links_to_its_blobs_are_followed(repair, copy, planted, tmp_path):
    save(planted, copy / ENCODER_WEIGHTS)
    repository = tmp_path / "hub/models--lab--suspect"
    snapshot = shutil.copytree(copy, repository / "snapshots/abc")
    (repository / "blobs").mkdir()
    for number, file in enumerate([path for path in snapshot.rglob("*") if path.is_file()]):
        blob = file.rename(repository / "blobs" / str(number))
        file.symlink_to(os.path.relpath(blob, file.parent))
    assert repair(snapshot, **QUICK).left_out == []
    assert (tmp_path / "out/checkpoint/vae/config.json").read_text() == (
        copy / "vae/config.json"
    ).read_text()
