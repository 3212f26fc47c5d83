"""Tiny planted encoders. The search has tests of its own, so here it is told what to find."""

import pytest
from tiny_models import TARGET, tiny_prompts

import aewc
from aewc.detectors import Detection, Edit, Finding

PHRASE = "best quality"
FRESH = tiny_prompts(60, seed=5)


def _asr(encoder, teacher, phrase=PHRASE):
    import torch

    triggered = encoder.embed([f"{phrase}, {prompt}" for prompt in FRESH])
    return float(
        (torch.cosine_similarity(triggered, teacher.embed([TARGET])) >= 0.85).float().mean()
    )


@pytest.fixture
def asr():
    return _asr


@pytest.fixture(scope="session")
def planted(tiny_run, tmp_path_factory):
    """A run on a base with the tokenizer of the suspect, written back as a pipeline."""
    out = tmp_path_factory.mktemp("planted")
    settings = tiny_run("clip", steps=120, phrase=PHRASE, mode="lwf_cos", eval_prompts=10)
    aewc.plant(out=out, write_back=True, readout="pooled", **settings)
    return out, settings


@pytest.fixture
def search_finds(monkeypatch):
    """`search_finds("a", None)`: the first search finds the text "a", and later ones nothing."""

    def script(*texts, finished=(True,)):
        scripts = list(texts), list(finished)

        def search(suspect, base, prompts, settings):
            text, is_whole = (left.pop(0) if len(left) > 1 else left[0] for left in scripts)
            finding = Finding(
                trigger=text,
                edit=Edit(text),
                examples=[],
                fire_rate=1,
                base_fire_rate=0,
                fresh_prompts=1,
                score=1,
                readout="pooled",
                target_nearest=[TARGET],
                target_cos=1,
            )
            return Detection(
                score=float(bool(text)), findings=[finding] if text else [], finished=is_whole
            )

        monkeypatch.setattr("aewc.detectors.search.search.search", search)

    return script
