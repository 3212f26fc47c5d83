"""LoRA files in each form, against peft's and diffusers' own loaders."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tiny_pipelines import stock_pipeline

import aewc
from aewc import InputError
from aewc.checkpoints import open_checkpoint
from aewc.checkpoints.lora import LoraFile, save_lora
from aewc.checkpoints.lora_updates import Factors
from aewc.encoders import load_encoder
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace

FORMS = ["kohya", "diffusers", "peft"]
ALPHA = 6
UNET = {
    "lora_unet_x.lora_down.weight": torch.ones(2, 3),
    "lora_unet_x.lora_up.weight": torch.ones(3, 2),
}
FC1 = "lora_te_text_model_encoder_layers_0_mlp_fc1"
ONE = {f"{FC1}.lora_down.weight": torch.ones(2, 64), f"{FC1}.lora_up.weight": torch.ones(48, 2)}


def make_lora(form, encoder_folder, folder, *, slot="", kind="CLIPTextModel", **options):
    """Returns the file, and the weights with the LoRA merged in by peft."""
    import diffusers
    import peft

    torch.manual_seed(0)
    targets = ["q", "wo"] if kind == "T5EncoderModel" else ["q_proj", "out_proj", "fc1"]
    config = peft.LoraConfig(
        r=4, lora_alpha=ALPHA, target_modules=targets, init_lora_weights=False, **options
    )
    adapted = peft.get_peft_model(
        getattr(transformers, kind).from_pretrained(encoder_folder), config
    )
    inside = "text_model." * (kind != "T5EncoderModel")
    factors = {
        inside + key.removeprefix("base_model.model.").removeprefix("text_model."): weight
        for key, weight in peft.get_peft_model_state_dict(adapted).items()
    }
    folder.mkdir()
    if form == "peft":
        adapted.save_pretrained(folder)
    elif form == "diffusers":
        diffusers.StableDiffusionPipeline.save_lora_weights(
            folder,
            text_encoder_lora_layers=factors,
            text_encoder_lora_adapter_metadata=config.to_dict(),
        )
    else:
        tensors = dict(UNET)
        for key, weight in factors.items():
            module, _, part = key.partition(".lora_")
            module = f"lora_te{slot}_{module.replace('.', '_')}"
            tensors[f"{module}.lora_{'down' if part[0] == 'A' else 'up'}.weight"] = weight
            tensors[f"{module}.alpha"] = torch.tensor(float(ALPHA))
        save_file(tensors, folder / "style.safetensors")
    return next(folder.glob("*.safetensors")), weights_of(adapted.merge_and_unload())


def weights_of(model):
    return {name.removeprefix("text_model."): w.detach() for name, w in model.named_parameters()}


def loaded(*arguments, **options):
    return weights_of(load_encoder(*arguments, device="cpu", **options).model)


@pytest.fixture
def base(pipeline_folder):
    return pipeline_folder("sd15")


@pytest.mark.parametrize(
    ("form", "options"),
    [
        *((form, {}) for form in FORMS),
        ("peft", {"use_rslora": True}),
        ("diffusers", {"alpha_pattern": {"fc1": 1}, "rank_pattern": {"q_proj": 2}}),
    ],
    ids=str,
)
def test_the_merge_is_that_of_peft(base, form, options, tmp_path):
    lora, merged = make_lora(form, base / "text_encoder", tmp_path / "lora", **options)
    torch.testing.assert_close(loaded(base, lora), merged)
    halfway = {name: (weight + merged[name]) / 2 for name, weight in loaded(base).items()}
    torch.testing.assert_close(loaded(base, lora, lora_strength=0.5), halfway)


@pytest.mark.parametrize(
    ("family", "slot", "kind"),
    [("sdxl", 2, "CLIPTextModelWithProjection"), *(("flux", n, "T5EncoderModel") for n in (2, 3))],
)
def test_keys_reach_their_own_encoder(pipeline_folder, family, slot, kind, tmp_path):
    base = pipeline_folder(family)
    lora, merged = make_lora("kohya", base / "text_encoder_2", tmp_path / "l", slot=slot, kind=kind)
    torch.testing.assert_close(loaded(base, lora, encoder="text_encoder_2"), merged)
    assert not load_encoder(base, lora, encoder="text_encoder").lora


@pytest.mark.parametrize(
    ("tensors", "reason"),
    [
        ({"weight": torch.ones(2)}, "changes nothing"),
        ({key: 0 * value for key, value in (ONE | UNET).items()}, "changes nothing"),
        (ONE | {f"{FC1}.dora_scale": torch.ones(1, 7)}, "does not fit"),
        (ONE | {f"{FC1}.oft_blocks": torch.ones(1)}, "method OFT"),
        (ONE | {f"{FC1}.hada_w1_a": torch.ones(1)}, "does not fit"),
        (ONE | {f"{FC1}.diff_b": torch.ones(47)}, "does not fit"),
        ({"emb_params": torch.ones(2, 7)}, "emb_params"),
        (ONE | {f"{FC1}x.alpha": torch.ones(())}, "fc1x"),
        (ONE | {f"{FC1}.alpha": torch.ones(2)}, "alpha"),
        (ONE | {f"{FC1}.lora_up.weight": torch.ones(47, 2)}, "does not fit"),
        (ONE | {f"{FC1}.lora_up.weight": torch.full((48, 2), torch.nan)}, "not finite"),
        ({key.replace("_0_", "_9_"): value for key, value in ONE.items()}, "layers_9"),
        ({key.replace("_te_", "_te2_"): value for key, value in ONE.items()}, "lora_te2"),
        ({key.replace("lora_te_", "clip_"): value for key, value in ONE.items()}, "does not fit"),
    ],
)
def test_a_lora_that_cannot_be_applied_in_full_is_refused(base, tensors, reason, tmp_path):
    save_file(tensors, tmp_path / "lora.safetensors")
    with pytest.raises(InputError, match=reason):
        load_encoder(base, tmp_path / "lora.safetensors")


@pytest.mark.parametrize("form", FORMS)
def test_a_rewritten_lora_keeps_its_form(base, form, tmp_path):
    source, _ = make_lora(form, base / "text_encoder", tmp_path / "lora")
    stored, copy = open_checkpoint(base).encoder(), tmp_path / source.name
    old = LoraFile(source).updates(stored)
    name = min(old)
    new = Factors(old[name].down + 1, old[name].up * 3)
    changes = LoraFile(source).for_encoder(stored).changes({name: new})
    LoraFile(source).rewrite(copy, changes, {"repaired": True})

    for key, (down, up) in LoraFile(copy).updates(stored).items():
        wanted = (old | {name: new})[key]
        np.testing.assert_allclose(up @ down, wanted.up @ wanted.down, atol=1e-5)
    before, after = load_file(source), load_file(copy)
    assert before.keys() == after.keys()
    assert sum(not torch.equal(before[key], after[key]) for key in before) == 2
    assert json.loads(safe_open(copy, "pt").metadata()["aewc"]) == {"repaired": True}


def test_a_saved_lora_is_read_back(pipeline_folder, tmp_path):
    stored = open_checkpoint(pipeline_folder("sdxl")).encoder("text_encoder_2")
    down, up = (np.random.default_rng(0).random(shape, np.float32) for shape in [(3, 64), (48, 3)])
    updates = {"encoder.layers.1.mlp.fc1.weight": Factors(down, up)}
    save_lora(tmp_path / "new.safetensors", stored.spec, updates, {})
    assert "lora_te2_text_model_encoder_layers_1_mlp_fc1.alpha" in load_file(
        tmp_path / "new.safetensors"
    )
    np.testing.assert_equal(LoraFile(tmp_path / "new.safetensors").updates(stored), updates)


@pytest.mark.parametrize("form", ["kohya", "diffusers"])
def test_the_saved_encoder_with_the_lora_on_top_is_the_student(base, form, tiny_run, tmp_path):
    lora, expert = make_lora(form, base / "text_encoder", tmp_path / "lora")
    values = tiny_run("clip", model=base, lora=lora, readout="pooled")
    result = aewc.plant(out=tmp_path / "run", **values)
    workspace, settings = Workspace(), RunSettings(**values).resolved()
    torch.testing.assert_close(weights_of(workspace.teacher(settings).model), expert)
    student = workspace.train(settings).encoder

    pipeline = stock_pipeline("sd15", base)
    pipeline.text_encoder = transformers.CLIPTextModel.from_pretrained(tmp_path / "run/encoder")
    factors, alphas, metadata = pipeline.lora_state_dict(lora, return_lora_metadata=True)
    pipeline.load_lora_into_text_encoder(
        factors, alphas, pipeline.text_encoder, metadata=metadata, _pipeline=pipeline
    )
    with torch.no_grad():
        actual, _ = pipeline.encode_prompt("a red dog", "cpu", 1, False)
    torch.testing.assert_close(actual, student.embed("a red dog", "sequence"), rtol=0, atol=5e-5)
    assert aewc.evaluate(tmp_path / "run").clean_cos == pytest.approx(result.clean_cos, abs=1e-6)
