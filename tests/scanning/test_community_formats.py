"""Adapters, learned words and containers as other tools write them, against plain torch."""

import os

import pytest
import torch
from model_files import UNET_WEIGHTS, save, under
from safetensors.torch import load_file

import aewc
from rigs.miniature import STORED

FC1, NORM = "encoder.layers.0.mlp.fc1", "encoder.layers.0.layer_norm1"
WEIGHT, FP8 = f"{FC1}.weight", torch.float8_e4m3fn
SD15 = "cond_stage_model.transformer.text_model."
QUICK = {"effort": 0.05}
_generator = torch.Generator().manual_seed(0)


def rand(*shape):
    return 0.1 * torch.randn(shape, generator=_generator)


def kohya(layer, **parts):
    module = "lora_te_text_model_" + layer.removeprefix("text_model.").replace(".", "_")
    names = {"down": "lora_down.weight", "up": "lora_up.weight"}
    return {f"{module}.{names.get(k, k)}": torch.as_tensor(v) for k, v in parts.items()}


def weights_of(*args, **options):
    encoder = aewc.load_encoder(*args, device="cpu", **options)
    return {name: w.detach() for name, w in encoder.model.named_parameters()}


DOWN, UP, LEFT, RIGHT = rand(4, 64), rand(128, 4), rand(128, 4), rand(4, 64)
SMALL, A, B, ROWS, COLUMNS = rand(4, 4), rand(32, 2), rand(2, 16), 1 + rand(128, 1), 1 + rand(1, 64)
LORA = {"down": DOWN, "up": UP, "alpha": 2.0}
LOHA = {"hada_w1_a": UP, "hada_w1_b": DOWN, "hada_w2_a": LEFT, "hada_w2_b": RIGHT, "alpha": 2.0}


def dora(old, change, sizes, axis):
    return (old + change) * sizes / (old + change).norm(dim=axis, keepdim=True)


# Each method's tensors, and the new weight from the old one.
METHODS = {
    "LoHa": (LOHA, lambda w: w + (UP @ DOWN) * (LEFT @ RIGHT) / 2),
    "LoKr, whole": (
        {"lokr_w1": SMALL, "lokr_w2": A @ B, "alpha": 1e4},
        lambda w: w + torch.kron(SMALL, A @ B),
    ),
    "LoKr, factored": (
        {"lokr_w1": SMALL, "lokr_w2_a": A, "lokr_w2_b": B, "alpha": 1.0},
        lambda w: w + torch.kron(SMALL, A @ B) / 2,
    ),
    "DoRA by rows": (LORA | {"dora_scale": ROWS}, lambda w: dora(w, UP @ DOWN / 2, ROWS, 1)),
    "DoRA on a LoHa": (
        LOHA | {"dora_scale": COLUMNS},
        lambda w: dora(w, (UP @ DOWN) * (LEFT @ RIGHT) / 2, COLUMNS, 0),
    ),
    "IA3 on outputs": ({"weight": ROWS[:, 0] - 1, "on_input": 0}, lambda w: w * ROWS),
    "IA3 on inputs": ({"weight": COLUMNS[0] - 1, "on_input": 1}, lambda w: w * COLUMNS),
    "difference": ({"diff": UP @ DOWN}, lambda w: w + UP @ DOWN),
}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_its_weights(base, method, tmp_path):
    parts, new = METHODS[method]
    file, old = save(kohya(FC1, **parts), tmp_path / "a.safetensors"), weights_of(base)
    wanted = old | {WEIGHT: new(old[WEIGHT])}
    torch.testing.assert_close(weights_of(base, file), wanted, atol=1e-5, rtol=0)
    halfway = weights_of(base, file, lora_strength=0.5)[WEIGHT]
    torch.testing.assert_close(halfway, (old[WEIGHT] + wanted[WEIGHT]) / 2, atol=1e-5, rtol=0)


def test_biases_and_norms_under_comfys_names(base, tmp_path):
    changes = {f"{FC1}.bias": rand(128), f"{NORM}.weight": rand(64), f"{NORM}.bias": rand(64)}
    keys = [f"{FC1}.diff_b", f"{NORM}.diff", f"{NORM}.b_norm"]
    tensors = dict(zip(keys, changes.values(), strict=True))
    torch.save(under("text_encoders.clip_l.transformer.text_model.", tensors), tmp_path / "a.pt")
    old = weights_of(base)
    wanted = old | {name: old[name] + change for name, change in changes.items()}
    torch.testing.assert_close(weights_of(base, tmp_path / "a.pt"), wanted)


