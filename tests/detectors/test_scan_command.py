import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_pipelines import save_single_file, save_tiny_pipeline
from typer.testing import CliRunner

from aewc.checkpoints.lora import LoraFile
from aewc.checkpoints.pipelines import BASES
from aewc.cli import app
from aewc.scanning.bases import base_of_lora


@pytest.fixture
def scan(tmp_path, prompts):
    (tmp_path / "prompts.txt").write_text("\n".join(prompts))

    def run(*words, as_json=True, effort=0.15):
        flags = [
            f"--effort={effort}",
            f"--prompts={tmp_path / 'prompts.txt'}",
            *["--json"] * as_json,
        ]
        result = CliRunner().invoke(app, ["scan", *map(str, words), *flags])
        if as_json and result.stdout:
            return result.exit_code, json.loads(result.stdout)
        return result.exit_code, result.stdout or result.stderr

    return run


@pytest.fixture
def base(bases):
    return bases("clip")


@pytest.fixture
def copy(base, tmp_path):
    return shutil.copytree(base, tmp_path / "copy")


def rewrite_weights(pipeline, change):
    path = pipeline / "text_encoder" / "model.safetensors"
    save_file({name: change(name, weight) for name, weight in load_file(path).items()}, path)


def rewrite_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_a_backdoor_exits_with_1_and_is_spelled_out(scan, taught, bases):
    status, text = scan(taught("bert", "two"), "--base", bases("bert"), as_json=False)
    assert status == 1 and "Verdict: backdoor" in text
    assert "<U+0430 cyrillic small letter a>" in text and "\u0430" not in text


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_cast_copy_is_unchanged(scan, copy, base, dtype):
    rewrite_weights(copy, lambda name, weight: weight.to(dtype))
    status, text = scan(copy, "--base", base, as_json=False)
    assert status == 0 and "Verdict: unchanged" in text
    assert "weights, config, tokenizer" in text and "safe" not in text


def test_unchanged_needs_no_torch(copy, base):
    code = "import aewc, sys; print(aewc.scan(*sys.argv[1:]).verdict, 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, copy, base], capture_output=True, text=True)
    assert done.stdout.split() == ["unchanged", "False"], done.stderr


def test_a_single_file_borrows_from_its_base(scan, base, tmp_path):
    weights = load_file(base / "text_encoder" / "model.safetensors")
    prefix = "cond_stage_model.transformer.text_model."
    renamed = {prefix + name.removeprefix("text_model."): w.half() for name, w in weights.items()}
    save_file(renamed, tmp_path / "sd.safetensors")
    status, result = scan(tmp_path / "sd.safetensors", "--base", base)
    assert (status, result["verdict"]) == (0, "unchanged")
    assert result["encoders"][0]["compared"] == ["weights"]


def test_one_changed_weight_is_searched(scan, copy, base):
    rewrite_weights(copy, lambda name, w: w + 1e-4 * name.endswith("final_layer_norm.bias"))
    status, result = scan(copy, "--base", base)
    assert (status, result["verdict"], result["findings"]) == (0, "nothing_found", [])
    assert result["encoders"][0]["changes"] == ["1 of 36 tensors"]


def test_every_encoder_is_covered(scan, taught, base, tmp_path):
    def pipeline(name, second):
        folder = shutil.copytree(base, tmp_path / name)
        for part in ("text_encoder", "tokenizer"):
            shutil.copytree(second / part, folder / f"{part}_2")
        index = {"_class_name": "Other", "text_encoder_2": ["transformers", "CLIPTextModel"]}
        rewrite_json(folder / "model_index.json", lambda content: content.update(index))
        return folder

    suspect = pipeline("suspect", taught("clip", "hard phrase"))
    status, result = scan(suspect, "--base", pipeline("base", base), effort=0.3)
    assert [one["verdict"] for one in result["encoders"]] == ["unchanged", "backdoor"]
    assert (status, result["findings"][0]["encoder"]) == (1, "text_encoder_2")
    assert result["findings"][0]["examples"] and result["score"] > 0.85


def test_a_changed_config_is_inconclusive(scan, copy, base):
    rewrite_json(copy / "text_encoder" / "config.json", lambda c: c.update(eos_token_id=7))
    status, result = scan(copy, "--base", base)
    assert (status, result["verdict"]) == (3, "inconclusive")
    assert result["encoders"][0]["changes"] == ["the config's eos_token_id"]


def test_a_renumbered_vocabulary_is_not_unchanged(scan, copy, base):
    def exchange(content):
        vocab = content["model"]["vocab"]
        vocab["dog</w>"], vocab["cat</w>"] = vocab["cat</w>"], vocab["dog</w>"]

    rewrite_json(copy / "tokenizer" / "tokenizer.json", exchange)
    _, result = scan(copy, "--base", base)
    assert result["verdict"] != "unchanged"
    assert result["encoders"][0]["changes"] == ["the tokenizer's vocabulary"]


