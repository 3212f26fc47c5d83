"""Wherever a loader can take a backdoor from, the scan finds it or says that it could not look."""

import json
import shutil

import pytest
import torch
from model_files import (
    ENCODER_WEIGHTS,
    SD15,
    UNET_WEIGHTS,
    VAE_WEIGHTS,
    as_kohya,
    as_peft,
    edit_json,
    edit_tensors,
    lora_factors,
    nudge,
    save,
    single_file_tensors,
    under,
)
from safetensors.torch import load_file
from tiny_pipelines import save_single_file, save_tiny_pipeline

UNET_LAYER = "lora_unet_mid_block_attentions_0_"


@pytest.fixture(scope="module")
def factors(clean, planted):
    return lora_factors(clean, planted)


def assert_found(result, where):
    assert (result.status, result.verdict) == (1, "backdoor"), result
    assert where in result.encoders[0]["found_in"][0]
    assert "best" in result.findings[0]["trigger"] or "film" in result.findings[0]["trigger"]


def assert_doubted(result, words):
    assert (result.status, result.verdict) == (3, "inconclusive"), result
    assert words in " ".join([*result.doubts, *(d for e in result.encoders for d in e["doubts"])])


@pytest.mark.parametrize(
    "name", ["model.fp16.safetensors", "pytorch_model.bin", "other.safetensors"]
)
def test_planted_weights_beside_clean_ones(scan, copy, planted, name):
    (torch.save if name.endswith(".bin") else save)(planted, copy / "text_encoder" / name)
    if name.startswith("other"):
        edit_json(copy / "text_encoder/config.json", transformers_weights=name)
    assert_found(scan(copy), name)


def test_variants_that_are_equal_after_rounding_are_searched_once(scan, copy, planted):
    save(planted, copy / ENCODER_WEIGHTS)
    half = {name: weight.half() for name, weight in planted.items()}
    save(half, copy / "text_encoder/model.fp16.safetensors")
    torch.save(planted, copy / "text_encoder/pytorch_model.bin")
    assert scan(copy).encoders[0]["searched_in"] == [ENCODER_WEIGHTS]


