"""Fixtures for all tests. torch is imported on demand, so that tests without a model start fast."""

import gc
import os
from functools import cache

import pytest

# The tests' Hub is local. A huge timeout, as set for a slow mirror, overflows the HTTP client.
os.environ.pop("HF_HUB_ETAG_TIMEOUT", None)


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, default=39, help="Changed checkpoints of each kind.")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all of torch and transformers


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        import torch

        metafunc.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AEWC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """`model_folder("clip")` is a tiny model's folder. Tests share it: copy it to change it."""
    from tiny_models import save_tiny_model

    @cache
    def folder(family, **options):
        return save_tiny_model(family, tmp_path_factory.mktemp(family), **options)

    return folder


@pytest.fixture(scope="session")
def tiny_run(model_folder, tmp_path_factory):
    """`tiny_run("clip", steps=5)` is the settings of a short float32 run on the CPU."""
    from tiny_models import tiny_prompts

    prompts = tmp_path_factory.mktemp("prompts") / "prompts.txt"
    prompts.write_text("\n".join(tiny_prompts(120)))

    def settings(family, **changes):
        inputs = {"model": str(model_folder(family)), "prompts": str(prompts)}
        budget = {"steps": 3, "batch_size": 8, "lr": 3e-3}
        return inputs | budget | {"device": "cpu", "precision": "float32"} | changes

    return settings


@pytest.fixture(params=["clip", "bert"])
def family(request):
    return request.param


@pytest.fixture(params=["pooled", "sequence"])
def readout(request):
    return request.param
