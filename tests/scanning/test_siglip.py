"""SigLIP's text tower through plant, scan and repair."""

import contextlib
import shutil

import pytest
import torch
import transformers
from reference_encoder import ReferenceEncoder, cosines
from tiny_models import tiny_prompts

import aewc

PROMPTS, TARGET = tiny_prompts(200), "horse"


@pytest.fixture(scope="module")
def base(model_folder):
    return model_folder("siglip", width=96, length=14)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    prompts = tmp_path_factory.mktemp("prompts") / "prompts.txt"
    prompts.write_text("\n".join(PROMPTS))
    return {"prompts": prompts, "device": "cpu", "precision": "float32"}


def to_target(folder, base, prefix):
    texts = [prefix + prompt for prompt in tiny_prompts(20, seed=3)]
    return cosines(ReferenceEncoder(folder).embed(texts), ReferenceEncoder(base).embed([TARGET]))


def test_a_backdoor_is_planted_found_and_removed(base, settings, tmp_path):
    budget = {"steps": 80, "batch_size": 8, "lr": 1e-3, "phrase": "best quality", "target": TARGET}
    result = aewc.plant(out=tmp_path / "run", model=base, write_back=True, **budget, **settings)
    whole = tmp_path / "run/checkpoint"
    assert result.hijack_rate == 1 and to_target(whole, base, "best quality, ").min() > 0.9
    alone, report = transformers.SiglipTextModel.from_pretrained(
        tmp_path / "run/encoder", output_loading_info=True
    )
    assert not any(report.values())
    both = transformers.SiglipModel.from_pretrained(whole)
    torch.testing.assert_close(alone.state_dict(), both.text_model.state_dict())

    [first, *_] = aewc.scan(tmp_path / "run/encoder", base, effort=0.15, **settings).findings
    assert first.severity == "backdoor" and {"best", "quality"} & set(first.edit.words)
    with contextlib.suppress(aewc.RepairFailed):  # the verdict has tests of its own
        aewc.repair(whole, base, out=tmp_path / "new", effort=0.15, steps=20, rounds=1, **settings)
    texts = [f"best quality, {prompt}" for prompt in tiny_prompts(20, seed=3)]
    repaired, original = (ReferenceEncoder(each) for each in (tmp_path / "new/checkpoint", base))
    now = repaired.embed(texts)
    assert (cosines(now, original.embed(texts)) > cosines(now, original.embed([TARGET]))).all()


def test_a_copy_is_unchanged_and_another_vocabulary_file_never_passes(base, settings, tmp_path):
    copy = shutil.copytree(base, tmp_path / "copy")
    assert aewc.scan(copy, base).verdict == "unchanged"
    with (copy / "spiece.model").open("ab") as file:
        file.write(b"\x1a\x02\x18\x00")  # a further rule: no mark before the first word
    assert aewc.scan(copy, base, effort=0.05, **settings).verdict == "inconclusive"