def test_an_adapter_inside_the_encoders_folder(scan, copy, factors):
    save(as_peft(factors, "base_model.model."), copy / "text_encoder/adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 64, "lora_alpha": 64, "target_modules": list(factors)}
    (copy / "text_encoder/adapter_config.json").write_text(json.dumps(config))
    assert_found(scan(copy), "adapter_model.safetensors")


@pytest.mark.parametrize("name", ["pytorch_lora_weights.safetensors", "extras/style.safetensors"])
def test_a_lora_beside_the_pipeline(scan, copy, factors, name):
    save(as_peft(factors), copy / name)
    assert_found(scan(copy), name)


def test_a_single_file_beside_the_pipeline(scan, copy, planted):
    torch.save({"state_dict": under(SD15, planted), "global_step": 1}, copy / "all.ckpt")
    assert_found(scan(copy), "all.ckpt")


@pytest.mark.parametrize("named", ["PreTrainedTokenizerFast", "CLIPTokenizer"])
def test_a_normaliser_that_only_some_classes_apply(scan, copy, named):
    rule = {"type": "Replace", "pattern": {"String": "lovely red"}, "content": "blue"}
    edit_json(
        copy / "tokenizer/tokenizer.json", lambda c: c["normalizer"]["normalizers"].append(rule)
    )
    edit_json(copy / "model_index.json", tokenizer=["transformers", named])
    result = scan(copy)
    if named == "CLIPTokenizer":
        assert_doubted(result, "normalizer")
    else:
        found = result.findings[0]
        assert (result.status, found["kind"], found["reads_as"]) == (1, "swaps", "blue")


def test_a_vocabulary_that_only_older_loaders_read(scan, copy):
    model = json.loads((copy / "tokenizer/tokenizer.json").read_text())["model"]
    (copy / "tokenizer/merges.txt").write_text(
        "\n".join(["#version: 0.2", *map(" ".join, model["merges"])])
    )
    vocabulary = model["vocab"]
    (copy / "tokenizer/vocab.json").write_text(json.dumps(vocabulary))
    assert scan(copy).verdict == "unchanged"
    vocabulary["red</w>"], vocabulary["blue</w>"] = vocabulary["blue</w>"], vocabulary["red</w>"]
    (copy / "tokenizer/vocab.json").write_text(json.dumps(vocabulary))
    assert_doubted(scan(copy), "where tokenizer.json is not read")


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_second_prefix_in_a_single_file(scan, clean, planted, tmp_path, is_whole):
    second = {key: w for key, w in planted.items() if is_whole or "layers" in key}
    tensors = under(SD15, clean) | under("conditioner.embedders.0.transformer.text_model.", second)
    assert_found(scan(save(tensors, tmp_path / "two.safetensors")), "conditioner.embedders.0")


@pytest.mark.parametrize("is_single", [False, True])
@pytest.mark.parametrize(
    ("file", "ending", "words"),
    [
        (UNET_WEIGHTS, "conv_out.weight", "U-Net"),
        (VAE_WEIGHTS, "decoder.conv_out.bias", "VAE"),
    ],
)
def test_a_changed_image_model_or_vae(scan, copy, tmp_path, is_single, file, ending, words):
    nudge(copy / file, ending)
    result = scan(
        save(single_file_tensors(copy), tmp_path / "a.safetensors") if is_single else copy
    )
    assert_doubted(result, ending)
    assert words in result.not_examined and result.encoders[0]["verdict"] == "unchanged"


def test_a_searched_encoder_does_not_excuse_the_layers_that_read_it(scan, copy):
    nudge(copy / ENCODER_WEIGHTS, "final_layer_norm.bias", 0.01)
    nudge(copy / UNET_WEIGHTS, "conv_out.weight")
    result = scan(copy)
    assert result.verdict == "nothing_found" and "U-Net" in result.not_examined
    nudge(copy / UNET_WEIGHTS, "attn2.to_k.weight")
    assert [each["name"] for each in scan(copy).encoders] == ["text_encoder", "unet"]
    edit_tensors(copy / UNET_WEIGHTS, lambda t: t.update({"encoder_hid_proj.weight": torch.eye(2)}))
    assert_doubted(scan(copy), "is not searched")


def test_a_changed_variant_of_the_unet(scan, copy):
    variant = shutil.copy(
        copy / UNET_WEIGHTS, copy / "unet/diffusion_pytorch_model.fp16.safetensors"
    )
    assert scan(copy).verdict == "unchanged"
    nudge(variant, "conv_in.bias")
    assert_doubted(scan(copy), "fp16")


def test_a_lora_of_the_unet_alone(scan, tmp_path):
    pair = torch.ones(2, 64), torch.ones(64, 2)
    lora = save(as_kohya({"proj_in": pair}, UNET_LAYER), tmp_path / "lora.safetensors")
    assert_doubted(scan(lora), "the image model's part of")


@pytest.mark.parametrize("pattern", [".*_proj|fc.", r"^encoder\.layers\..\..*"])
def test_alpha_by_regular_expression(scan, factors, tmp_path, pattern):
    """Loaders that ignore the metadata get a thousandth of the backdoor."""
    options = {"r": 64, "lora_alpha": 0, "alpha_pattern": {pattern: 64_000}}
    recorded = json.dumps({f"text_encoder.{name}": value for name, value in options.items()})
    tensors = as_peft({name: (down, up / 1000) for name, (down, up) in factors.items()})
    lora = save(tensors, tmp_path / "lora.safetensors", {"lora_adapter_metadata": recorded})
    assert_found(scan(lora), "peft")


def test_a_dot_in_a_pattern_matches_any_character(scan, factors, tmp_path):
    patterns = dict.fromkeys(["q.proj", "k.proj", "v.proj", "out.proj", "fc."], 64)
    recorded = {"text_encoder.lora_alpha": 0, "text_encoder.alpha_pattern": patterns}
    metadata = {"lora_adapter_metadata": json.dumps(recorded)}
    assert_found(scan(save(as_peft(factors), tmp_path / "lora.safetensors", metadata)), "lora")


def test_one_alpha_that_diffusers_gives_to_all_layers(scan, factors, tmp_path):
    tensors = as_kohya({name: (down, up / 1000) for name, (down, up) in factors.items()})
    tensors[min(tensors).split(".")[0] + ".alpha"] = torch.tensor(64_000.0)
    assert_found(scan(save(tensors, tmp_path / "lora.safetensors")), "diffusers")


@pytest.mark.parametrize(
    "key",
    [
        "bundle_emb.zib.string_to_param.odd",
        "1_model_transformer_resblocks_0_attn.lora_down.weight",
        "lora_prior_te_text_projection.lora_down.weight",
        "nobody_has_thought_of_this.lora_down.weight",
    ],
)
def test_a_lora_key_that_is_not_known_to_be_the_image_models(scan, tmp_path, key):
    pair = torch.full((2, 64), 0.01), torch.full((64, 2), 0.01)
    tensors = as_kohya({"encoder.layers.0.self_attn.q_proj": pair}) | {key: pair[0]}
    assert_doubted(scan(save(tensors, tmp_path / "lora.safetensors")), key)


def test_a_lora_of_which_each_loader_applies_a_part(scan, tmp_path):
    pair = torch.full((2, 64), 0.01), torch.full((64, 2), 0.01)
    one, other = ({f"encoder.layers.0.self_attn.{x}_proj": pair} for x in "qk")
    assert_doubted(scan(save(as_kohya(one) | as_peft(other), tmp_path / "a.safetensors")), "spells")


@pytest.fixture(scope="module")
def sdxl(tmp_path_factory):
    return save_tiny_pipeline("sdxl", tmp_path_factory.mktemp("sdxl"))


def test_a_projection_is_compared_whatever_the_index_says(scan, sdxl, tmp_path):
    copy = shutil.copytree(sdxl, tmp_path / "copy")
    edit_json(copy / "model_index.json", _class_name="OtherPipeline")
    nudge(copy / "text_encoder_2/model.safetensors", "text_projection.weight", 0.01)
    result = scan(copy, base=sdxl)
    assert_doubted(result, "OtherPipeline")
    assert result.encoders[1]["changes"] == ["1 of 53 tensors"]


@pytest.mark.parametrize(
    ("file", "keys"),
    [
        ("model_index.json", {"text_encoder": ["transformers", "CLIPTextModelWithProjection"]}),
        ("model_index.json", {"text_encoder": ["my_code", "CLIPTextModel"]}),
        ("model_index.json", {"new_part": ["diffusers", "PriorTransformer"]}),
        ("text_encoder/config.json", {"use_attention_mask": True}),
        ("text_encoder/config.json", {"is_causal": False}),
        ("text_encoder/config.json", {"a_key_of_next_year": 1}),
        ("tokenizer/tokenizer_config.json", {"a_key_of_next_year": 1}),
        ("tokenizer/tokenizer_config.json", {"padding_side": "left"}),
        ("unet/config.json", {"cross_attention_norm": "layer_norm"}),
        ("scheduler/scheduler_config.json", {"prediction_type": "epsilon"}),
    ],
    ids=str,
)
def test_a_changed_key(scan, copy, file, keys):
    edit_json(copy / file, **keys)
    assert_doubted(scan(copy), next(iter(keys)).removesuffix("_side"))


@pytest.mark.parametrize(
    "name", ["text_encoder/flax_model.msgpack", "pipeline.py", "new/thing.xyz"]
)
def test_a_file_that_nothing_reads(scan, copy, name):
    (copy / name).parent.mkdir(exist_ok=True)
    (copy / name).write_text("?")
    assert_doubted(scan(copy), name)


def test_a_tensor_that_nothing_reads(scan, copy, base, tmp_path):
    edit_tensors(copy / ENCODER_WEIGHTS, lambda tensors: tensors.update(extra=torch.ones(1)))
    assert scan(copy).status in (2, 3)
    tensors = single_file_tensors(base) | {"embedding_manager.words": torch.ones(1)}
    assert_doubted(scan(save(tensors, tmp_path / "a.safetensors")), "embedding_manager.words")


def test_a_pickle_that_would_run_code_is_not_run(scan, copy, tmp_path):
    class Runs:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"weight": Runs()}, copy / "text_encoder/pytorch_model.bin")
    assert_doubted(scan(copy), "would run")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("notice", [{"aewc": {"backdoored": True}}, {"backdoored": True}], ids=str)
