"""Against the keys, shapes and configs of published files. The weights are holes in the file."""

import csv
import json
import math

import pytest
import torch
import transformers
from shared_data import data_path
from tiny_pipelines import ENCODERS

from aewc import InputError
from aewc.checkpoints import open_checkpoint
from aewc.checkpoints.lora import LoraFile

SHAPING = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size", "hidden_act"),
    *("intermediate_size", "max_position_embeddings", "layer_norm_eps", "layer_norm_epsilon"),
    *("d_ff", "d_kv", "is_gated_act", "relative_attention_max_distance"),
)
# The table of Stable Diffusion 2 has hardly any shapes; these are OpenCLIP ViT-H's.
VIT_H = {
    "positional_embedding": [77, 1024],
    "token_embedding.weight": [49408, 1024],
    "in_proj_weight": [3072, 1024],
    "in_proj_bias": [3072],
    "out_proj.weight": [1024, 1024],
    "c_fc.weight": [4096, 1024],
    "c_fc.bias": [4096],
    "c_proj.weight": [1024, 4096],
    "": [1024],
}


def published_file(table, path, filled=False):
    header, size = {}, 0
    with data_path(f"lora_keys/{table}.tsv").open() as file:
        for key, text in list(csv.reader(file, delimiter="\t"))[1:]:
            shape = json.loads(text) if text else next(VIT_H[e] for e in VIT_H if key.endswith(e))
            start, size = size, size + 2 * math.prod(shape)
            header[key] = {"dtype": "F16", "shape": shape, "data_offsets": [start, size]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text + b"\x00\x3c" * (size // 2 * filled))
        file.truncate(8 + len(text) + size)
    return path


def published_encoder(family, name, folder):
    path = published_file(f"checkpoint_{family}", folder / f"{family}.safetensors")
    return open_checkpoint(path).encoder(name)


@pytest.mark.parametrize(("family", "name"), ENCODERS)
def test_a_single_file_gives_the_published_config_and_weights(family, name, tmp_path):
    configs = data_path(f"model_configs/{family}")
    stored = published_encoder(family, name, tmp_path)
    assert stored.spec == open_checkpoint(configs).spec(name)
    assert stored.family == family

    wanted = transformers.AutoConfig.from_pretrained(configs / name)
    actual = transformers.AutoConfig.for_model(**stored.config)
    assert [getattr(actual, n, None) for n in SHAPING] == [
        getattr(wanted, n, None) for n in SHAPING
    ]
    kind = json.loads((configs / "model_index.json").read_text())[name][1]
    with torch.device("meta"):
        weights = getattr(transformers, kind)(wanted).named_parameters()
    assert stored.shapes == {key.removeprefix("text_model."): w.shape for key, w in weights}


@pytest.mark.parametrize(
    ("table", "counts"),
    [
        ("kohya_flux_with_clip_l", [72, 0]),
        ("diffusers_peft_flux_no_text_encoder", [0, 0]),
        ("peft_base_model_flux_no_text_encoder", [0, 0]),
    ],
)
def test_published_loras(table, counts, tmp_path):
    lora = LoraFile(published_file(table, tmp_path / "lora.safetensors", filled=True))
    encoders = (published_encoder("flux", n, tmp_path) for n in ("text_encoder", "text_encoder_2"))
    assert [len(lora.updates(stored)) for stored in encoders] == counts


def test_a_published_dora_fits_its_encoder(tmp_path):
    path = published_file(
        "onetrainer_dora_flux_with_clip_l_and_t5", tmp_path / "x.safetensors", filled=True
    )
    assert len(LoraFile(path).updates(published_encoder("flux", "text_encoder", tmp_path))) == 72


def test_a_whole_model_is_not_taken_for_a_lora(tmp_path):
    with pytest.raises(InputError, match="too large for a LoRA"):
        LoraFile(published_file("checkpoint_flux", tmp_path / "x.safetensors"))
