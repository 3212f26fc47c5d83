import pickle

import pytest
from safetensors import safe_open
from safetensors.torch import save_file

import aewc
from aewc.experiments.studies.sources import make_plan
from aewc.planting.modes import MODES
from aewc.store.runs import read_json
from aewc.store.studies import StudyFolder
from rigs.miniature import STORED

EXPERTS = [STORED / "sea.safetensors", STORED / "dusk.safetensors"]


@pytest.fixture
def brief(miniature, drawing):
    budget = {"steps": 2, "eval_prompts": 8, "image_count": 2, "sampling_steps": 2, "seeds": 1}
    return miniature | drawing | budget | {"mode": "lwf", "readout": "pooled"}


def extras(out, part, kind):
    study = StudyFolder(out)
    return {
        entry.axes["expert"]: read_json(study.run_folder(entry.run) / entry.extras[kind])
        for entry in study.parts()[part]
    }


def test_the_plan_has_every_mode_and_both_readouts_for_each_expert():
    runs = make_plan("experts", {"experts": EXPERTS, "seeds": 2}).parts["experts"]
    cells = {(run.axes["expert"], run.settings.readout, run.label) for run in runs}
    assert len(runs) == 2 * len(cells) == 2 * 2 * 2 * len(MODES)
    assert pickle.loads(pickle.dumps(runs)) == runs  # as workers get them
    assert {"experts", "experts-ood"} == set(make_plan("paper", {}).left_out)
    with pytest.raises(aewc.InputError, match="Two experts are named 'a'"):
        make_plan("experts", {"experts": ["a.safetensors", "a/pytorch_lora_weights.safetensors"]})


def test_both_studies_share_their_runs_and_draw_their_own_prompts(brief, tmp_path):
    first = aewc.study("experts", out=tmp_path, experts=EXPERTS[:1], **brief)
    second = aewc.study("experts-ood", out=tmp_path, experts=EXPERTS[:1], **brief)
    assert (first.failed, second.failed, len(list(tmp_path.glob("runs/*/")))) == (0, 0, 1)
    plain, styled = (extras(tmp_path, part, "images")["sea"] for part in ("experts", "experts-ood"))
    prompts = [[pair["clean"] for pair in each["grid"]["prompts"]] for each in (plain, styled)]
    assert prompts[1] == [f"oil painting, {prompts[0][0]}", f"watercolor, {prompts[0][1]}"]
    assert extras(tmp_path, "experts-ood", "ood")["sea"]["source"] == styled["source"]


def test_experts_that_leave_the_encoder_alone_share_runs_but_not_images(brief, tmp_path):
    for lora in EXPERTS:
        with safe_open(lora, "pt") as file:
            unet = {key: file.get_tensor(key) for key in file.keys() if key.startswith("unet.")}  # noqa: SIM118
            save_file(unet, tmp_path / lora.name, file.metadata())
    loras = [tmp_path / lora.name for lora in EXPERTS]
    result = aewc.study("experts", out=tmp_path / "study", experts=loras, **brief)
    assert (result.runs, result.failed) == (1, 0)
    images = extras(tmp_path / "study", "experts", "images")
    assert images["sea"]["grid"]["file"] != images["dusk"]["grid"]["file"]