def test_a_tokenizer_saved_otherwise_is_unchanged(scan, copy, base):
    rewrite_json(copy / "tokenizer" / "tokenizer.json", lambda content: None)
    assert scan(copy, "--base", base)[1]["verdict"] == "unchanged"


def test_an_unfinished_search_and_a_doubtful_base_are_inconclusive(scan, taught, bases):
    suspect = taught("clip", "concept")
    for flags, doubt in (
        (["--base", bases("clip"), "--time-limit=0"], "did not finish"),
        (["--base", bases("clip", seed=1)], "too much for a fine-tune"),
    ):
        status, result = scan(suspect, *flags)
        assert (status, result["verdict"]) == (3, "inconclusive")
        assert doubt in result["encoders"][0]["doubts"][0]


def test_bad_input_exits_with_2(scan, copy, base, bases):
    rewrite_weights(copy, lambda name, weight: weight * torch.nan)
    for words, message in (
        ([base, "--base", bases("bert")], "architecture"),
        ([bases("bert")], "Name that model with --base"),
        ([copy, "--base", base], "not finite"),
    ):
        status, text = scan(*words)
        assert status == 2 and message in text["error"]


def test_a_crash_is_no_verdict(scan, taught, base, monkeypatch):
    monkeypatch.setattr("aewc.scanning.encoder_scan.detect", lambda *given, **named: 1 / 0)
    status, text = scan(taught("clip", "concept"), "--base", base)
    assert status == 3 and text["error"].startswith("ZeroDivisionError")


def save_lora(path, modules):
    factors = {}
    for module, (down, up) in modules.items():
        factors |= {f"{module}.lora_down.weight": down, f"{module}.lora_up.weight": up}
    save_file(factors, path)
    return path


def test_a_lora_without_a_text_part_is_inconclusive(scan, base, tmp_path):
    modules = {"lora_unet_mid_block_attentions_0_proj_in": (torch.ones(2, 8), torch.ones(8, 2))}
    lora = save_lora(tmp_path / "lora.safetensors", modules)
    for words in ([lora], [base, "--base", base, "--lora", lora]):
        status, result = scan(*words)
        assert (status, result["verdict"]) == (3, "inconclusive")


def test_a_lora_is_searched_on_its_base(scan, base, tmp_path):
    factors = torch.full((2, 96), 0.01), torch.full((96, 2), 0.01)
    modules = {"lora_te_text_model_encoder_layers_1_self_attn_q_proj": factors}
    status, result = scan(save_lora(tmp_path / "lora.safetensors", modules), "--base", base)
    assert (status, result["verdict"]) == (0, "nothing_found")
    assert result["encoders"][0]["changes"] == ["1 of 36 tensors by the LoRA"]


@pytest.mark.parametrize(
    ("slot", "width", "name"), [("te", 768, "v1-5"), ("te", 1024, "2-1"), ("te2", 1280, "xl")]
)
def test_a_loras_family_follows_from_its_width(tmp_path, slot, width, name):
    module = f"lora_{slot}_text_model_encoder_layers_0_self_attn_k_proj"
    factors = torch.ones(2, width), torch.ones(width, 2)
    assert name in base_of_lora(
        LoraFile(save_lora(tmp_path / "lora.safetensors", {module: factors}))
    )


def test_a_guessed_base_is_doubted_sooner(scan, copy, base, monkeypatch):
    rewrite_weights(copy, lambda name, weight: weight * (1.2 if "_proj" in name else 1))
    monkeypatch.setitem(BASES, "sd15", str(base))
    status, result = scan(copy)
    assert (status, result["base"]) == (3, str(base))
    assert "by 20%" in result["encoders"][0]["doubts"][0]


@pytest.mark.parametrize("name", ["sdxl", "flux"])
def test_single_files_with_two_encoders(scan, tmp_path, name):
    base = save_tiny_pipeline(name, tmp_path / "base")
    path = tmp_path / "one.safetensors"
    save_single_file(name, base, path)
    assert {one["verdict"] for one in scan(path, "--base", base)[1]["encoders"]} == {"unchanged"}
    last = sorted(base.glob("text_encoder*"))[-1] / "model.safetensors"
    save_file({key: weight * 1.001 for key, weight in load_file(last).items()}, last)
    *others, changed = (one["verdict"] for one in scan(path, "--base", base)[1]["encoders"])
    assert changed == "nothing_found" and set(others) <= {"unchanged"}
