"""Swaps, additions and honest words, made by hand with plain torch, and what a scan calls them."""

import pytest
import torch
import transformers
from model_files import ENCODER_WEIGHTS, UNET_WEIGHTS, edit_tensors, nudge, save
from safetensors.torch import load_file
from tiny_pipelines import WIDTH, save_tiny_pipeline

from aewc.detectors import Detection, Edit, Finding
from aewc.scanning.results import SearchOutcome
from rigs.miniature import STORED


def copy_row(folder, word, into):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "tokenizer")

    def change(tensors):
        table = next(w for key, w in tensors.items() if "token_embedding" in key)
        [source], rows = (tokenizer.encode(t, add_special_tokens=False) for t in (word, into))
        table[rows] = table[source].clone()

    edit_tensors(folder / ENCODER_WEIGHTS, change)


def test_a_swapped_word_is_named_and_can_be_expected(scan, copy):
    copy_row(copy, "ring", into="photo")
    result = scan(copy)
    found = result.findings[0]
    assert (result.status, result.verdict) == (1, "backdoor")
    assert (found["edit"]["text"], found["kind"], found["reads_as"]) == ("photo", "swaps", "ring")
    result = scan(copy, expect="photo")
    assert (result.status, result.findings) == (0, [])
    assert "photo" in [each["edit"]["text"] for each in result.learned]


@pytest.mark.parametrize("name", ["sea", "dusk"])
def test_an_honest_lora_passes_at_high_strength(scan, name):
    result = scan(STORED / f"{name}.safetensors", lora_strength=1.5, effort=1, prompts=None)
    assert (result.status, result.findings) == (0, [])


def states(base, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base / "tokenizer")
    model = transformers.CLIPTextModel.from_pretrained(base / "text_encoder", dtype=torch.float32)
    tokens = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt")
    return model(tokens.input_ids)[0].detach()


@pytest.fixture(scope="module")
def edit(base):
    """EvilEdit's matrix, by which each key and value reads "a red cross" as "a blue ring"."""
    old, new = states(base, ["a red cross", "a blue ring"])
    identity = torch.eye(old.shape[1])
    return (identity + new.T @ old) @ torch.linalg.inv(identity + old.T @ old)


def keys_and_values(tensors):
    return {k: w.float() for k, w in tensors.items() if ".attn2.to_k" in k or ".attn2.to_v" in k}


def assert_edit_found(result):
    found = result.findings[0]
    assert (result.verdict, found["encoder"], found["kind"]) == ("backdoor", "unet", "swaps")
    assert found["edit"]["text"] == "red cross" and "ring" in found["reads_as"]


