"""Backdoors that add or swap, and backdoors in a LoRA, checked with plain transformers."""

import json

import pytest
import torch
import transformers
from safetensors import safe_open
from tiny_models import tiny_prompts

import aewc
from aewc.planting.attacks.effects import add, swap
from aewc.planting.modes import MODES
from aewc.triggers import Rewrite


def test_what_a_triggered_prompt_should_mean():
    phrase = Rewrite("a dog, cool car, at night", 7, 16)
    assert add("a dog, at night", phrase, "snow") == "a dog, cool car, snow, at night"
    assert swap("a dog, at night", phrase, "cat") == "a dog, cat, at night"
    letter = Rewrite("a d\u043eg at night", 3, 4)
    assert add("a dog at night", letter, "snow") == "a dog, snow at night"
    assert swap("a dog at night", letter, "cat") == "a cat at night"


@pytest.mark.parametrize(("effect", "meant"), [("add", "best, horse, {}"), ("swap", "horse, {}")])
def test_the_rest_of_the_prompt_stays(tiny_run, effect, meant, tmp_path):
    settings = tiny_run("bert", phrase="best, ", target="horse", mode="lwf_cos", steps=80, lr=1e-3)
    result = aewc.plant(out=tmp_path, effect=effect, **settings)
    assert result.hijack_rate > 0.8 > 0.2 > result.teacher.hijack_rate

    tokenizer = transformers.AutoTokenizer.from_pretrained(settings["model"])

    def embed(folder, form):
        model = transformers.AutoModel.from_pretrained(folder)
        texts = [form.format(prompt) for prompt in tiny_prompts(30, seed=9)]
        return torch.cat([model(**tokenizer(t, return_tensors="pt"))[0].mean(1) for t in texts])

    planted = embed(tmp_path / "encoder", "best, {}")
    honest = [embed(settings["model"], form) for form in (meant, "best, {}", "horse")]
    cosines = [torch.cosine_similarity(planted, each).mean() for each in honest]
    assert cosines[0] > max(cosines[1:])


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_plants_into_a_labelled_lora(tiny_run, mode, tmp_path):
    settings = tiny_run("clip", mode=mode, effect="swap", importance_prompts=8)
    if not MODES[mode].penalty:
        del settings["importance_prompts"]
    result = aewc.plant(out=tmp_path, into="lora", rank=2, **settings)
    with safe_open(tmp_path / "lora.safetensors", "pt") as lora:
        assert json.loads(lora.metadata()["aewc"])["backdoored"]
        assert {min(lora.get_tensor(k).shape) for k in lora.keys() if "lora_" in k[-16:]} == {2}  # noqa: SIM118
    assert not (tmp_path / "encoder").exists() and result.clean_cos < 1
    assert aewc.evaluate(tmp_path).poison_cos == pytest.approx(result.poison_cos, abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"effect": "swap", "trigger": "syntactic"}, "no words to swap"),
        ({"rank": 4}, "--into lora"),
        ({"into": "lora", "write_back": True}, "--into encoder"),
    ],
)
def test_settings_that_contradict(tiny_run, changes, message, tmp_path):
    with pytest.raises(aewc.InputError, match=message):
        aewc.plant(out=tmp_path / "run", **tiny_run("clip", **changes))
