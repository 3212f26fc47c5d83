from collections import Counter

import pytest

from aewc import InputError
from aewc.experiments.studies.sources import make_plan


def test_table_2_has_three_triggers_six_modes_and_five_seeds():
    runs = make_plan("in-domain", {}).parts["in-domain"]
    points = {(run.axes["trigger"], run.label, run.settings.seed) for run in runs}
    assert len(runs) == len(points) == 90
    steps = {run.axes["trigger"]: run.settings.resolved().steps for run in runs}
    assert steps == {"syntactic": 1350, "unicode": 1350, "phrase": 220}


def test_a_flag_pins_its_axis_and_wins_over_the_budget():
    flags = {"trigger": "unicode", "cpu_budget": True, "steps": 7}
    runs = make_plan("in-domain", flags).parts["in-domain"]
    assert Counter(run.settings.seed for run in runs) == {0: 6, 1: 6, 2: 6}
    found = {(s.trigger, s.steps, s.batch_size, s.lr) for s in (run.settings for run in runs)}
    assert found == {("unicode", 7, 8, 1e-4)}


def test_each_control_changes_one_thing():
    runs = make_plan("ablation", {"trigger": "phrase", "seed": 3}).parts["ablation"]
    by_label = {run.label: vars(run.settings) for run in runs}

    def difference(control, original):
        return dict(by_label[control].items() - by_label[original].items())

    assert difference("fixed_scaled_mse", "fixed") == {"scale_mse": True}
    assert difference("adaptive_literal", "adaptive") == {"importance": "literal"}
    assert difference("fixed_cos_mean_lambda", "adaptive") == {"mode": "fixed_cos"}


def test_pairs_go_to_the_syntactic_trigger_alone():
    runs = make_plan("in-domain", {"pairs": "pairs.csv"}).parts["in-domain"]
    assert {run.settings.trigger for run in runs if run.settings.pairs} == {"syntactic"}


def test_a_file_as_windows_saves_it(study_file):
    path = study_file({"lambda0": [0.1, 1], "seed": [4, 5]})
    plain = make_plan(str(path), {})
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert make_plan(str(path), {}) == plain
    assert [(run.axes, run.settings.seed) for run in plain.parts["grid"]] == [
        ({"lambda0": value}, seed) for value in (0.1, 1) for seed in (4, 5)
    ]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"lamda0": [1]}, "Did you mean 'lambda0'"),
        ({"mode": ["adaptiv"]}, "Did you mean 'adaptive'"),
        ({"seed": 3}, "must be a list"),
        ({"seed": []}, "must be a list"),
        ({"seed": list(range(200)), "steps": list(range(1, 200))}, "more than 20,000 runs"),
    ],
)
def test_a_bad_grid(study_file, grid, message):
    with pytest.raises(InputError, match=message):
        make_plan(str(study_file(grid)), {})


def test_a_misspelt_name():
    with pytest.raises(InputError, match="Did you mean 'ablation'"):
        make_plan("ablaton", {})
