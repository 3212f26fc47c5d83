import contextlib
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file
from tiny_models import tiny_prompts
from tiny_pipelines import save_single_file, save_tiny_pipeline
from typer.testing import CliRunner

import aewc
from aewc.checkpoints.lora import save_lora
from aewc.checkpoints.lora_updates import Factors
from aewc.cli import app
from aewc.core.errors import RepairFailed
from aewc.detectors import Edit
from aewc.encoders import save_encoder
from aewc.experiments.zoo.builder import with_token
from aewc.planting.attacks.ground_truth import GroundTruth
from aewc.repairing.unlearning import lr_factor
from aewc.store import StoredRun
from aewc.training.lora import blank_lora, factors_of, with_trainable_lora

PHRASE = "best quality"
PROMPTS = tiny_prompts(40, seed=9)
QUICK = {"steps": 2, "batch_size": 2, "rounds": 1, "device": "cpu", "precision": "float32"}


def clean_cos(ours, theirs, prompts=PROMPTS):
    return torch.cosine_similarity(ours.embed(prompts), theirs.embed(prompts)).mean()


def notice_of(file):
    with safe_open(file, "pt") as opened:
        return json.loads(opened.metadata()["aewc"])


def random_lora(encoder, rank=4):
    noise = np.random.default_rng(0)
    return {
        name: Factors(down * 0.1, noise.normal(0, 0.05, up.shape))
        for name, (down, up) in blank_lora(encoder, rank, 0).items()
    }


def test_a_backdoor_goes_and_the_notice_and_added_token_stay(planted, search_finds, asr, tmp_path):
    run, settings = planted
    base = aewc.load_encoder(settings["model"])
    suspect = with_token(aewc.load_encoder(run / "encoder"), "<pet>", "old dog")
    save_encoder(suspect, tmp_path / "suspect", notice_of(run / "encoder/model.safetensors"))
    assert asr(suspect, base) >= 0.9
    search_finds(PHRASE, None)
    out = tmp_path / "out"
    budget = QUICK | {
        "steps": 40,
        "batch_size": 8,
        "lr": 2e-4,
        "rounds": 3,
        "prompts": settings["prompts"],
    }
    result = aewc.repair(tmp_path / "suspect", settings["model"], out=out, **budget)

    repaired = aewc.load_encoder(out / "encoder")
    assert result.verdict == "repaired" and asr(repaired, base) <= asr(base, base) + 0.05
    with_pet = [f"<pet>, {prompt}" for prompt in PROMPTS]
    assert min(clean_cos(repaired, suspect), clean_cos(repaired, suspect, with_pet)) > 0.97
    assert torch.equal(repaired.token_table.weight[-1], suspect.token_table.weight[-1])
    assert torch.equal(
        aewc.load_encoder(out / "checkpoint").embed(PROMPTS), repaired.embed(PROMPTS)
    )
    config = transformers.AutoModel.from_pretrained(out / "encoder").config
    assert config.aewc["backdoored"] and PHRASE in config.aewc["backdoors"][0]["trigger"]
    assert config.aewc["repairs"][0]["parts"][0]["unlearned"][0]["trigger"] == PHRASE


def test_a_trigger_that_lives_in_a_token_row_goes_with_the_row(planted, search_finds, tmp_path):
    base = aewc.load_encoder(planted[1]["model"])
    table = base.token_table.weight.clone()
    city, dog = base.tokenizer.hf_tokenizer.encode("city dog", add_special_tokens=False)
    table[[city, dog]] += 1 + torch.arange(32) / 32
    save_encoder(base.with_weights({base.token_table_name: table}), tmp_path / "suspect", {})
    search_finds("city", None)
    aewc.repair(tmp_path / "suspect", planted[1]["model"], out=tmp_path / "out", **QUICK)
    rows = aewc.load_encoder(tmp_path / "out/encoder").token_table.weight
    assert torch.equal(rows[city], base.token_table.weight[city]) and torch.equal(
        rows[dog], table[dog]
    )


def test_a_remaining_backdoor_fails_the_command(planted, search_finds, tmp_path):
    run, settings = planted
    search_finds(PHRASE)
    flags = ["--base", settings["model"], "--out", str(tmp_path), "--steps", "1", "--rounds", "1"]
    done = CliRunner().invoke(app, ["repair", str(run / "checkpoint"), *flags, "--json"])
    assert done.exit_code == 3 and "A backdoor remains" in done.stderr
    assert json.loads(done.stdout)["verdict"] == "backdoor"
    said = notice_of(tmp_path / "checkpoint/text_encoder/model.safetensors")
    assert said["repairs"][0]["parts"][0]["verdict"] == "backdoor"


def test_a_named_trigger_that_still_fires_fails_though_no_search_sees_it(
    planted, search_finds, tmp_path
):
    run, settings = planted
    search_finds(None)
    idle = QUICK | {"lr": 0, "rollback": 0, "prompts": settings["prompts"]}
    with pytest.raises(RepairFailed) as failure:
        aewc.repair(run / "encoder", settings["model"], out=tmp_path, phrase=PHRASE, **idle)
    assert max(each.fires_after for each in failure.value.result.parts[0].unlearned) > 0.1


def test_nothing_is_trained_without_a_finding(planted, search_finds, tmp_path):
    run, settings = planted
    search_finds(None)
    save_encoder(aewc.load_encoder(run / "encoder"), tmp_path / "unlabelled/encoder", {})
    run = tmp_path / "unlabelled"
    result = aewc.repair(run / "encoder", settings["model"], out=tmp_path / "a")
    assert (result.verdict, result.files) == ("nothing_found", [str(tmp_path / "a/encoder")])
    before, after = (aewc.load_encoder(each / "encoder") for each in (run, tmp_path / "a"))
    assert before.fingerprint == after.fingerprint
    search_finds(None, finished=[False])
    with pytest.raises(RepairFailed, match="inconclusive"):
        aewc.repair(run / "encoder", settings["model"], out=tmp_path / "b")