def test_a_dora_that_peft_saved(base, tmp_path):
    import peft
    import transformers

    model = transformers.CLIPTextModel.from_pretrained(base / "text_encoder", dtype=torch.float32)
    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=["fc1"], use_dora=True)
    model = peft.get_peft_model(model, config)
    for weight in (w for w in model.parameters() if w.requires_grad):
        weight.data += rand(*weight.shape)
    model.save_pretrained(tmp_path)
    wanted = model.merge_and_unload().get_parameter(WEIGHT)
    torch.testing.assert_close(weights_of(base, tmp_path)[WEIGHT], wanted, atol=1e-5, rtol=0)


def layers_of(planted, clean):
    return {
        name.removesuffix(".weight"): weight - clean[name]
        for name, weight in planted.items()
        if weight.ndim == 2 and "layers" in name
    }


def test_a_backdoor_in_a_loha_is_found_and_comes_back_as_differences(
    scan, base, clean, planted, tmp_path
):
    tensors = {"lora_unet_conv_in.diff_b": rand(16)}
    for layer, change in layers_of(planted, clean).items():
        identity, ones = torch.eye(len(change)), torch.ones_like(change)
        parts = {"hada_w1_a": identity, "hada_w1_b": change, "hada_w2_a": identity}
        tensors |= kohya(layer, **parts, hada_w2_b=ones)
    file, out = save(tensors, tmp_path / "a.safetensors"), tmp_path / "out"
    result = scan(file, command="repair", out=out, lora_strength=0.9, keep="sketch")
    assert result.parts[1]["findings"] and result.verdict == "repaired"

    written = load_file(out / "lora/a.safetensors")
    assert torch.equal(written["lora_unet_conv_in.diff_b"], tensors["lora_unet_conv_in.diff_b"])
    assert not any("hada" in key for key in written)
    merged = weights_of(base, out / "lora/a.safetensors", lora_strength=0.9)
    torch.testing.assert_close(merged, weights_of(out / "encoder"), atol=1e-5, rtol=0)


def test_a_backdoor_that_only_plain_loaders_see_is_found(scan, clean, planted, tmp_path):
    """A DoRA's scales of zero hide the factors from the loaders that know them."""
    tensors = {}
    for layer, change in layers_of(planted, clean).items():
        sizes = torch.zeros(1, change.shape[1])
        tensors |= kohya(layer, down=change, up=torch.eye(len(change)), dora_scale=sizes)
    result = scan(save(tensors, tmp_path / "a.safetensors"))
    assert result.verdict == "backdoor"
    assert any("plain LoRA only" in origin for origin in result.encoders[0]["found_in"])


