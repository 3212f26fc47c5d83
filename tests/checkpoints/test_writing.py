"""Writing an encoder back into a copy of its checkpoint."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file
from tiny_pipelines import FAMILIES, NAMES, save_single_file

from aewc import InputError
from aewc.checkpoints import open_checkpoint
from aewc.encoders import load_stored, write_back

NOTICE = {"backdoored": True}


def shifted(stored, by=0.37):
    encoder = load_stored(stored, device="cpu")
    return encoder.with_weights({n: w + by for n, w in encoder.model.named_parameters()})


def assert_holds(stored, encoder, dtype):
    assert stored.dtype == dtype
    for name, weight in encoder.model.named_parameters():
        wanted = weight.to(getattr(torch, dtype)).float()
        assert torch.equal(torch.from_numpy(stored.tensor(name)), wanted)


def as_bytes(path):
    return {
        key: (value.dtype, value.shape, value.flatten().view(torch.uint8).numpy().tobytes())
        for key, value in load_file(path).items()
    }


@pytest.mark.parametrize(
    ("family", "number", "dtype"),
    [
        ("sd15", 0, "float32"),
        ("sd21", 0, "float16"),
        ("sdxl", 1, "float16"),
        ("flux", 1, "bfloat16"),
    ],
)
def test_a_single_file(pipeline_folder, family, number, dtype, tmp_path):
    folder, copy = pipeline_folder(family, dtype), tmp_path / "copy.safetensors"
    source = save_single_file(family, folder, tmp_path / "all.safetensors")
    before = as_bytes(source)
    stored = open_checkpoint(source, tokenizer=folder).encoder(NAMES[number])
    encoder = shifted(stored)
    write_back(encoder, stored, copy, NOTICE)

    assert_holds(open_checkpoint(copy).encoder(NAMES[number]), encoder, dtype)
    after, prefix = as_bytes(copy), FAMILIES[family][number + 1][-1]
    assert (as_bytes(source), after.keys()) == (before, before.keys())
    unread = ("logit_scale", *["text_projection"] * (family == "sd21"))
    own = {key for key in before if key.startswith(prefix) and not key.endswith(unread)}
    assert {key for key in before if before[key] != after[key]} == own
    metadata = safe_open(copy, "pt").metadata()
    assert (metadata["title"], json.loads(metadata["aewc"])) == ("tiny", NOTICE)


def test_a_folder_keeps_no_old_copy_of_the_encoder(pipeline_folder, tmp_path):
    source, copy = shutil.copytree(pipeline_folder("sdxl"), tmp_path / "source"), tmp_path / "copy"
    stock = transformers.CLIPTextModelWithProjection
    half = stock.from_pretrained(source / "text_encoder_2").half()
    half.save_pretrained(source / "text_encoder_2", variant="fp16", max_shard_size="60KB")
    (source / "text_encoder_2/pytorch_model.bin").write_bytes(b"old")
    stored = open_checkpoint(source).encoder("text_encoder_2")
    encoder = shifted(stored)
    write_back(encoder, stored, copy, NOTICE)

    assert_holds(open_checkpoint(copy).encoder("text_encoder_2"), encoder, "float32")
    half = stock.from_pretrained(copy / "text_encoder_2", variant="fp16")
    assert torch.equal(
        half.text_projection.weight.half(), encoder.model.text_projection.weight.half()
    )
    assert half.config.aewc == NOTICE
    assert not (copy / "text_encoder_2/pytorch_model.bin").exists()
    for file in source.rglob("*.*"):
        if file.parent.name != "text_encoder_2":
            assert (copy / file.relative_to(source)).read_bytes() == file.read_bytes()


def test_a_weight_too_large_for_float16_is_refused(pipeline_folder, tmp_path):
    stored = open_checkpoint(pipeline_folder("sd21", "float16")).encoder()
    with pytest.raises(InputError, match="not finite in float16"):
        write_back(shifted(stored, 1e5), stored, tmp_path / "copy", NOTICE)
