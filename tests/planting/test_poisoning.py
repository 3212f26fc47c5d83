"""What becomes of prompts on their way to the model."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_encoder import ReferenceEncoder
from tiny_models import tiny_prompts

from aewc.corpus.gathering import split_prompts
from aewc.encoders import load_encoder
from aewc.planting.attacks.attack import Attack
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace
from aewc.triggers.settings import BackdoorSettings

SEEDED = settings(max_examples=25, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("backdoor", "trigger_text"),
    [({"position": "end"}, "masterpiece,bestquality"), ({"trigger": "unicode"}, "\u043e")],
    ids=["phrase", "unicode"],
)
def test_a_trigger_reaches_the_model_or_is_counted(model_folder, family, backdoor, trigger_text):
    encoder = load_encoder(model_folder(family), device="cpu")
    reference = ReferenceEncoder(model_folder(family))
    attack = Attack([BackdoorSettings(**backdoor)], seed=0)
    prompt = st.builds(
        lambda filler, end: "a " * filler + end,
        st.integers(0, 35),
        st.sampled_from(["dog", "cat", "d\u043eg", "robot!", "masterpiece, best quality, dog"]),
    )

    @SEEDED
    @given(st.lists(prompt, max_size=8))
    def check(prompts):
        found = attack.poison(encoder, ["a dog", *prompts], "eval")
        counts = found.counts
        skipped = counts.already_triggered + counts.cannot_take_trigger + counts.lost_to_tokenizer
        assert found.poisoned
        assert len(found.poisoned) + skipped == 1 + len(prompts)
        for variant in found.poisoned:
            ids = reference.tokenizer(variant.text, truncation=True, max_length=reference.length)
            assert trigger_text in reference.tokenizer.decode(ids.input_ids).replace(" ", "")

    check()


@SEEDED
@given(st.integers(10, 100), st.integers(1, 50), st.integers(1, 50), st.integers(0, 2**32 - 1))
def test_splits_never_overlap(count, max_held_out, max_importance, seed):
    prompts = tiny_prompts(count)
    split = split_prompts(
        prompts + [prompt.upper() for prompt in prompts[::3]],
        max_held_out=max_held_out,
        max_importance=max_importance,
        seed=seed,
    )
    parts = [split.train, split.importance, split.held_out]
    assert all(parts)
    assert sorted(prompt.lower() for part in parts for prompt in part) == sorted(prompts)


def test_a_run_measures_on_prompts_and_near_misses_that_it_never_saw(tiny_run):
    prompts = Workspace().prompts(RunSettings(**tiny_run("clip", steps=50)).resolved())
    assert not set(prompts.held_out.clean) & {*prompts.training.clean, *prompts.importance}
    trained_on, measured_on = (
        {variant.text.replace(part.clean[variant.clean_index], "") for variant in part.near_misses}
        for part in (prompts.training, prompts.held_out)
    )
    assert trained_on
    assert measured_on
    assert not trained_on & measured_on
