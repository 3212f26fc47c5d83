import os

import pytest

from aewc.core.errors import InputError
from aewc.triggers.passive.rewriter import load_parser


@pytest.fixture(scope="session")
def parser():
    try:
        return load_parser()
    except InputError as error:
        reason = str(error)
    if os.environ.get("AEWC_REQUIRE_SPACY") == "1":
        pytest.fail(reason)
    pytest.skip(reason)
