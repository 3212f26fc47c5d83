"""Loading and saving."""

import shutil

import pytest
import torch
from reference_encoder import ReferenceEncoder
from safetensors.torch import load_file, save_file
from tiny_models import tiny_prompts

from aewc import InputError
from aewc.encoders import load_encoder, save_encoder

PREFIX = "text_model."
PROMPTS = tiny_prompts(3)


@pytest.fixture
def folder(model_folder, family, tmp_path):
    return shutil.copytree(model_folder(family), tmp_path / "model")


def weights_file(folder):
    return next(folder.rglob("model.safetensors"))


def rewrite_weights(folder, change):
    path = weights_file(folder)
    weights = {name: value.clone() for name, value in load_file(path).items()}
    save_file(change(weights), path, {"format": "pt"})


def without(part):
    return lambda weights: {name: value for name, value in weights.items() if part not in name}


def embed(folder):
    return load_encoder(folder, device="cpu").embed(PROMPTS)


@pytest.mark.parametrize("family", ["clip"])
@pytest.mark.parametrize("prefix", ["", PREFIX])
def test_the_prefix_is_optional_but_always_written(folder, prefix, tmp_path):
    wanted = embed(folder)
    rewrite_weights(folder, lambda old: {prefix + n.removeprefix(PREFIX): old[n] for n in old})
    assert torch.equal(embed(folder), wanted)
    save_encoder(load_encoder(folder, device="cpu"), tmp_path / "saved", {})
    saved = load_file(weights_file(tmp_path / "saved"))
    assert all(name.startswith(PREFIX) and name.count(PREFIX) == 1 for name in saved)


@pytest.mark.parametrize("family", ["clip", "bert", "roberta", "t5"])
def test_plain_transformers_loads_a_saved_encoder(folder, readout, tmp_path):
    save_encoder(load_encoder(folder, device="cpu"), tmp_path / "saved", {})
    saved, source = (ReferenceEncoder(each) for each in (tmp_path / "saved", folder))
    assert torch.equal(saved.embed(PROMPTS, readout), source.embed(PROMPTS, readout))


def test_a_missing_key_is_refused(folder):
    rewrite_weights(folder, without(".1."))
    with pytest.raises(InputError, match=r"lacks .*\.1\."):
        embed(folder)


def test_a_stray_key_is_refused(folder):
    rewrite_weights(folder, lambda weights: weights | {"adapter.weight": torch.ones(2)})
    with pytest.raises(InputError, match=r"stray adapter\.weight"):
        embed(folder)


@pytest.mark.parametrize("family", ["clip"])
def test_harmless_keys_are_accepted(folder):
    wanted = embed(folder)
    names = ["text_model.embeddings.position_ids", "logit_scale", "text_projection.weight"]
    rewrite_weights(folder, lambda weights: weights | {name: torch.ones(1) for name in names})
    assert torch.equal(embed(folder), wanted)


@pytest.mark.parametrize("family", ["bert"])
def test_a_missing_pooler_is_not_made_up(folder, tmp_path):
    rewrite_weights(folder, without("pooler"))
    save_encoder(load_encoder(folder, device="cpu"), tmp_path / "saved", {})
    saved, source = (load_file(weights_file(each)) for each in (tmp_path / "saved", folder))
    assert saved.keys() == source.keys()


def test_pickled_weights_are_refused(folder):
    path = weights_file(folder)
    torch.save(load_file(path), path.with_name("pytorch_model.bin"))
    path.unlink()
    with pytest.raises(InputError, match="safetensors"):
        embed(folder)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("damage", ["cut off", "missing"])
def test_a_damaged_file_is_bad_input(folder, name, damage):
    path = next(folder.rglob(name))
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError) as caught:
        embed(folder)
    assert len(str(caught.value).splitlines()) <= 2


def test_a_config_value_of_the_wrong_type_is_bad_input(folder):
    path = next(folder.rglob("config.json"))
    path.write_text(path.read_text().replace('"hidden_size": 32', '"hidden_size": "32"'))
    with pytest.raises(InputError):
        embed(folder)


def test_mps_is_taken_only_where_pytorch_has_it(monkeypatch):
    from aewc.encoders.devices import pick_device, pick_precision

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="sees no device 'mps'"):
        pick_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert pick_precision("auto", pick_device("mps")) == "float32"
