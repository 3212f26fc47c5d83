"""The importance estimators by name."""

from aewc.importance.fisher import fisher, literal
from aewc.importance.protocol import Estimator
from aewc.registry import Registry

ESTIMATORS: Registry[Estimator] = Registry(
    "importance estimator", "aewc.importance", {"fisher": fisher, "literal": literal}
)
