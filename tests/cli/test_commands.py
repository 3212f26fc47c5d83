import json
import shutil
import subprocess
import sys

import pytest
from commands import aewc, as_json, assert_bad_input

MEASURES = [
    "asr",
    "asr_strict",
    "poison_cos",
    "clean_cos",
    "mse",
    "clean_target_cos",
    "false_trigger_rate",
    "near_miss_rate",
]


@pytest.fixture(scope="module")
def planted(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, as_json("plant", out=folder, **tiny_run("clip"))


@pytest.fixture
def prompt_file(tmp_path):
    path = tmp_path / "prompts.txt"
    path.write_text("a dog\n# a note\na cat\na dog\n")
    return path


def test_evaluate_repeats_what_plant_measured(planted):
    folder, measures = planted
    assert all(isinstance(measures[name], float) for name in MEASURES)
    assert as_json("evaluate", folder, device="cpu") == measures


def test_evaluate_measures_on_a_file_however_short(planted, prompt_file):
    measures = as_json("evaluate", planted[0], prompts=prompt_file)
    assert (measures["counts"]["clean"], measures["counts"]["poisoned"]) == (2, 2)


def test_prompts_lists_a_file_and_its_pairs(prompt_file):
    assert as_json("prompts", prompt_file)["prompts"] == ["a dog", "a cat"]
    preview = as_json("prompts", prompt_file, trigger="unicode")
    assert preview["pairs"] == [{"clean": "a dog", "poisoned": "a d\u043eg"}]
    assert preview["skipped"] == 1


def test_flags_win_over_the_config(tiny_run, tmp_path):
    (tmp_path / "run.toml").write_text('mode = "lwf"\nsteps = 99\nscale_mse = true')
    as_json("plant", out=tmp_path, config=tmp_path / "run.toml", **tiny_run("bert", steps=2))
    settings = json.loads((tmp_path / "manifest.json").read_text())["settings"]
    assert (settings["mode"], settings["steps"], settings["scale_mse"]) == ("lwf", 2, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompts": "absent.txt"}, "absent.txt"),
        ({"prompts": "prompts.txt"}, "Too few prompts"),
        ({"model": "./absent"}, "Cannot find the model"),
        ({"model": "./other"}, "gpt2"),
        ({"mode": "adaptve"}, "Did you mean 'adaptive'"),
        ({"trigger": "phrse"}, "Did you mean 'phrase'"),
        ({"importance": "fischer"}, "Did you mean 'fisher'"),
        ({"config": "typo.toml"}, "Did you mean 'steps'"),
        ({"config": "absent.toml"}, "absent.toml"),
        ({"device": "gpu"}, "Unknown device"),
        ({"trigger": "unicode", "lookalike": "ó"}, "erases"),
        ({"lr": 1e30}, "not finite"),
        ({"out": "prompts.txt"}, "Cannot write"),
    ],
    ids=str,
)
def test_plant_explains_bad_input(tiny_run, prompt_file, tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.toml").write_text("stepz = 3")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/config.json").write_text('{"model_type": "gpt2"}')
    assert_bad_input(aewc("plant", "--json", **tiny_run("bert", out="run") | change), message)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["manifest.json", "prompts.json", "encoder/model.safetensors"])
def test_evaluate_explains_a_cut_off_file(planted, tmp_path, name):
    path = shutil.copytree(planted[0], tmp_path / "run") / name
    path.write_bytes(path.read_bytes()[:-50])
    assert_bad_input(aewc("evaluate", tmp_path / "run"), path.name)


def test_evaluate_refuses_an_unfinished_run(tmp_path):
    assert_bad_input(aewc("evaluate", tmp_path), "not a finished run")


def test_a_crash_is_neither_a_verdict_nor_bad_input(tiny_run, tmp_path, monkeypatch):
    def crash(*args):
        raise RuntimeError("broken")

    monkeypatch.setattr("aewc.planting.plant.write_run", crash)
    monkeypatch.delenv("AEWC_DEBUG", raising=False)
    result = aewc("plant", "--json", out=tmp_path, **tiny_run("bert"))
    assert (result.exit_code, result.stdout) == (3, "")
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_control_characters_and_markup_stay_text(tiny_run, prompt_file, tmp_path):
    text = "a [bold]dog\x1b[31m\x07\u202e"
    prompt_file.write_text(text, encoding="utf-8")
    outputs = [
        aewc("prompts", prompt_file, trigger="phrase").stdout,
        aewc("prompts", tmp_path / text).stderr,
        aewc("plant", out=tmp_path / "run", **tiny_run("clip", target=text)).stdout,
    ]
    for output in outputs:
        assert "a [bold]dog" in output
        assert not set(output) & set("\x1b\x07\u202e")


@pytest.mark.parametrize(
    "words", [["plant", "--help"], ["prompts", "prompts.txt", "--trigger=phrase"]]
)
def test_light_commands_do_not_import_torch(prompt_file, words):
    command = [sys.executable, "-X", "importtime", "-m", "aewc", *words]
    result = subprocess.run(command, cwd=prompt_file.parent, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0, result.stderr
    assert "typer" in imported
    assert not imported & {"torch", "transformers"}
