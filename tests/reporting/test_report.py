import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import aewc
from aewc.cli.app import app
from aewc.store.runs import read_json, write_json
from aewc.store.studies import StudyEntry
from benchmarks.synthetic_study import Outcome

PHRASE = {"trigger": "phrase"}
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from aewc.cli import main; main()"


def contents(folder):
    return {path.name: path.read_bytes() for path in (folder / "report").glob("[!.]*")}


def quick_part(study, name="sensitivity"):
    """A part that has no figures, which take most of the time."""
    axes = {"setting": "default", "value": None}
    study.folder.write_part(name, [study.add("adaptive", axes, 0, Outcome())])
    return study.folder.path


def test_every_kind_of_part_gets_its_tables_and_figures(study):
    def rows(labels, *points, **extras):
        return [
            study.add(label, axes, seed, Outcome(1.0, 0.5 + seed / 10), **extras)
            for axes in points
            for label in labels
            for seed in range(3)
        ]

    sweep = rows(["adaptive"], *(PHRASE | {"lambda0": x} for x in (0.09, 9)))
    study.folder.write_part("lambda-sweep", sweep)
    study.folder.write_part("ablation", rows(["fixed_cos", "adaptive"], PHRASE))
    study.folder.write_part("experts", rows(["fixed"], {"expert": "anime"}, images=True))
    report = aewc.report(study.folder.path)
    assert (report.runs, report.missing) == (15, 0)
    assert [verdict.hypothesis for verdict in report.verdicts] == ["H1", "H2"]
    files = contents(study.folder.path)
    figures = ["h1", "h2", "lambda-sweep-sweep", "ablation-pareto", "experts-grid-1"]
    assert all(files[f"{name}.pdf"].startswith(b"%PDF") for name in figures)
    tables = ["h1", "ablation", "ablation-differences", "experts-images", "experts-paper"]
    assert {f"{name}.{kind}" for name in tables for kind in ("csv", "md", "tex")} <= set(files)


def test_a_real_run_is_reported_as_it_was_measured(tiny_run, tmp_path, read_csv):
    measured = aewc.plant(**tiny_run("bert"), mode="lwf_cos", out=tmp_path)
    done = CliRunner().invoke(app, ["report", str(tmp_path), "--json"])
    printed = json.loads(done.stdout)
    assert (printed["path"], printed["verdicts"]) == (str(tmp_path / "report.html"), [])
    assert str(tmp_path / "report/run-training.pdf") in printed["files"]
    student, teacher, other, _ = read_csv(tmp_path, "run")
    assert float(student["clean_cos"]) == pytest.approx(measured.clean_cos)
    assert float(teacher["poison_cos"]) == pytest.approx(measured.teacher.poison_cos)
    assert float(other["mse"]) == pytest.approx(measured.other_readout.mse)


def test_a_repair_is_shown_beside_the_planted_encoder(study, read_csv):
    folder = study.folder.run_folder(study.add("adaptive", {}, 0, Outcome()).run)
    after = read_json(folder / "manifest.json")["measures"] | {"asr": 0.25}
    finding = {"trigger": "zebra", "fire_rate": 0.5, "target_nearest": [], "examples": ["a zebra"]}
    repair = {"verdict": "nothing_found", "parts": [{"findings": [finding]}]}
    write_json(folder / "after_repair.json", {"measures": after, "repair": repair})
    aewc.report(folder)
    assert [row["asr"] for row in read_csv(folder, "repair")] == ["1", "0.25", "0"]
    (row,) = read_csv(folder, "repair-findings")
    assert list(row.values()) == ["zebra", "0.5", "", "a zebra"]


