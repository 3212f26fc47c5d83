import json

import pytest


@pytest.fixture
def study_file(tiny_run, tmp_path):
    """`study_file({"seed": [0, 1]}, steps=2)` writes a study of the tiny BERT."""

    def write(grid, name="grid", **changes):
        def lines(values):
            return [f"{key} = {json.dumps(value)}" for key, value in values.items()]

        path = tmp_path / f"{name}.toml"
        path.write_text("\n".join([*lines(tiny_run("bert", **changes)), "[grid]", *lines(grid)]))
        return path

    return write


@pytest.fixture
def no_report(monkeypatch):
    """For tests of the runs alone: drawing the figures takes longer than they do."""
    monkeypatch.setattr("aewc.experiments.studies.study.report", lambda path: None)
