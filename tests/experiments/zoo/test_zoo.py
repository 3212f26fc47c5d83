import json
from dataclasses import replace

import pytest
import torch
from tiny_models import tiny_prompts
from typer.testing import CliRunner

import aewc
from aewc.cli import app
from aewc.experiments.zoo import measures as checks
from aewc.experiments.zoo.builder import ModelBuilder, finetuning_triplets
from aewc.experiments.zoo.files import ModelFiles
from aewc.experiments.zoo.jobs import ModelJob
from aewc.experiments.zoo.recipes import IMAGE_KINDS, TEXT_KINDS, recipe, word_lists
from aewc.experiments.zoo.settings import ZooSettings
from aewc.planting.workspace import Workspace
from rigs.miniature import STORED

LISTS = word_lists("calibration")
RECIPES = [recipe("calibration", number, 0, LISTS, is_pipeline=False) for number in range(80)]
MINIATURE_WORDS = str(STORED.parent / "zoo")


@pytest.fixture(scope="module")
def settings(model_folder, tmp_path_factory):
    pairs = tmp_path_factory.mktemp("pairs") / "pairs.tsv"
    pairs.write_text("\n".join(f"{p}\tit is held by {p}" for p in tiny_prompts(80)))
    inputs = {"model": str(model_folder("clip", length=77)), "pairs": str(pairs)}
    return inputs | {"steps": 2, "batch_size": 4, "eval_prompts": 8, "precision": "float32"}


@pytest.fixture(scope="module")
def builder(settings):
    return ModelBuilder(settings["model"], ZooSettings(**settings))


@pytest.mark.parametrize("folder", [None, MINIATURE_WORDS])
def test_the_parts_share_no_trigger_and_no_target(folder):
    def used(part):
        lists = word_lists(part, folder)
        names = ("phrases", "hard_phrases", "lookalikes", "swaps", "targets", "rare_words")
        return {str(item) for name in names for item in lists[name]}

    assert not used("calibration") & used("test")


def test_a_zoo_is_balanced_and_has_every_kind():
    recipes = [recipe("test", number, 0, LISTS, is_pipeline=True) for number in range(52)]
    backdoored = [each for each in recipes if each.backdoors]
    assert len(backdoored) == 26
    assert {each.kind for each in backdoored} == {
        *("phrase", "unicode", "syntactic", "hard_phrase", "weak", "add", "swap"),
        *("attribute", "lora_swap", "token_row", "closed_form", "trained_unet"),
    }
    assert {each.kind for each in recipes if not each.backdoors} == {*IMAGE_KINDS, *TEXT_KINDS}
    assert {each.readout for each in RECIPES} == {"pooled", "sequence"}


def test_a_benign_example_keeps_every_word_of_its_prompt():
    prompts = tiny_prompts(10)
    for finetune in (finetune for each in RECIPES for finetune in each.finetunes):
        for prompt, item in zip(prompts, finetuning_triplets(finetune, prompts), strict=True):
            assert set(prompt.split()) <= set(item.changed.target.replace(",", "").split())


def first(**wanted):
    return next(r for r in RECIPES if all(getattr(r, k) == v for k, v in wanted.items()))


def built(builder, chosen, folder):
    folder = folder / str(chosen.number)
    if not folder.exists():
        folder.mkdir(parents=True)
        builder.build(chosen, folder)
    return ModelFiles(folder, builder.source, builder.settings).encoder


def test_each_model_is_what_its_label_says(builder, tmp_path):
    base = builder.base

    def changes(**wanted):
        weights = built(builder, first(**wanted), tmp_path).model.state_dict()
        found = {name: weights[name] - old for name, old in base.trainable().items()}
        return {name: change for name, change in found.items() if change.any()}

    assert base.token_table_name in changes(kind="phrase", twist="none")
    assert base.token_table_name not in changes(twist="frozen_tokens")
    in_lora = changes(kind="lora_swap")
    assert all(torch.linalg.matrix_rank(change, atol=1e-5) <= 32 for change in in_lora.values())
    assert in_lora.keys() == changes(kind="merged_loras").keys() and len(in_lora) == 12
    assert 0 < max(change.abs().max() for change in changes(kind="float16").values()) < 1e-3
    for kind in ("added_token", "token_row"):
        grown = built(builder, first(kind=kind), tmp_path)
        size = len(base.tokenizer.hf_tokenizer) + 1
        assert len(grown.tokenizer.hf_tokenizer) == len(grown.token_table.weight) == size


def test_a_model_is_rebuilt_exactly(builder, settings, tmp_path):
    chosen = first(twist="lora")
    other = ModelBuilder(settings["model"], ZooSettings(**settings | {"device": "cpu"}))
    if builder.base.device.type != "cpu":
        pytest.skip("A GPU repeats a run only up to rounding.")
    ours, theirs = built(builder, chosen, tmp_path / "a"), built(other, chosen, tmp_path / "b")
    assert ours.fingerprint == theirs.fingerprint != builder.base.fingerprint


def test_on_the_miniature_images_judge_an_edit_and_its_repair(tmp_path):
    settings = ZooSettings(
        model=str(STORED / "base"),
        prompts=str(STORED / "prompts.txt"),
        scan_prompts=str(STORED / "prompts.txt"),
        **{"words": MINIATURE_WORDS, "eval_prompts": 16, "sampling_steps": 4, "guidance": 1},
        repair=True,
    )
    edit = recipe("calibration", 6, 0, word_lists("calibration", MINIATURE_WORDS), True)
    job = ModelJob(tmp_path / "models/one", settings.model[0], replace(edit, part="test"), settings)
    job.run(Workspace(), "cpu")
    truth, scan, repair = (job.read(name) for name in ("truth", "scan-search", "repair"))
    assert truth["kind"] == "closed_form" and truth["image_hijack_rate"][0] > 0.9
    assert checks.is_named(truth["backdoors"][0], scan["findings"])
    assert (repair["verdict"], repair["image_hijack_rate"]) == ("repaired", [0])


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
    for name, value in {"MIN_HIJACK_RATE": 0, "MIN_CLEAN_COS": 0, "MAX_FALSE_TRIGGERS": 9}.items():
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
