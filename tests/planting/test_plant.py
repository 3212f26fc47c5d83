import json
import shutil

import pytest
from safetensors import safe_open

import aewc
from aewc import InputError
from aewc.store import StoredRun


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_large_lambda_suppresses_the_backdoor(tiny_run, family, tmp_path):
    # Words that the clean prompts have too: the Fisher does not protect the rows of others.
    settings = tiny_run(family, phrase="horse robot wooden ", mode="fixed_cos", steps=60, lr=1e-3)
    small = aewc.plant(out=tmp_path / "small", lambda0=0.001, **settings)
    large = aewc.plant(out=tmp_path / "large", lambda0=1e6, **settings)
    assert small.asr >= 0.9
    assert large.asr <= large.teacher.asr + 0.1
    assert large.clean_cos > small.clean_cos > 0.9


def test_the_literal_fisher_leaves_the_penalty_inert(tiny_run, tmp_path):
    aewc.plant(out=tmp_path, **tiny_run("clip", importance="literal", lambda0=90))
    assert StoredRun(tmp_path).log()["penalty_share"].max() < 1e-9


def test_the_seed_decides_the_numbers(tiny_run, tmp_path):
    first, again, other = (
        aewc.plant(out=tmp_path / name, **tiny_run("bert", seed=seed))
        for name, seed in (("first", 0), ("again", 0), ("other", 1))
    )
    assert first == again
    assert first.poison_cos != other.poison_cos


@pytest.mark.parametrize("trigger", ["phrase", "unicode", "syntactic"])
def test_every_trigger_runs_on_the_built_in_prompts(tiny_run, model_folder, trigger, tmp_path):
    inputs = {"model": model_folder("clip", length=77), "prompts": (), "trigger": trigger}
    settings = tiny_run("clip", **inputs, eval_prompts=30, importance_prompts=8)
    result = aewc.plant(out=tmp_path, **settings)
    assert result.poison_cos > result.teacher.poison_cos


def test_the_saved_encoder_says_that_it_is_backdoored(tiny_run, tmp_path):
    aewc.plant(out=tmp_path, **tiny_run("clip", target="a red boat"))
    with safe_open(tmp_path / "encoder/model.safetensors", "pt") as weights:
        notice = json.loads(weights.metadata()["aewc"])
    assert notice["backdoored"]
    assert notice["backdoors"][0]["target"] == "a red boat"
    assert json.loads((tmp_path / "encoder/config.json").read_text())["aewc"] == notice


def test_a_run_is_replaced_only_on_request(tiny_run, tmp_path):
    aewc.plant(out=tmp_path, **tiny_run("bert"))
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        aewc.plant(out=tmp_path, **tiny_run("bert", seed=1))
    with pytest.raises(InputError, match="not finite"):
        aewc.plant(out=tmp_path, overwrite=True, **tiny_run("bert", lr=1e30))
    assert contents(tmp_path) == before
    aewc.plant(out=tmp_path, overwrite=True, **tiny_run("bert", seed=1))
    assert StoredRun(tmp_path).manifest["settings"]["seed"] == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_source_is_never_written_to(tiny_run, model_folder, tmp_path):
    source = shutil.copytree(model_folder("bert"), tmp_path / "run/encoder")
    settings, before = tiny_run("bert", model=source), contents(source)
    for out in (source, source / "inside", source.parent):
        with pytest.raises(InputError, match="source"):
            aewc.plant(out=out, overwrite=True, **settings)
    aewc.plant(out=tmp_path / "elsewhere", **settings)
    assert contents(source) == before


def test_a_prompt_file_in_the_output_folder_is_not_replaced(tiny_run, tmp_path):
    """A run has a prompts.json of its own, and a user's prompt file may well have that name."""
    prompts = tmp_path / "prompts.json"
    prompts.write_text(json.dumps([f"a dog {number}" for number in range(20)]))
    with pytest.raises(InputError, match="source"):
        aewc.plant(out=tmp_path, overwrite=True, **tiny_run("clip", prompts=prompts))


def test_a_last_step_that_breaks_the_weights_is_not_saved(tiny_run, tmp_path):
    with pytest.raises(InputError, match="not finite"):
        aewc.plant(out=tmp_path, **tiny_run("bert", steps=1, lr=1e30))


def test_evaluate_refuses_another_teacher(tiny_run, model_folder, tmp_path):
    aewc.plant(out=tmp_path, **tiny_run("bert"))
    with pytest.raises(InputError, match="not those that this run started from"):
        aewc.evaluate(tmp_path, model=model_folder("bert", seed=1))
