import csv

import pytest

from benchmarks.synthetic_study import SyntheticStudy


@pytest.fixture
def study(tmp_path):
    return SyntheticStudy(tmp_path / "study", [f"prompt {n}" for n in range(200)])


@pytest.fixture(scope="session")
def read_csv():
    def read(folder, name):
        with (folder / "report" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read
