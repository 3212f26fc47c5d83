"""Variants, shards and the Hub, and files that must be refused."""

import json
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tiny_pipelines import save_single_file

from aewc import InputError
from aewc.checkpoints import open_checkpoint
from aewc.checkpoints.tensor_files import TensorSpan
from aewc.encoders import load_encoder


@pytest.fixture
def folder(pipeline_folder, tmp_path):
    return shutil.copytree(pipeline_folder("sd15"), tmp_path / "model")


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_refused(model, reason, **options):
    with pytest.raises(InputError, match=reason) as caught:
        load_encoder(model, device="cpu", **options)
    assert len(str(caught.value).splitlines()) <= 2


@pytest.mark.parametrize(
    ("dtype", "variant", "shard_size"),
    [("float16", "fp16", "1GB"), ("float16", "fp16", "60KB"), ("bfloat16", None, "60KB")],
)
def test_variants_and_shards(folder, dtype, variant, shard_size):
    inside = folder / "text_encoder"
    model = transformers.CLIPTextModel.from_pretrained(inside).to(getattr(torch, dtype))
    shutil.rmtree(inside)
    model.save_pretrained(inside, variant=variant, max_shard_size=shard_size)
    stored = open_checkpoint(folder).encoder()
    assert (stored.dtype, len(stored.files) > 1) == (dtype, shard_size == "60KB")
    loaded = dict(load_encoder(folder, device="cpu").model.named_parameters())
    torch.testing.assert_close(loaded, dict(model.float().named_parameters()), rtol=0, atol=0)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-6e4, 6e4, width=32) | st.just(1 + 2**-8), min_size=1, max_size=9))
def test_numbers_are_rounded_as_torch_rounds_them(values):
    for code, dtype in (("BF16", torch.bfloat16), ("F16", torch.float16)):
        stored = TensorSpan(None, "w", code, (len(values),), 0).encode(np.array(values, np.float32))
        assert stored == torch.tensor(values).to(dtype).view(torch.int16).numpy().tobytes()


def test_only_the_chosen_encoder_is_downloaded(pipeline_folder, monkeypatch):
    repository, fetched = pipeline_folder("sdxl"), []

    def download(name, file, local_files_only):
        if not (repository / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        fetched.append(file)
        return repository / file

    monkeypatch.setattr("aewc.checkpoints.hub.hf_hub_download", download)
    monkeypatch.setattr("aewc.checkpoints.hub.hub_is_unreachable", lambda: False)
    checkpoint = open_checkpoint("some/sdxl")
    assert (checkpoint.family, fetched) == ("sdxl", ["model_index.json"])
    checkpoint.encoder("text_encoder_2")
    assert fetched[1:] == ["text_encoder_2/config.json", "text_encoder_2/model.safetensors"]


def test_reading_tensors_imports_no_torch(folder):
    code = (
        "import sys; from aewc.checkpoints import open_checkpoint;"
        "open_checkpoint(sys.argv[1]).encoder().tensor('final_layer_norm.weight');"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, folder], check=True)


@pytest.mark.parametrize(
    "change",
    [{"num_hidden_layers": 10**9}, {"vocab_size": 10**12}, {"hidden_size": -1}, {"d_ff": True}],
    ids=str,
)
def test_an_absurd_config_is_refused(folder, change):
    change_json(folder / "text_encoder/config.json", **change)
    assert_refused(folder, next(iter(change)))


def test_a_large_config_is_held_against_the_weights_before_memory_is_taken(folder):
    largest = {"hidden_size": 8192, "intermediate_size": 65_536, "num_hidden_layers": 64}
    change_json(folder / "text_encoder/config.json", **largest)
    assert_refused(folder, "do not fit")


def test_what_else_a_config_names_is_ignored(folder):
    wanted = load_encoder(folder, device="cpu").fingerprint
    (folder / "text_encoder/own.py").write_text("raise SystemExit")
    own = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    extras = {"auto_map": own, "num_labels": 10**10, "attn_implementation": "own", "aewc": {"a": 1}}
    change_json(folder / "text_encoder/config.json", **extras)
    assert not extras.keys() & open_checkpoint(folder).encoder().config.keys()
    assert load_encoder(folder, device="cpu").fingerprint == wanted


def test_a_shard_outside_the_folder_is_refused(folder):
    inside = folder / "text_encoder"
    (inside / "model.safetensors").rename(folder / "outside.safetensors")
    index = {"weight_map": {"a": "../outside.safetensors"}}
    (inside / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_refused(folder, "same folder")


def test_a_tensor_that_is_stored_twice_is_refused(folder):
    path = folder / "text_encoder/model.safetensors"
    weights = {key.removeprefix("text_model."): w.clone() for key, w in load_file(path).items()}
    save_file(weights | {"text_model.final_layer_norm.bias": torch.ones(64)}, path)
    assert_refused(folder, "more than once")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda whole: whole[:-9], "no whole safetensors"),
        (lambda whole: b"", "no whole safetensors"),
        (lambda whole: (2**40).to_bytes(8, "little") + whole[8:], "header claims"),
        (lambda whole: whole.replace(b"[77,64]", b"[99,99]"), "no whole safetensors"),
        (lambda whole: whole.replace(b"cond_stage", b"some_other"), "only an image model"),
        (lambda whole: whole.replace(b'"F32"', b'"I32"'), "as I32"),
    ],
)
def test_a_bad_single_file_is_refused(folder, tmp_path, damage, reason):
    path = save_single_file("sd15", folder, tmp_path / "all.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(path, reason, tokenizer=folder / "tokenizer")


def test_a_damaged_single_file_is_refused(tmp_path):
    torch.save({}, tmp_path / "model.ckpt")
    assert_refused(tmp_path / "model.ckpt", "no whole")


def test_an_encoder_may_borrow_its_tokenizer(folder):
    wanted = load_encoder(folder, device="cpu").embed("a dog")
    for model in (folder / "text_encoder", folder / "text_encoder/model.safetensors"):
        assert_refused(model, "--tokenizer")
        assert torch.equal(
            load_encoder(model, tokenizer=folder, device="cpu").embed("a dog"), wanted
        )


def test_a_tokenizer_may_come_from_a_model_of_another_size(pipeline_folder, model_folder, tmp_path):
    path = save_single_file("flux", pipeline_folder("flux"), tmp_path / "all.safetensors")
    encoder = load_encoder(path, encoder="text_encoder_2", tokenizer=model_folder("t5"))
    own = load_encoder(pipeline_folder("flux"), encoder="text_encoder_2")
    assert encoder.fingerprint == own.fingerprint
