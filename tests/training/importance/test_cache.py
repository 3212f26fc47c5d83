import pytest
import torch
from tiny_models import tiny_prompts

from aewc.encoders import load_encoder
from aewc.training.importance.estimators import cached_importance


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AEWC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def estimate(model_folder, cache):
    """Returns the importance, and whether the model had to run for it."""

    def run(estimator="fisher", weights=0, prompts=0, readout="pooled", seed=0):
        encoder = load_encoder(model_folder("bert", seed=weights), device="cpu")
        passes = []
        encoder.model.register_forward_pre_hook(lambda *_: passes.append(None))
        texts = tiny_prompts(4, prompts)
        return cached_importance(estimator, encoder, texts, readout, seed), bool(passes)

    return run


def test_the_second_call_reads_the_cache(estimate):
    (first, first_ran), (second, second_ran) = estimate(), estimate()
    assert (first_ran, second_ran) == (True, False)
    torch.testing.assert_close(second, first, rtol=0, atol=0)


@pytest.mark.parametrize(
    "change",
    [
        {"estimator": "literal"},
        {"weights": 1},
        {"prompts": 1},
        {"readout": "sequence"},
        {"seed": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_dependency_misses_the_cache(estimate, change):
    first, _ = estimate()
    second, ran = estimate(**change)
    assert ran
    assert any(not torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:50],
        lambda content: content[:-100],
        lambda content: content[:-100] + bytes(100),
    ],
    ids=["empty", "cut in the header", "cut in the numbers", "zeroed"],
)
def test_a_damaged_entry_is_made_again(estimate, cache, damage):
    first, _ = estimate()
    [entry] = cache.rglob("*.safetensors")
    entry.write_bytes(damage(entry.read_bytes()))
    second, ran = estimate()
    assert ran
    torch.testing.assert_close(second, first, rtol=0, atol=0)
    assert not estimate()[1]


def test_a_cache_that_cannot_be_written_costs_only_time(estimate, cache):
    cache.write_text("a file where the folder should be")
    assert [estimate()[1], estimate()[1]] == [True, True]