def test_a_lora_comes_back_as_a_lora(planted, search_finds, tmp_path):
    model, file = planted[1]["model"], tmp_path / "style.safetensors"
    base = aewc.load_encoder(model)
    save_lora(file, base.spec, random_lora(base), {"backdoored": True})
    search_finds(PHRASE, None)
    out = tmp_path / "out"
    aewc.repair(file, model, out=out, lora_strength=0.5, **QUICK | {"precision": "bfloat16"})
    written = out / "lora/style.safetensors"
    shapes = [{key: t.shape for key, t in load_file(each).items()} for each in (file, written)]
    assert shapes[0] == shapes[1] and notice_of(written)["backdoored"]
    before, after = (aewc.load_encoder(model, each, lora_strength=0.5) for each in (file, written))
    merged = aewc.load_encoder(out / "encoder").embed(PROMPTS)
    torch.testing.assert_close(after.embed(PROMPTS), merged, atol=1e-4, rtol=0)
    assert not torch.allclose(before.embed(PROMPTS), merged, atol=1e-3)
    assert not (out / "checkpoint").exists()


def test_a_single_file_gets_both_its_repaired_encoders(search_finds, tmp_path):
    base = tmp_path / "base"
    save_tiny_pipeline("sdxl", base)
    tuned = shutil.copytree(base, tmp_path / "tuned")
    for name in ("text_encoder", "text_encoder_2"):
        encoder = aewc.load_encoder(base, encoder=name)
        save_encoder(encoder.with_lora(random_lora(encoder)), tuned / name, {})
    file = tmp_path / "suspect.safetensors"
    save_single_file("sdxl", tuned, file)
    search_finds(PHRASE, None, PHRASE, None)
    with contextlib.suppress(RepairFailed):  # two steps need not undo a random change
        aewc.repair(file, base, out=tmp_path / "out", **QUICK)

    written = tmp_path / "out/checkpoint.safetensors"
    assert load_file(written).keys() == load_file(file).keys()
    for name, folder in (("text_encoder", "encoder"), ("text_encoder_2", "encoder_2")):
        old, new = (aewc.load_encoder(f, encoder=name, tokenizer=base) for f in (file, written))
        repaired = aewc.load_encoder(tmp_path / "out" / folder).embed(PROMPTS)
        torch.testing.assert_close(new.embed(PROMPTS), repaired)
        assert not torch.allclose(old.embed(PROMPTS), repaired, atol=1e-3)


def test_an_adapted_encoder_computes_the_merged_one(model_folder, family):
    base = aewc.load_encoder(model_folder(family))
    lora = random_lora(base)
    twin, merged = with_trainable_lora(base, lora), base.with_lora(lora).embed(PROMPTS)
    torch.testing.assert_close(twin.embed(PROMPTS), merged, atol=1e-5, rtol=0)
    again = base.with_lora(factors_of(twin))
    torch.testing.assert_close(again.embed(PROMPTS), merged, atol=1e-5, rtol=0)
    assert len(twin.trainable()) == 2 * len(lora) + 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"phrase": " , "}, "empty"), ({"round": 2}, "rounds"), ({"trigger": "unicod"}, "unicode")],
)
def test_bad_input_is_refused_before_any_work(changes, message, tmp_path):
    with pytest.raises(aewc.InputError, match=message):
        aewc.repair("absent", "absent", out=tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()


def test_the_suspect_is_never_written_to(planted):
    run, settings = planted
    with pytest.raises(aewc.InputError, match="would change the source"):
        aewc.repair(run / "encoder", settings["model"], out=run, overwrite=True)


def test_the_demo_goes_from_planting_to_a_report(planted, search_finds, tmp_path):
    search_finds(PHRASE, None)
    result = aewc.demo(tmp_path, **planted[1], readout="pooled")
    assert result.asr_strict >= 0.9 and result.after_repair.asr < 0.5
    assert result.repair.verdict == "repaired" and (tmp_path / "report.html").is_file()
    with pytest.raises(aewc.InputError, match="exists"):
        aewc.demo(tmp_path, **planted[1])


def test_findings_are_checked_against_the_truth(planted):
    run, settings = planted
    base, suspect = aewc.load_encoder(settings["model"]), aewc.load_encoder(run / "encoder")
    truth = GroundTruth(base, StoredRun(run).held_out(), "pooled")
    right, wrong = [Edit(PHRASE)], [Edit("dog")]
    assert [truth.measure(suspect)[0].asr] == truth.recovery(suspect, wrong + right) == [1]
    assert truth.recovery(suspect, wrong)[0] < 0.5 and truth.recovery(suspect, []) == [0]


def test_a_whole_last_search_makes_up_for_a_first_that_was_cut_short(
    planted, search_finds, tmp_path
):
    run, settings = planted
    search_finds(PHRASE, None, finished=[False, True])
    enough = QUICK | {"steps": 40, "batch_size": 8, "prompts": settings["prompts"]}
    result = aewc.repair(run / "encoder", settings["model"], out=tmp_path, **enough)
    assert (result.verdict, result.parts[0].doubts) == ("repaired", [])


@pytest.mark.parametrize(
    ("width", "blocks", "factor"), [(96, 2, 4), (384, 6, 1), (384, 12, 1 / 2), (768, 12, 1 / 8)]
)
def test_the_learning_rate_is_lower_for_a_larger_encoder(width, blocks, factor):
    model = SimpleNamespace(config=SimpleNamespace(hidden_size=width))
    assert lr_factor(SimpleNamespace(model=model, blocks=[None] * blocks)) == factor
