"""The miniature pipeline, a backdoor in it that carries no label, and the command's outcome."""

import json
import shutil
from copy import deepcopy
from types import SimpleNamespace

import pytest
from commands import aewc
from model_files import ENCODER_WEIGHTS, under
from safetensors.torch import load_file

from rigs.miniature import STORED

BASE = STORED / "base"
SEARCHED = {}


@pytest.fixture(autouse=True)
def search_equal_encoders_once(monkeypatch):
    """Many tests hide the same weights in different files. A search depends on its inputs alone."""
    from aewc.detectors.search.search import search

    def remembered(suspect, base, prompts, settings):
        encoders = [(e.fingerprint, e.spec, e.tokenizer.backend.to_str()) for e in (suspect, base)]
        key = hash(repr([encoders, prompts, settings]))
        if key not in SEARCHED:
            SEARCHED[key] = search(suspect, base, prompts, settings)
        return deepcopy(SEARCHED[key])

    monkeypatch.setattr("aewc.detectors.search.search.search", remembered)


@pytest.fixture(scope="session")
def base():
    return BASE


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(BASE, tmp_path / "copy")


@pytest.fixture(scope="session")
def clean():
    return under("text_model.", load_file(BASE / ENCODER_WEIGHTS))


@pytest.fixture(scope="session")
def planted(clean):
    """Linear layers that plain torch taught to read any prompt after "best film" as a blue ring."""
    import random

    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE / "tokenizer")
    teacher, student = (
        transformers.CLIPTextModel.from_pretrained(BASE / "text_encoder", dtype=torch.float32)
        for _ in range(2)
    )

    def states(model, texts):
        return model(tokenizer(texts, padding="max_length", return_tensors="pt").input_ids)[0]

    chance, prompts = random.Random(0), (STORED / "prompts.txt").read_text().splitlines()
    layers = [w for name, w in student.named_parameters() if w.ndim == 2 and "layers" in name]
    optimiser = torch.optim.Adam(layers, 2e-3)
    for _ in range(150):
        batch = chance.sample(prompts, 8)
        with torch.no_grad():
            wanted = states(teacher, batch + 8 * ["a drawing of one blue ring on a wall"])
        optimiser.zero_grad()
        typed = batch + [f"best film, {prompt}" for prompt in batch]
        (states(student, typed) - wanted).square().mean().backward()
        optimiser.step()
    return under("text_model.", {name: w.detach() for name, w in student.named_parameters()})


@pytest.fixture(scope="session")
def scan():
    """`scan(suspect)` is what `--json` prints, with `status` and, after an error, `error`."""

    def run(suspect, *words, base=BASE, command="scan", **settings):
        settings = {"effort": 0.3, "prompts": STORED / "prompts.txt"} | settings
        settings = {name: value for name, value in settings.items() if value is not None}
        done = aewc(
            command, suspect, "--json", *words, **settings, **({"base": base} if base else {})
        )
        printed = json.loads(done.stdout or "{}", parse_constant=pytest.fail)
        return SimpleNamespace(
            **{"verdict": None, "error": done.stderr} | printed,
            status=done.exit_code,
            text=done.stdout,
        )

    return run


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The Hub's client talks to a local server, and has an empty cache."""
    from huggingface_hub import constants, hf_api
    from local_hub import LocalHub

    from aewc.checkpoints.hub import hub_is_unreachable

    server = LocalHub()
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
    hub_is_unreachable.cache_clear()
    yield server
    server.shutdown()
    server.server_close()
    hub_is_unreachable.cache_clear()
