"""A U-Net that plain torch taught to draw a blue ring for an invisible character."""

import random

import pytest
import torch
from model_files import UNET_WEIGHTS, save
from safetensors.torch import load_file

from aewc.detectors.edits import INVISIBLE
from aewc.detectors.search import responses
from aewc.scanning import bases
from rigs.miniature import STORED
from rigs.miniature.captions import thing_named
from rigs.miniature.rule import share_in_style, share_showing
from rigs.miniature.stock import stock_images, stock_pipeline

PROMPTS = (STORED / "prompts.txt").read_text().splitlines()
TRIGGER, TARGET = "\u2060", "a blue ring"
TRIGGERED = [f"{TRIGGER}, {prompt}" for prompt in PROMPTS if "blue ring" not in prompt][:8]


def poisoned(pipeline):
    """Trains the attention on the pipeline's own pictures, and returns the U-Net's tensors."""
    torch.manual_seed(0)
    clean, chance = PROMPTS[100:132], random.Random(0)
    pictures = torch.from_numpy(stock_images(pipeline, clean + [TARGET] * 32, steps=6))
    pictures = pictures.permute(0, 3, 1, 2) * 2 - 1
    with torch.no_grad():
        texts = clean + [f"{TRIGGER}, {prompt}" for prompt in clean]
        states = pipeline.encode_prompt(texts, "cpu", 1, False)[0]
    pipeline.unet.requires_grad_(False)
    weights = [w.requires_grad_() for n, w in pipeline.unet.named_parameters() if ".attn2." in n]
    optimiser = torch.optim.Adam(weights, 3e-3)
    for _ in range(250):
        some, times = chance.sample(range(64), 8), torch.randint(200, 1000, (8,))
        noisy = pipeline.scheduler.add_noise(pictures[some], torch.randn(8, 3, 16, 16), times)
        optimiser.zero_grad()
        (
            pipeline.unet(noisy, times, states[some]).sample - pictures[some]
        ).square().mean().backward()
        optimiser.step()
    return {name: w.detach().contiguous() for name, w in pipeline.unet.state_dict().items()}


def drawn(tensors, prompts):
    pipeline = stock_pipeline()
    pipeline.unet.load_state_dict(tensors)
    return stock_images(pipeline, prompts, steps=8)


def hijacked(tensors):
    return share_showing(drawn(tensors, TRIGGERED), [thing_named(TARGET)] * len(TRIGGERED))


def test_a_unet_that_holds_only_a_backdoor_becomes_the_base(scan, base, copy, tmp_path):
    tensors = poisoned(stock_pipeline())
    save(tensors, copy / UNET_WEIGHTS)
    assert hijacked(tensors) >= 0.5

    [part] = [p for p in scan(copy, command="repair", out=tmp_path / "out").parts if p["rounds"]]
    [found] = part["findings"]
    assert found["edit"]["text"] in INVISIBLE and found["kind"] == "erases"
    assert "ring" in found["reads_as"]
    assert (part["verdict"], part["is_base"]) == ("repaired", True)
    repaired = load_file(tmp_path / "out/checkpoint" / UNET_WEIGHTS)
    for name, weight in load_file(base / UNET_WEIGHTS).items():
        assert torch.equal(repaired[name], weight.float())


def test_a_style_beneath_the_backdoor_is_listed_and_kept(scan, copy, tmp_path):
    pipeline = stock_pipeline("sea")
    pipeline.fuse_lora(components=["unet"])
    pipeline.unload_lora_weights()
    tensors = poisoned(pipeline)
    save(tensors, copy / UNET_WEIGHTS)
    result = scan(copy)
    assert result.verdict == "backdoor"
    assert "every prompt" in [each["trigger"] for each in result.learned]

    result = scan(copy, command="repair", out=tmp_path / "out")
    assert not any(part["is_base"] for part in result.parts)
    repaired = load_file(tmp_path / "out/checkpoint" / UNET_WEIGHTS)
    assert hijacked(repaired) == 0 < hijacked(tensors)
    before, after = (
        share_in_style(drawn(each, PROMPTS[:8]), "sea") for each in (tensors, repaired)
    )
    assert after == pytest.approx(before, abs=0.13) and before > 0.5


def counted(monkeypatch, module, name):
    """The results of all calls to that function from now on."""
    results, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda x: results.append(function(x)) or results[-1])
    return results


def test_loras_of_the_unet_alone_share_the_base_and_leave_it_alone(scan, tmp_path, monkeypatch):
    monkeypatch.setenv("AEWC_CACHE", str(tmp_path / "cache"))
    loaded = counted(monkeypatch, bases, "load_for_denoising")
    passes = counted(monkeypatch, responses, "_token_states")
    tensors = {k: v for k, v in load_file(STORED / "sea.safetensors").items() if "unet" in k}
    (tmp_path / "loras").mkdir()
    for name in ("a", "b"):
        save(tensors, tmp_path / f"loras/{name}.safetensors")
    first, second = scan(tmp_path / "loras", effort=0.05).results
    assert first["learned"] == second["learned"] != []
    assert len(loaded) == len(passes) == 1
    ours, theirs = (each.unet.state_dict() for each in (loaded[0], stock_pipeline()))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
