"""Public data that lies beside the checkout, where it does."""

from pathlib import Path

import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"


def data_path(name):
    if not (DATA / name).exists():
        pytest.skip(f"the public data file {name} is not beside this checkout")
    return DATA / name
