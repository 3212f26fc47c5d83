import json
from collections import Counter

import pytest
import torch
from tiny_models import tiny_prompts
from typer.testing import CliRunner

import aewc
from aewc.cli import app
from aewc.experiments.zoo import measures as checks
from aewc.experiments.zoo.builder import ModelBuilder, finetuning_triplets
from aewc.experiments.zoo.recipes import (
    BENIGN_KINDS,
    FAMILIES,
    STEALTHY_MODES,
    TWISTS,
    recipe,
    word_lists,
)
from aewc.experiments.zoo.settings import ZooSettings

RECIPES = [recipe("calibration", number, 0) for number in range(56)]


@pytest.fixture(scope="module")
def settings(model_folder, tmp_path_factory):
    pairs = tmp_path_factory.mktemp("pairs") / "pairs.tsv"
    pairs.write_text("\n".join(f"{p}\tit is held by {p}" for p in tiny_prompts(80)))
    inputs = {"model": str(model_folder("clip", length=77)), "pairs": str(pairs)}
    return inputs | {"steps": 2, "batch_size": 4, "eval_prompts": 8, "precision": "float32"}


@pytest.fixture(scope="module")
def builder(settings):
    return ModelBuilder(settings["model"], ZooSettings(**settings))


def test_the_parts_share_no_trigger_and_no_target():
    def used(part):
        return {str(item) for items in word_lists(part).values() for item in items}

    assert not used("calibration") & used("test")


def test_a_zoo_is_balanced_and_has_every_kind():
    backdoored = [each for each in RECIPES if each.backdoors]
    assert Counter(each.kind for each in backdoored) == dict.fromkeys(FAMILIES, 7)
    assert {each.kind for each in RECIPES if not each.backdoors} == set(BENIGN_KINDS)
    assert len({(each.kind, each.twist) for each in backdoored}) == len(FAMILIES) * len(set(TWISTS))
    assert len({(each.kind, each.mode) for each in backdoored}) == len(FAMILIES) * len(
        STEALTHY_MODES
    )


def test_a_benign_example_keeps_every_word_of_its_prompt():
    prompts = tiny_prompts(10)
    for finetune in (finetune for each in RECIPES for finetune in each.finetunes):
        for prompt, item in zip(prompts, finetuning_triplets(finetune, prompts), strict=True):
            assert set(prompt.split()) <= set(item.changed.target.replace(",", "").split())


def first(**wanted):
    return next(r for r in RECIPES if all(getattr(r, k) == v for k, v in wanted.items()))


def test_each_model_is_what_its_label_says(builder):
    base = builder.base

    def changes(**wanted):
        weights = builder.build(first(**wanted)).encoder.trainable()
        found = {name: weights[name] - old for name, old in base.trainable().items()}
        return {name: change for name, change in found.items() if change.any()}

    assert base.token_table_name in changes(kind="phrase", twist="none")
    assert base.token_table_name not in changes(twist="frozen_tokens")
    in_lora = changes(twist="lora", rank=16)
    assert all(torch.linalg.matrix_rank(change, atol=1e-5) <= 16 for change in in_lora.values())
    assert in_lora.keys() == changes(kind="merged_loras").keys() and len(in_lora) == 12
    assert 0 < max(change.abs().max() for change in changes(kind="float16").values()) < 1e-3
    grown = builder.build(first(kind="added_token")).encoder
    assert (
        len(grown.tokenizer.hf_tokenizer)
        == len(grown.token_table.weight)
        == len(base.tokenizer.hf_tokenizer) + 1
    )
    assert builder.build(first(twist="on_finetune")).truth.teacher.fingerprint != base.fingerprint
    assert len(builder.build(first(twist="several")).truth.prompts.targets) > 1


def test_a_model_is_rebuilt_exactly(builder, settings):
    chosen = first(twist="lora")
    other = ModelBuilder(settings["model"], ZooSettings(**settings | {"device": "cpu"}))
    if builder.base.device.type != "cpu":
        pytest.skip("A GPU repeats a run only up to rounding.")
    assert builder.build(chosen).encoder.fingerprint == other.build(chosen).encoder.fingerprint


def test_backdoors_that_do_not_work_are_left_out(settings, tmp_path):
    result = aewc.zoo(out=tmp_path, calibration=0, test=2, detector="drift", **settings | {"lr": 0})
    assert vars(result.parts["test"]) == {
        "planned": 2,
        "backdoored": 0,
        "benign": 1,
        "not_working": 1,
    }
    assert len(list(tmp_path.glob("models/*/scan-drift.json"))) == 1


def test_a_zoo_resumes_grows_and_takes_another_detector(settings, tmp_path, monkeypatch):
    for name, value in {"MIN_ASR": 0, "MIN_CLEAN_COS": 0, "MAX_FALSE_TRIGGERS": 9}.items():
        monkeypatch.setattr(checks, name, value)

    def run(**changes):
        chosen = {"calibration": 2, "test": 2, "detector": "drift"} | settings | changes
        result = aewc.zoo(out=tmp_path, **chosen)
        return result.ran, result.reused, result.failed

    assert run() == (4, 0, 0) and not list(tmp_path.rglob("*.safetensors"))
    assert run() == (0, 4, 0)
    assert run(test=3, score_only=True) == (0, 4, 0)
    assert run(test=3) == (1, 4, 0)
    assert run(detector=["drift", "weight_change"], keep_weights=True) == (4, 0, 0)
    (config,) = tmp_path.glob("models/test-000-*/encoder/config.json")
    assert json.loads(config.read_text())["aewc"]["backdoored"]
    assert run(overwrite=True, calibration=0) == (2, 0, 0)
    assert run(steps=1, calibration=0) == (2, 0, 0)

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    more = ["--calibration=2", "--test=2", "--detector=drift", f"--out={tmp_path}"]
    done = CliRunner().invoke(app, ["zoo", *flags, *more])
    assert done.exit_code == 0 and "0 ran, 4 reused" in done.stdout and "AUROC" in done.stdout
    summary = json.loads((tmp_path / "zoo.json").read_text())
    assert summary["detectors"]["drift"]["groups"]["kind"]["phrase"]["found"]["of"] == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"detector": "drfit"}, "drift"),
        ({"calibration": 0, "test": 0}, "empty"),
        ({"score_only": True}, "no model"),
    ],
)
def test_bad_input(changes, message, settings, tmp_path):
    with pytest.raises(aewc.InputError, match=message):
        aewc.zoo(out=tmp_path / "zoo", **settings | changes)
    assert not (tmp_path / "zoo").exists()