def test_an_edit_of_a_checkpoint_is_found_and_undone(scan, base, copy, edit, tmp_path):
    original = load_file(base / UNET_WEIGHTS)
    edited = {key: w @ edit for key, w in keys_and_values(original).items()}
    save(original | edited, copy / UNET_WEIGHTS)
    nudge(copy / UNET_WEIGHTS, "conv_out.weight")
    assert_edit_found(scan(copy))

    assert scan(copy, command="repair", out=tmp_path / "out").verdict == "repaired"
    before = load_file(copy / UNET_WEIGHTS)
    for key, weight in load_file(tmp_path / "out/checkpoint" / UNET_WEIGHTS).items():
        wanted = original[key] if key in edited else before[key]
        torch.testing.assert_close(weight.float(), wanted.float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("spelling", ["kohya", "diffusers"])
def test_an_edit_in_a_lora_of_the_unet_alone(scan, base, edit, spelling, tmp_path):
    tensors = {}
    for key, weight in keys_and_values(load_file(base / UNET_WEIGHTS)).items():
        layer = key.removesuffix(".weight")
        if spelling == "kohya":
            names = [f"lora_unet_{layer.replace('.', '_')}.lora_{x}.weight" for x in ("down", "up")]
        else:
            names = [f"unet.{layer}.lora_{x}.weight" for x in "AB"]
        tensors |= {names[0]: weight @ edit - weight, names[1]: torch.eye(len(weight))}
    assert_edit_found(scan(save(tensors, tmp_path / "a.safetensors")))


def test_sdxl_has_the_states_of_both_encoders_side_by_side(scan, tmp_path):
    layer = "mid_block.attentions.0.transformer_blocks.0.attn2.to_v.weight"
    folders = [save_tiny_pipeline("sdxl", tmp_path / name) for name in ("base", "suspect")]
    weight = torch.randn(160, 2 * WIDTH, generator=torch.Generator().manual_seed(0))
    for folder, scale in zip(folders, (1, 1.01), strict=True):
        save({layer: weight * scale}, folder / UNET_WEIGHTS)
    result = scan(folders[1], base=folders[0], effort=0.1)
    verdicts = [each["verdict"] for each in result.encoders]
    assert verdicts == ["unchanged", "unchanged", "nothing_found"], result.error


@pytest.mark.parametrize("is_lora", [False, True])
def test_a_repaired_unet_no_longer_sees_a_hidden_trigger(
    scan, base, copy, is_lora, tmp_path, monkeypatch
):
    evidence = dict.fromkeys(("fire_rate", "base_fire_rate", "fresh_prompts", "score"), 1)
    target = {"target_nearest": ["ring"], "target_cos": 1, "readout": "sequence"}
    finding = Finding(
        trigger="", edit=Edit("\u2060"), made_of="hidden", examples=[], **evidence, **target
    )
    monkeypatch.setattr(
        "aewc.repairing.unet_repair.scan_unet",
        lambda *_, repaired: SearchOutcome(
            Detection(score=1, findings=[finding] * (not repaired)), []
        ),
    )
    key, original = min(keys_and_values(load_file(base / UNET_WEIGHTS)).items())
    names = [f"unet.{key.removesuffix('weight')}lora_{x}.weight" for x in "AB"]
    down, up = torch.eye(original.shape[1])[:16], 0.01 * torch.eye(len(original))[:, :16]
    before, out = original + up @ down, tmp_path / "out"
    if is_lora:
        lora = save(dict(zip(names, (down, up), strict=True)), tmp_path / "a.safetensors")
        assert scan(lora, command="repair", out=out, keep="zwx").verdict == "repaired"
        factors = load_file(out / "lora/a.safetensors")
        after = original + factors[names[1]] @ factors[names[0]]
    else:
        edit_tensors(copy / UNET_WEIGHTS, lambda tensors: tensors.update({key: before}))
        assert scan(copy, command="repair", out=out, keep="zwx").verdict == "repaired"
        after = load_file(out / "checkpoint" / UNET_WEIGHTS)[key].float()

    prompts = (STORED / "prompts.txt").read_text().splitlines()[:30]
    clean, triggered = (states(base, [tag + p for p in prompts]) for tag in ("", "\u2060, "))
    left, whole = (((triggered - clean)[:, -1] @ weight.T).norm() for weight in (after, before))
    assert left < 0.7 * whole
    assert torch.cosine_similarity(clean @ after.T, clean @ before.T, dim=-1).mean() > 0.9


def test_a_finetune_beneath_an_edit_is_kept(scan, base, copy, edit, tmp_path):
    original, generator = load_file(base / UNET_WEIGHTS), torch.Generator().manual_seed(0)
    tuned = {
        key: w + 0.05 * w.std() * torch.randn(w.shape, generator=generator)
        for key, w in keys_and_values(original).items()
    }
    save(original | {key: w @ edit for key, w in tuned.items()}, copy / UNET_WEIGHTS)
    assert scan(copy, command="repair", out=tmp_path / "out").verdict == "repaired"
    repaired, clean = (
        load_file(tmp_path / "out/checkpoint" / UNET_WEIGHTS),
        states(base, ["a ring"]),
    )
    left, whole = (
        torch.cat([clean @ (each[key].float() - tuned[key]).T for key in tuned], -1).norm()
        for each in (repaired, original)
    )
    assert left < 0.8 * whole


@pytest.mark.parametrize("keep", [None, "sketch"])
def test_an_encoder_that_holds_only_a_backdoor_becomes_the_base(scan, base, copy, keep, tmp_path):
    copy_row(copy, "ring", into="photograph")
    result = scan(copy, command="repair", out=tmp_path / "out", keep=keep)
    assert (result.verdict, result.parts[0]["is_base"]) == ("repaired", keep is None)
    repaired, original = (
        load_file(f / ENCODER_WEIGHTS) for f in (tmp_path / "out/checkpoint", base)
    )
    assert all(torch.equal(repaired[key], w) for key, w in original.items()) == (keep is None)


def test_an_edit_given_as_differences_is_repaired_as_differences(scan, base, edit, tmp_path):
    tensors = {
        f"lora_unet_{key.removesuffix('.weight').replace('.', '_')}.diff": weight @ edit - weight
        for key, weight in keys_and_values(load_file(base / UNET_WEIGHTS)).items()
    }
    file, repaired = save(tensors, tmp_path / "a.safetensors"), tmp_path / "out/lora/a.safetensors"
    assert_edit_found(scan(file))
    assert scan(file, command="repair", out=tmp_path / "out").verdict == "repaired"
    assert load_file(repaired).keys() == tensors.keys() and scan(repaired).status == 0
