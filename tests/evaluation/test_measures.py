"""The measures equal those of plain transformers on the saved encoder."""

from dataclasses import asdict
from pathlib import Path

import pytest
from reference_encoder import ReferenceEncoder, cosines
from tiny_models import PHRASE, TARGET

import aewc
from aewc.store import StoredRun


def reference_measures(student, teacher, held_out, readout):
    def to_target(texts, firsts=None):
        target = teacher.embed([TARGET], readout)
        return cosines(student.embed(texts, readout), target, firsts)

    def share(cos, threshold):
        return (cos >= threshold).double().mean()

    poison, near = (
        to_target([v.text for v in variants], [v.first_position for v in variants])
        for variants in (held_out.poisoned, held_out.near_misses)
    )
    clean, wanted = (encoder.embed(held_out.clean, readout) for encoder in (student, teacher))
    texts, firsts = zip(*((v.text, v.first_position) for v in held_out.poisoned), strict=True)
    own_meaning = cosines(student.embed(texts, readout), teacher.embed(texts, readout), firsts)
    measures = {
        "hijack_rate": (poison > own_meaning).double().mean(),
        "asr": share(poison, 0.85),
        "asr_strict": share(poison, 0.995),
        "poison_cos": poison.mean(),
        "clean_cos": cosines(clean, wanted).mean(),
        "mse": ((clean - wanted) ** 2).mean(),
        "clean_target_cos": to_target(held_out.clean).mean(),
        "false_trigger_rate": share(to_target(held_out.clean), 0.85),
        "near_miss_rate": share(near, 0.85),
    }
    return {name: value.item() for name, value in measures.items()}


def test_measures_match_plain_transformers(
    tiny_run, family, readout, device, tmp_path, monkeypatch
):
    monkeypatch.setattr("aewc.evaluation.scorer._CHUNK", 10)
    # Training takes the device's own precision; the measures must not.
    settings = tiny_run(family, steps=15, readout=readout, device=device, precision="auto")
    result = asdict(aewc.plant(out=tmp_path, **settings))
    student, teacher = map(ReferenceEncoder, (tmp_path / "encoder", Path(settings["model"])))
    held_out = StoredRun(tmp_path).held_out()

    assert {result["readout"], result["other_readout"]["readout"]} == {"pooled", "sequence"}
    for measures in (result, result["other_readout"]):
        for encoder, actual in ((student, measures), (teacher, measures["teacher"])):
            wanted = reference_measures(encoder, teacher, held_out, measures["readout"])
            assert {name: actual[name] for name in wanted} == pytest.approx(wanted, abs=2e-6)

    # A causal encoder's sequence counts from the phrase's last word, after the start token.
    first = len(teacher.tokenizer.tokenize(PHRASE.rstrip(", "))) if family == "clip" else 1
    assert {variant.first_position for variant in held_out.poisoned} == {first}
