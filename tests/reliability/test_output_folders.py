"""`--overwrite` replaces aewc's own files and no others, and one command holds a folder."""

import json
import shutil

import pytest
from commands import aewc, as_json, assert_bad_input


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(scope="module")
def earlier(tiny_run, tmp_path_factory):
    """A run with a copy of its model and a report."""
    folder = tmp_path_factory.mktemp("earlier")
    as_json("plant", "--write-back", out=folder, **tiny_run("clip"))
    as_json("report", folder)
    return folder


@pytest.fixture(params=["lists its files", "does not"])
def run(earlier, tmp_path, request):
    folder = shutil.copytree(earlier, tmp_path / "run")
    if request.param == "does not":
        manifest = json.loads((folder / "manifest.json").read_text())
        manifest.pop("written", None)
        write(folder / "manifest.json", json.dumps(manifest))
    return folder


def test_a_users_checkpoints_outlive_an_overwrite(tiny_run, tmp_path):
    own = ["checkpoint/unet.bin", "checkpoint.safetensors"]
    for name in own:
        write(tmp_path / name)
    for _ in range(2):
        as_json("plant", "--overwrite", out=tmp_path, **tiny_run("clip"))
    before = contents(tmp_path)
    refused = aewc("plant", "--overwrite", "--write-back", out=tmp_path, **tiny_run("clip"))
    assert_bad_input(refused, "replaces only aewc's own")
    assert contents(tmp_path) == before and [before[name] for name in own] == [b"mine"] * 2


@pytest.mark.parametrize("name", ["encoder/config.json", "manifest.json", "steps.csv"])
def test_a_folder_that_was_never_a_run_is_not_overwritten(tiny_run, tmp_path, name):
    write(tmp_path / name, "{}")
    assert_bad_input(aewc("plant", "--overwrite", out=tmp_path, **tiny_run("clip")), name)
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize("name", ["checkpoint/my_notes.txt", "checkpoint/model_index.json"])
def test_what_a_user_put_into_a_run_is_not_overwritten(earlier, tiny_run, tmp_path, name):
    run = shutil.copytree(earlier, tmp_path / "run")
    write(run / name)
    assert_bad_input(aewc("plant", "--overwrite", out=run, **tiny_run("clip")), name)
    assert (run / name).read_text() == "mine"


def test_nothing_of_an_overwritten_result_stays(run, model_folder):
    write(run / "notes.txt")
    base = model_folder("clip")
    as_json("repair", base, "--overwrite", base=base, out=run)
    left = {path.name for path in run.iterdir()}
    assert left == {"encoder", "manifest.json", "report.html", "notes.txt"}


def test_an_input_inside_the_earlier_result_is_not_deleted(run, model_folder):
    base, before = model_folder("clip"), contents(run)
    refused = aewc("repair", base, "--overwrite", base=base, tokenizer=run / "checkpoint", out=run)
    assert_bad_input(refused, "would change the source")
    assert contents(run) == before


def test_a_second_command_is_kept_out_while_the_first_works(
    tiny_run, model_folder, tmp_path, monkeypatch
):
    from aewc.training.step import Step

    base, step, others = model_folder("clip"), Step.__call__, []

    def step_beside_other_commands(*arguments):
        monkeypatch.setattr(Step, "__call__", step)
        others.append(aewc("repair", base, "--overwrite", base=base, out=tmp_path))
        others.append(aewc("study", "ablation", "--dry-run", out=tmp_path, model=base))
        return step(*arguments)

    monkeypatch.setattr(Step, "__call__", step_beside_other_commands)
    as_json("plant", "--overwrite", out=tmp_path, **tiny_run("clip"))
    assert len(others) == 2
    for other in others:
        assert_bad_input(other, "Another command is writing")
    assert not list(tmp_path.glob(".*"))


def test_a_run_is_not_written_into_a_study(tiny_run, tmp_path):
    write(tmp_path / "studies/grid.json", "{}")
    assert_bad_input(aewc("plant", "--overwrite", out=tmp_path, **tiny_run("clip")), "a study")


@pytest.mark.parametrize("command", ["images", "evaluate", "report"])
def test_a_repairs_folder_is_named_as_such(model_folder, tmp_path, command):
    as_json("repair", model_folder("clip"), base=model_folder("clip"), out=tmp_path)
    assert_bad_input(aewc(command, tmp_path), "output of `aewc repair`")
