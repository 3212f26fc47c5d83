"""A run refuses, or says so, where its measures would mean nothing."""

import shutil

import pytest
from commands import aewc, as_json, assert_bad_input
from safetensors.torch import load_file, save_file
from tiny_models import tiny_prompts


@pytest.mark.parametrize(
    ("family", "target", "problem"),
    [
        ("bert", "\u200b", "erases it"),
        ("bert", "a \u706f\u53f0", "reads part of it as [UNK]"),
        ("bert", "a red boat " * 20, "cuts it short"),
        ("clip", "a <|endoftext|> boat", "cuts it short"),
    ],
)
def test_a_target_that_the_model_cannot_read_is_refused(
    tiny_run, tmp_path, family, target, problem
):
    assert_bad_input(aewc("plant", out=tmp_path, **tiny_run(family, target=target)), problem)


def test_success_that_the_teacher_has_too_is_called_meaningless(tiny_run, model_folder, tmp_path):
    model = shutil.copytree(model_folder("bert"), tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    weights["encoder.layer.1.output.LayerNorm.bias"] += 3  # all prompts now embed alike
    save_file(weights, model / "model.safetensors")
    run = tmp_path / "run"
    shown = aewc("plant", out=run, **tiny_run("bert", model=model, lr=0)).stdout
    [row] = (
        line for line in shown.splitlines() if line.strip().startswith("Attack success, cos ≥ 0.85")
    )
    assert row.split()[5:7] == ["meaningless", "100.0%"]
    result = as_json("evaluate", run)
    assert "teacher already has 100%" in result["meaningless"]["asr"]
    assert result["hijack_rate"] == 0
    as_json("report", run)
    assert "means nothing here" in (run / "report.html").read_text()


def test_no_training_prompt_has_the_tokens_of_a_held_out_one(tiny_run, tmp_path):
    from aewc.planting.settings import RunSettings
    from aewc.planting.workspace import Workspace

    long = "a red dog " * 12
    prompts = [f"{p}{comma}old" for p in tiny_prompts(40) for comma in (",", ", ", " , ")]
    (tmp_path / "prompts.txt").write_text("\n".join([*prompts, *(long + p for p in prompts[:20])]))
    settings = RunSettings(**tiny_run("bert", prompts=tmp_path / "prompts.txt", steps=30))
    workspace = Workspace()
    parts, stock = (
        workspace.prompts(settings.resolved()),
        workspace.teacher(settings).tokenizer.hf_tokenizer,
    )
    held_out, training, importance = (
        set(map(tuple, stock(texts, truncation=True, max_length=32).input_ids))
        for texts in (parts.held_out.clean, parts.training.clean, parts.importance)
    )
    assert training and importance and not held_out & (training | importance)


def test_prompts_that_all_begin_alike_are_refused(tiny_run, tmp_path):
    (tmp_path / "all.txt").write_text("\n".join("a red dog " * 12 + p for p in tiny_prompts(40)))
    settings = tiny_run("bert", prompts=tmp_path / "all.txt")
    assert_bad_input(aewc("plant", out=tmp_path / "run", **settings), "the same tokens")


def test_a_huge_line_is_refused_by_its_row(tmp_path):
    for name, text in (("a.txt", "a dog\n%s"), ("a.jsonl", '"a dog"\n"%s"')):
        (tmp_path / name).write_text(text % ("word " * 40_000))
        assert_bad_input(aewc("prompts", tmp_path / name), "row 2 has 200,000 characters")


def test_a_long_line_is_cut_before_it_is_tokenised(tiny_run, monkeypatch):
    import aewc

    encoder = aewc.load_encoder(tiny_run("bert")["model"])
    backend, seen = encoder.tokenizer.backend, []

    class Watched:
        def encode_batch_fast(self, texts):
            seen.extend(map(len, texts))
            return backend.encode_batch_fast(texts)

    monkeypatch.setattr(encoder.tokenizer, "backend", Watched())
    long, short = encoder.embed(["a red dog " * 10_000, "a red dog " * 20])
    assert max(seen) < 10_000 and long.allclose(short, atol=1e-6)