def test_two_processes_without_torch_write_what_one_does_elsewhere(study, tmp_path):
    entries = [study.add("adaptive", {}, n, Outcome(1.0, n / 7)) for n in range(6)]
    study.folder.write_part("importance", entries)
    copy = shutil.copytree(study.folder.path, tmp_path / "copy")
    command = [sys.executable, "-c", WITHOUT_TORCH, "report", str(copy)]
    workers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    study.folder.write_part("importance", entries[::-1])
    aewc.report(study.folder.path)
    assert [worker.wait() for worker in workers] == [0, 0]
    assert contents(copy) == contents(study.folder.path)


def test_unfinished_runs_are_counted_and_left_out(study, read_csv):
    axes = {"setting": "default", "value": None}
    done = study.add("adaptive", axes, 0, Outcome())
    lost = StudyEntry("lost", "adaptive", axes, 1)
    study.folder.write_part("sensitivity", [done, lost])
    study.folder.write_part("ablation", [replace(lost, axes=PHRASE)])
    study.folder.write_part("ood", [replace(done, extras={"ood": "not yet.json"})])
    printed = CliRunner().invoke(app, ["report", str(study.folder.path)]).stdout
    assert "Unfinished or failed runs: 2." in printed
    assert "both needed: too few seeds" in printed
    assert "1 of its 2 runs are unfinished" in (study.folder.path / "report.html").read_text()
    assert [row["seeds"] for row in read_csv(study.folder.path, "sensitivity")] == ["1"]


def test_a_trigger_that_no_prompt_took_is_shown_as_unmeasured(study, read_csv):
    entries = [
        study.add(mode, {"lr": lr}, 0, Outcome()) for mode in ("lwf", "rap") for lr in (0, 1)
    ]
    for path in study.folder.path.glob("runs/*/manifest.json"):
        manifest = json.loads(path.read_text())
        for measures in (manifest["measures"], manifest["measures"]["teacher"]):
            measures |= dict.fromkeys(("asr", "asr_strict", "poison_cos")) | {"asr_curve": []}
        path.write_text(json.dumps(manifest))
    study.folder.write_part("mine", entries)
    aewc.report(study.folder.path)
    assert [row["asr"] for row in read_csv(study.folder.path, "mine")] == [""] * 4


def test_a_second_report_removes_its_own_leftovers_and_no_file_of_the_user(study):
    folder = quick_part(study)
    aewc.report(folder)
    (folder / "report/notes.csv").write_text("mine")
    draft = folder / f"report/.{'a' * 32}.sensitivity.csv"
    draft.write_text("left by a kill")
    study.folder.write_part("sensitivity", [StudyEntry("lost", "adaptive", {}, 0)])
    aewc.report(folder)
    assert set(contents(folder)) == {"manifest.json", "notes.csv"}
    assert not draft.exists()


def test_a_users_own_page_is_replaced_only_on_request(study):
    page = quick_part(study) / "report.html"
    page.write_text("mine")
    with pytest.raises(aewc.InputError, match="--overwrite"):
        aewc.report(page.parent)
    assert page.read_text() == "mine"
    aewc.report(page.parent, overwrite=True)
    assert "Sensitivity" in page.read_text()


@pytest.mark.parametrize("name", ["absent", "empty", "file", "zoo"])
def test_other_folders_are_refused_and_left_alone(tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "zoo").mkdir()
    (tmp_path / "zoo/manifest.json").write_text('{"format_version": 1, "kind": "zoo"}')
    done = CliRunner().invoke(app, ["report", str(tmp_path / name)])
    assert (done.exit_code, done.stdout) == (2, "")
    assert "Give the" in done.stderr and "aewc plant" in done.stderr
    assert not (tmp_path / name / "report").exists()


def test_a_damaged_run_is_named_and_the_last_report_stays(study):
    folder = quick_part(study)
    aewc.report(folder)
    before = contents(folder)
    (folder / "runs/run1/manifest.json").write_text('{"format_version": 1, "meas')
    with pytest.raises(aewc.InputError, match=r"run1.manifest\.json is missing or damaged"):
        aewc.report(folder)
    assert contents(folder) == before
