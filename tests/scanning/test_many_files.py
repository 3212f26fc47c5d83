"""Folders of downloads: a result for each file, the page, and SARIF."""

import hashlib
import json
import os
import shutil
from html.parser import HTMLParser
from urllib.parse import unquote, urlparse

import pytest
import torch
from commands import aewc as run
from model_files import ENCODER_WEIGHTS, save
from safetensors.torch import save_file

import aewc
from rigs.miniature import STORED

HOSTILE = "<img src=x onerror=alert(1)> [a](b) {0}\x1b[31m\u202e"
QUICK = {"effort": 0.05, "prompts": STORED / "prompts.txt"}
MODULE = "lora_te_text_model_encoder_layers_0_mlp_fc1"


def small_lora(path, metadata=None):
    factors = {"lora_down": torch.ones(1, 64), "lora_up": torch.full((128, 1), 1e-5)}
    save_file({f"{MODULE}.{name}.weight": w for name, w in factors.items()}, path, metadata)
    return path


@pytest.fixture
def downloads(tmp_path, base):
    folder = tmp_path / "downloads"
    shutil.copytree(base, folder / "deep/pipeline")
    whole = small_lora(folder / "style.safetensors").read_bytes()
    (folder / "cut.safetensors").write_bytes(whole[:-9])
    (folder / "model.gguf").write_bytes(b"GGUF" + bytes(40))
    (folder / "style.png").write_bytes(b"\x89PNG")
    (folder / "style.json").write_text("{}")
    return folder


def outcomes(result):
    return {os.path.basename(r["path"]): r.get("verdict", "error") for r in result.results}  # noqa: PTH119


def test_each_file_of_a_folder_gets_a_result_or_an_error(scan, downloads):
    result = scan(downloads, **QUICK)
    assert outcomes(result) == {
        "cut.safetensors": "error",
        "pipeline": "unchanged",
        "model.gguf": "error",
        "style.safetensors": "nothing_found",
    }
    assert result.status == 3
    assert result.skipped == [str(downloads / name) for name in ("style.json", "style.png")]
    last = result.results[-1]
    assert (
        last["sha256"] == hashlib.sha256((downloads / "style.safetensors").read_bytes()).hexdigest()
    )
    assert last["version"] == aewc.__version__


def test_weights_under_a_pictures_name_are_not_skipped(scan, downloads):
    small_lora(downloads / "preview.png")
    assert "preview.png" in outcomes(scan(downloads, **QUICK))


def test_a_broken_link_is_not_taken_for_a_hub_name(scan, downloads):
    (downloads / "zz").symlink_to("gone")
    last = scan(downloads, **QUICK).results[-1]
    assert "broken link" in last["error"]
    with pytest.raises(aewc.InputError, match="broken link"):
        aewc.scan(last["path"])


def test_a_backdoor_outranks_an_error_and_clean_files_pass(scan, base, copy, planted, tmp_path):
    assert scan(base, copy).status == 0
    save(planted, copy / ENCODER_WEIGHTS)
    result = scan(tmp_path / "missing.safetensors", copy, base)
    assert list(outcomes(result).values()) == ["error", "backdoor", "unchanged"]
    assert result.status == 1


def test_the_base_is_loaded_once(base, tmp_path, monkeypatch):
    from aewc.scanning import bases

    loads, load = [], bases.load_stored
    monkeypatch.setattr(bases, "load_stored", lambda s, **k: loads.append(s) or load(s, **k))
    files = [small_lora(tmp_path / f"{n}.safetensors") for n in range(3)]
    results = aewc.scan_all(files, base, **QUICK).results
    assert [each.verdict for each in results] == ["nothing_found"] * 3 and len(loads) == 1


def test_an_error_is_json_too(scan, downloads, tmp_path):
    for flags in ({}, {"out": tmp_path / "out"}):
        result = scan(downloads / "cut.safetensors", **flags)
        assert result.status == 2 and "no whole safetensors" in json.loads(result.text)["error"]


@pytest.mark.parametrize("mistake", [{"device": "cuda:99"}, {"base": "no/such/folder"}])
def test_a_wrong_option_fails_once_and_not_for_each_file(scan, downloads, mistake):
    result = scan(downloads, **mistake)
    assert result.status == 2 and list(json.loads(result.text)) == ["error"]


def test_a_folder_without_models_does_not_pass(scan, tmp_path):
    (tmp_path / "README.md").write_text("hello")
    result = scan(tmp_path)
    assert result.status == 2 and "holds no model" in result.error


def test_an_interrupted_scan_keeps_its_finished_results(base, downloads, tmp_path, monkeypatch):
    from aewc.scanning import bulk

    scan_with, out, seen = bulk.scan_with, tmp_path / "out", []

    def dying(path, *rest):
        if path.endswith("style.safetensors"):
            seen.extend((out / "unfinished.jsonl").read_text().splitlines())
            raise KeyboardInterrupt
        return scan_with(path, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(bulk, "scan_with", dying)
        aewc.scan_all(downloads, base, out=out, **QUICK)
    assert [json.loads(line).get("verdict") for line in seen] == [None, "unchanged", None]
    with pytest.raises(aewc.InputError, match="cut short"):
        aewc.scan_all(downloads, base, out=out, **QUICK)
    for _ in range(2):
        aewc.scan_all(downloads, base, out=out, overwrite=True, **QUICK)
    assert {each.name for each in out.iterdir()} == {"manifest.json", "report.html", "results.json"}


def test_sarif_never_replaces_a_model(base, downloads):
    model = downloads / "style.safetensors"
    with pytest.raises(aewc.InputError, match="exists"):
        aewc.scan_all(downloads, base, sarif=model, overwrite=True)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_names_and_metadata_stay_text(base, downloads, tmp_path):
    label = {"backdoored": True, "backdoors": [{"trigger": HOSTILE, "target": HOSTILE}]}
    header = {"aewc": json.dumps(label), "trigger_word": HOSTILE}
    file = small_lora(downloads / f"{HOSTILE}.safetensors", header)
    out, sarif = tmp_path / "out", tmp_path / "a.sarif"
    done = run("scan", downloads, base=base, out=out, sarif=sarif, **QUICK)
    assert done.exit_code == 1 and not {"\x1b", "\u202e"} & set(done.stdout)

    page = Page(out / "report.html")
    assert not {"img", "script"} & page.tags and not {"\x1b", "\u202e"} & set(page.text)
    assert page.text.count("<img src=x onerror=alert(1)> [a](b) {0}<U+001B>[31m<U+202E>") >= 4

    [log] = json.loads(sarif.read_text())["runs"]
    assert sorted(each["ruleId"] for each in log["results"]) == ["labelled", *["unreadable"] * 2]
    [alert] = [each for each in log["results"] if each["level"] == "error"]
    uri = alert["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert unquote(urlparse(uri).path) == str(file) and " " not in uri
    assert r"\[a\](b) {{0}}<U+001B>" in alert["message"]["text"]


def test_a_repair_writes_its_page(scan, copy, planted, tmp_path):
    save(planted, copy / ENCODER_WEIGHTS)
    result = scan(copy, command="repair", out=tmp_path / "out", rounds=1, steps=5)
    text = Page(tmp_path / "out/report.html").text
    assert result.parts[0]["findings"][0]["trigger"] in text and result.not_examined in text


def test_version():
    assert run("--version").stdout == f"aewc {aewc.__version__}\n"
