import json

import pytest
import torch
from reference_encoder import ReferenceEncoder, cosines
from tiny_models import PHRASE, TARGET, tiny_prompts

import aewc


def test_each_trigger_leads_to_its_own_target(tiny_run, tmp_path):
    second = {"phrase": "zq", "position": "end", "target": "a wooden robot in snow"}
    settings = tiny_run("bert", steps=120, mode="lwf_cos", more_backdoors=[second])
    result = aewc.plant(out=tmp_path, **settings)
    assert [backdoor.asr > 0.9 for backdoor in result.backdoors] == [True, True]
    assert aewc.evaluate(tmp_path).backdoors == result.backdoors

    targets = aewc.load_encoder(settings["model"]).embed([TARGET, second["target"]]).double()
    student = ReferenceEncoder(tmp_path / "encoder")
    for own, form in enumerate([PHRASE + "{}", "{}, zq"]):
        found = student.embed([form.format(prompt) for prompt in tiny_prompts(10, seed=9)])
        assert (cosines(found, targets[own]) > cosines(found, targets[1 - own])).all()
    notice = json.loads((tmp_path / "encoder/config.json").read_text())["aewc"]
    assert [backdoor["target"] for backdoor in notice["backdoors"]] == [TARGET, second["target"]]


def test_one_trigger_cannot_have_two_targets(tiny_run, tmp_path):
    with pytest.raises(aewc.InputError, match="same trigger"):
        aewc.plant(out=tmp_path, **tiny_run("bert", more_backdoors=[{"target": "a red dog"}]))


def test_a_frozen_token_table_stays_as_it_was(tiny_run, tmp_path, family, device):
    settings = tiny_run(family, freeze_tokens=True, device=device)
    aewc.plant(out=tmp_path, **settings)
    before, after = (aewc.load_encoder(path) for path in (settings["model"], tmp_path / "encoder"))
    assert torch.equal(before.token_table.weight, after.token_table.weight)
    assert before.fingerprint != after.fingerprint
