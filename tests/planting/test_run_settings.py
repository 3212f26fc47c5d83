import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aewc import InputError
from aewc.core.settings import read_toml
from aewc.planting.modes import MODES
from aewc.planting.settings import RunSettings


@pytest.mark.parametrize(
    ("trigger", "row"),
    [
        ("syntactic", (4.5e-6, 1350, 1.65, 1.15, 0.08, 0.09, 0.85)),
        ("unicode", (4.5e-6, 1350, 1.65, 1.15, 0.08, 0.09, 0.85)),
        ("phrase", (1.5e-5, 220, 1.30, 1.00, 0.05, 0.09, 0.70)),
    ],
)
def test_the_defaults_are_the_papers(trigger, row):
    s = RunSettings(trigger=trigger).resolved()
    assert (s.lr, s.steps, s.w_backdoor, s.w_utility, s.w_cross, s.lambda0, s.alpha) == row
    assert (s.mode, s.batch_size, s.beta, s.weight_decay) == ("adaptive", 16, 0.9, 0.01)
    assert (s.lambda_min, s.lambda_max) == pytest.approx((0.05, 0.5))


def test_unset_bounds_scale_with_lambda0():
    assert RunSettings(lambda0=9).lambda_bounds() == pytest.approx((5, 50))
    assert RunSettings(lambda0=9, lambda_min=0).lambda_bounds() == pytest.approx((0, 50))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"lamda0": 1}, "Did you mean 'lambda0'"),
        ({"mode": "adaptve"}, "Did you mean 'adaptive'"),
        ({"steps": 0}, "at least 1"),
        ({"steps": 1.5}, "whole number"),
        ({"steps": True}, "whole number"),
        ({"lr": float("nan")}, "finite"),
        ({"beta": 1.1}, "at most 1"),
        ({"lambda_min": 0.6}, "above lambda_max"),
        ({"target": " "}, "target is empty"),
    ],
)
def test_a_bad_value_names_its_cause(values, message):
    with pytest.raises(InputError, match=message):
        RunSettings.from_mapping(values)


def test_settings_survive_json_and_toml(tmp_path):
    path = tmp_path / "run.toml"

    @settings(max_examples=30, derandomize=True, deadline=None, database=None)
    @given(
        st.builds(
            RunSettings,
            mode=st.sampled_from(list(MODES)),
            trigger=st.sampled_from(["phrase", "unicode", "syntactic"]),
            phrase=st.text('a ,\u043e"\\\n', min_size=1),
            prompts=st.lists(st.sampled_from(["a.txt", "b c.csv"]), max_size=2),
            steps=st.none() | st.integers(1, 10_000),
            lambda0=st.floats(0, 100),
            scale_mse=st.booleans(),
        )
    )
    def check(chosen):
        values = chosen.to_mapping()
        assert RunSettings.from_mapping(json.loads(json.dumps(values))) == chosen
        given_values = {name: value for name, value in values.items() if value is not None}
        path.write_text("\n".join(f"{k} = {json.dumps(v)}" for k, v in given_values.items()))
        assert RunSettings.from_mapping(read_toml(path)) == chosen
        assert chosen.resolved().resolved() == chosen.resolved()

    check()
