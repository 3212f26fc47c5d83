import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from aewc.planting.settings import RunSettings
from aewc.training.losses import Coefficients
from aewc.training.regulator import regulate

LOSS = st.floats(0, 2, width=32)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.floats(0.01, 100), st.floats(0, 20), st.floats(0, 1), st.lists(st.tuples(LOSS, LOSS)))
def test_lambda_stays_within_its_bounds(lambda0, alpha, beta, losses):
    coefficients = Coefficients.empty(torch.device("cpu"))
    run = RunSettings(lambda0=lambda0, alpha=alpha, beta=beta)
    coefficients.load(run.training_config(), run.regulariser(None))
    smoothed_ratio = torch.ones(())
    for clean, backdoor in torch.tensor([*losses, (0.0, 0.0), (2.0, 0.0)]):
        _, weight = regulate(smoothed_ratio, clean, backdoor, coefficients)
        assert 0.05 - 1e-6 <= weight * 0.09 / lambda0 <= 0.5 + 1e-6
