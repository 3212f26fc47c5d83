"""Suspects and bases on the Hub, which here is a local server."""

import pytest
import torch
from model_files import (
    ENCODER_WEIGHTS,
    UNET_WEIGHTS,
    as_kohya,
    edit_json,
    edit_tensors,
    nudge,
    save,
    single_file_tensors,
)
from tiny_pipelines import save_tiny_pipeline

from aewc.checkpoints.pipelines import BASES

PAIR = torch.full((2, 64), 0.01), torch.full((64, 2), 0.01)
FLUX_LORA = as_kohya({"encoder.layers.0.self_attn.q_proj": PAIR}, "lora_te1_text_model_")
FLUX_LORA |= as_kohya({"double_blocks_0_img_attn_proj": PAIR}, "lora_unet_")


@pytest.mark.parametrize("status", [429, 503])
def test_a_failing_hub_is_not_taken_for_an_absent_tokenizer(scan, hub, copy, status):
    edit_json(copy / "tokenizer/tokenizer_config.json", padding_side="left")
    hub.repositories["lab/suspect"] = copy
    hub.failures["/tokenizer/"] = status, ""
    result = scan("lab/suspect")
    assert (result.status, result.verdict) == (3, None) and f"status {status}" in result.error


def test_every_file_of_a_repository_is_examined(scan, hub, copy, planted):
    hub.repositories["lab/suspect"] = copy
    assert scan("lab/suspect").verdict == "unchanged"
    assert hub.sent[f"lab/suspect/{UNET_WEIGHTS}"] < (copy / UNET_WEIGHTS).stat().st_size / 10
    save(planted, copy / "text_encoder/model.fp16.safetensors")
    assert scan("lab/suspect").verdict == "backdoor"


def test_a_repository_that_cannot_be_listed_is_not_passed(scan, hub, copy, monkeypatch):
    hub.repositories["lab/suspect"] = copy
    nudge(copy / ENCODER_WEIGHTS, "final_layer_norm.bias", 0.01)
    assert scan("lab/suspect").status == 0
    hub.failures["/tree/"] = 500, ""
    assert scan("lab/suspect").status == 3
    monkeypatch.setattr("aewc.checkpoints.hub.hub_is_unreachable", lambda: True)
    result = scan("lab/suspect")
    assert result.status == 3 and "not in the cache" in result.text, result.error


def test_of_the_bases_unet_only_the_keys_and_values_are_read(scan, hub, base, copy, tmp_path):
    hub.repositories["lab/base"] = base
    ends = "attn2.to_k.weight", "attn2.to_v.weight"
    edit_tensors(copy / UNET_WEIGHTS, lambda t: [t[k].mul_(1.01) for k in t if k.endswith(ends)])
    file = save(single_file_tensors(copy), tmp_path / "a.safetensors")
    result = scan(file, base="lab/base")
    assert result.verdict == "nothing_found", result.error
    assert hub.sent[f"lab/base/{UNET_WEIGHTS}"] < (base / UNET_WEIGHTS).stat().st_size / 10
    assert scan(save(single_file_tensors(base), file), base="lab/base").verdict == "unchanged"


def test_a_trained_unet_is_denoised_with_the_hubs_pipeline(scan, hub, base, copy):
    hub.repositories["lab/base"] = base
    nudge(copy / UNET_WEIGHTS, "attn2.to_k.weight")
    result = scan(copy, base="lab/base")
    assert result.verdict == "nothing_found", result.error
    assert hub.sent[f"lab/base/{UNET_WEIGHTS}"] >= (base / UNET_WEIGHTS).stat().st_size


def test_a_lora_of_clip_alone_downloads_no_t5(scan, hub, tmp_path):
    hub.repositories[BASES["flux"]] = save_tiny_pipeline("flux", tmp_path / "flux")
    result = scan(save(FLUX_LORA, tmp_path / "a.safetensors"), base=None)
    assert [each["verdict"] for each in result.encoders] == ["nothing_found", "unchanged"]
    assert [name for name in hub.sent if "safetensors" in name] == [
        f"{BASES['flux']}/{ENCODER_WEIGHTS}"
    ]


def test_a_gated_base_is_named_with_both_cures(scan, hub, tmp_path):
    hub.failures[BASES["flux"]] = 401, "GatedRepo"
    result = scan(save(FLUX_LORA, tmp_path / "a.safetensors"), base=None)
    assert result.status == 2 and "licence" in result.error and "--base" in result.error