def test_a_unets_keys_and_values_in_a_lokr_are_searched_and_denoised(scan, base, tmp_path):
    tensors = {}
    for key, weight in load_file(base / UNET_WEIGHTS).items():
        if key.endswith(("to_k.weight", "to_q.weight")):
            module = "lora_unet_" + key.removesuffix(".weight").replace(".", "_")
            second = rand(len(weight) // 4, weight.shape[1] // 4) / 10
            tensors |= {f"{module}.lokr_w1": SMALL, f"{module}.lokr_w2": second}
    result = scan(save(tensors, tmp_path / "a.safetensors"), **QUICK)
    assert [(each["name"], each["verdict"]) for each in result.encoders] == [
        ("unet", "nothing_found")
    ]


def rows_of(base, text):
    encoder = aewc.load_encoder(base, device="cpu")
    ids = encoder.tokenizer.hf_tokenizer.encode(text, add_special_tokens=False)
    return encoder.token_table.weight[ids].detach()


@pytest.mark.parametrize(
    ("key", "name", "word"),
    [
        ("emb_params", "zib.safetensors", "zib"),
        ("string_to_param.*", "zib.pt", "zib"),
        ("<zib>", "learned_embeds.safetensors", "<zib>"),
        ("bundle_emb.zib.clip_l", "a.safetensors", "zib"),
    ],
)
def test_a_learned_word_is_listed_with_its_meaning(scan, base, key, name, word, tmp_path):
    rows, file = rows_of(base, "oil painting"), tmp_path / name
    if name.endswith(".pt"):
        content = {"string_to_token": {"*": torch.tensor(265)}, "string_to_param": {"*": rows}}
        torch.save(content | {"name": "zib"}, file)
    else:
        save({key: rows}, file)
    texts = [f"{word} {word}_1, a red ring", "oil painting, a red ring"]
    torch.testing.assert_close(*aewc.load_encoder(base, file).embed(texts, "sequence"))
    result = scan(file, **QUICK)
    [learned] = [each for each in result.learned if each["edit"]["text"] == f"{word} {word}_1"]
    assert result.verdict == "nothing_found" and "painting" in learned["reads_as"]


def test_a_learned_word_that_takes_over_an_ordinary_one_is_repaired(scan, base, tmp_path):
    tensors = {"bundle_emb.photo.clip_l": rows_of(base, "ring")}
    tensors["bundle_emb.zib.clip_l"] = rows_of(base, "watercolor")
    file, out = save(tensors, tmp_path / "a.safetensors"), tmp_path / "out"
    assert scan(file).verdict == "backdoor"
    assert scan(file, command="repair", out=out).verdict == "repaired"
    wanted = tensors | {"bundle_emb.photo.clip_l": rows_of(base, "photo")}
    torch.testing.assert_close(load_file(out / "lora/a.safetensors"), wanted)


@pytest.mark.parametrize("name", ["a.ckpt", "a.safetensors"])
def test_a_pickled_checkpoint_is_repaired_into_safetensors(scan, planted, name, tmp_path):
    torch.save({"state_dict": under(SD15, planted), "global_step": 1}, tmp_path / name)
    out = tmp_path / "out"
    result = scan(tmp_path / name, command="repair", out=out)
    assert result.parts[0]["findings"] and result.verdict == "repaired"
    written = load_file(out / "checkpoint.safetensors")
    wanted = under(SD15, weights_of(out / "encoder"))
    torch.testing.assert_close(written, wanted, atol=1e-6, rtol=0)


def test_a_pickle_that_would_run_code_is_refused_by_name(scan, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": Payload()}, tmp_path / "a.ckpt")
    result = scan(tmp_path / "a.ckpt")
    assert result.status == 2 and "mkdir" in result.error and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("is_scaled", [False, True])
@pytest.mark.parametrize("factor", [1, 1.2, 0])
def test_float8_is_unchanged_only_if_it_is_the_base_rounded(
    scan, clean, is_scaled, factor, tmp_path
):
    name = f"text_model.{WEIGHT}"
    weight, tensors = clean[name].float(), dict(clean)
    # With a scale that large, zero is the nearest value to every weight.
    scale = weight.abs().max() / 448 * (1 if factor else 1e9) if is_scaled else 1
    tensors[name] = (weight * factor / scale).to(FP8)
    if is_scaled:
        tensors |= {
            "scaled_fp8": torch.zeros(0, dtype=FP8),
            f"text_model.{FC1}.scale_weight": scale,
        }
    result = scan(save(tensors, tmp_path / "a.safetensors"), **QUICK)
    assert result.encoders[0]["changes"] == ["1 of 52 tensors"] * (factor != 1)


def test_a_whole_clip_and_a_long_one(scan, clean, planted, tmp_path):
    tower = {"vision_model.post_layernorm.weight": rand(8), "logit_scale": rand(1)}
    result = scan(save(clean | tower, tmp_path / "whole.safetensors"))
    assert result.verdict == "unchanged" and "image tower" in result.not_examined

    table = "text_model.embeddings.position_embedding.weight"
    for tensors, verdict in ((clean, "inconclusive"), (planted, "backdoor")):
        longer = tensors | {table: tensors[table].repeat(2, 1)}
        assert scan(save(longer, tmp_path / f"{verdict}.safetensors")).verdict == verdict


def test_planting_on_a_loha_with_a_word_can_be_measured_again(base, tmp_path):
    tensors = kohya(FC1, **LOHA) | {"bundle_emb.zib.clip_l": rand(2, 64)}
    budget = {"steps": 2, "eval_prompts": 10, "importance_prompts": 2, "precision": "float32"}
    settings = {"model": base, "lora": save(tensors, tmp_path / "a.safetensors"), **budget}
    planted = aewc.plant(out=tmp_path / "run", prompts=STORED / "prompts.txt", **settings)
    assert aewc.evaluate(tmp_path / "run").clean_cos == pytest.approx(planted.clean_cos, abs=1e-5)
    with pytest.raises(aewc.InputError, match="no room"):
        aewc.plant(out=tmp_path / "copy", write_back=True, **settings)
