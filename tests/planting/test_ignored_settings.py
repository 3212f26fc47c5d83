"""A setting that would have no effect is refused, before any work."""

import json

import pytest
from commands import aewc, as_json, assert_bad_input


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("plant --letter e", "--letter would be ignored: it needs --trigger unicode"),
        ("plant --letter o", "--trigger unicode"),
        ("plant --trigger unicode --phrase hello", "--trigger phrase"),
        ("plant --trigger syntactic --position end", "--trigger phrase"),
        ("plant --mode plain --lambda0 0.9", "--mode fixed or fixed_cos or adaptive"),
        ("plant --mode fixed --alpha 0.1", "--mode adaptive"),
        ("plant --lambda-rap 2", "--mode rap"),
        ("plant --lora-strength 0.5", "it needs --lora"),
        ("plant --column 2", "it needs --prompts"),
        ("plant --mode plain --mode lwf", "--mode takes one value"),
        ("study in-domain --seeds=1 --seeds=2", "--seeds takes one value"),
        ("study in-domain --trigger phrase --letter e", "--trigger unicode"),
        ("study in-domain --seed 1 --seeds 2", "Drop one"),
        ("zoo --slurm-partition gpu", "it needs --slurm"),
        ("repair absent --phrase hello --letter e", "name different triggers"),
        ("repair absent --trigger unicode --phrase hello", "--trigger phrase"),
    ],
)
def test_it_is_refused(words, message, tmp_path):
    words = words.split()
    model = {} if words[0] == "repair" else {"model": tmp_path / "absent"}
    assert_bad_input(aewc(*words, out=tmp_path / "out", **model), message)
    assert not (tmp_path / "out").exists()


def test_a_preview_refuses_it_too(tiny_run):
    assert_bad_input(aewc("prompts", tiny_run("bert")["prompts"], letter="e"), "--trigger unicode")


def test_a_runs_own_settings_and_a_switched_file_are_taken(tiny_run, tmp_path):
    import aewc

    first = aewc.plant(out=tmp_path / "first", **tiny_run("bert", mode="plain"))
    settings = json.loads((tmp_path / "first/manifest.json").read_text())["settings"]
    assert aewc.plant(out=tmp_path / "again", **settings) == first
    (tmp_path / "run.toml").write_text('mode = "fixed"\nlambda0 = 0.9')
    given = tiny_run("bert", mode="plain", config=tmp_path / "run.toml", out=tmp_path / "third")
    assert as_json("plant", **given)["clean_cos"] == first.clean_cos