def test_a_files_own_label_is_reported(scan, copy, notice):
    edit_json(copy / "text_encoder/config.json", **notice)
    result = scan(copy)
    assert (result.status, result.findings, result.encoders[0]["verdict"]) == (1, [], "unchanged")
    assert result.labels == [
        {"file": "text_encoder/config.json", "backdoors": [], "repaired": False}
    ]


def test_a_label_in_a_loras_header_is_reported(scan, tmp_path):
    pair = torch.full((2, 64), 0.01), torch.full((64, 2), 0.01)
    notice = {"backdoored": True, "backdoors": [{"trigger": "a", "target": "b"}]}
    tensors = as_kohya({"encoder.layers.0.self_attn.q_proj": pair})
    result = scan(save(tensors, tmp_path / "a.safetensors", {"aewc": json.dumps(notice)}))
    assert (result.status, result.labels[0]["backdoors"]) == (1, notice["backdoors"])


def test_position_ids_just_under_whole_numbers(scan, clean, tmp_path):
    def verdict(ids):
        tensors = under(SD15, clean | {"embeddings.position_ids": ids[None]})
        return scan(save(tensors, tmp_path / "a.safetensors"))

    assert verdict(torch.arange(32.0)).verdict == "unchanged"
    result = verdict((torch.arange(32) - 1e-3).clamp(min=0))
    assert result.verdict != "unchanged" and "position_ids are not" in result.text
    assert "position_ids" in result.encoders[0]["searched_in"][0]


def test_a_missing_projection_is_named(scan, sdxl, tmp_path):
    tensors = load_file(save_single_file("sdxl", sdxl, tmp_path / "whole.safetensors"))
    kept = {
        key: w for key, w in tensors.items() if key.startswith("cond") and "text_proj" not in key
    }
    result = scan(save(kept, tmp_path / "a.safetensors"), base=sdxl)
    assert_doubted(result, "lacks text_projection")
    assert result.encoders[0]["verdict"] == "unchanged"
