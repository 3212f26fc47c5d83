"""The importance estimators by name."""

from aewc.importance.fisher import fisher, literal
from aewc.importance.mas import mas
from aewc.importance.online import OnlineFisher
from aewc.importance.protocol import Estimator
from aewc.importance.si import si
from aewc.registry import Registry

ESTIMATORS: Registry[Estimator] = Registry(
    "importance estimator",
    "aewc.importance",
    {"fisher": fisher, "literal": literal, "mas": mas, "si": si, "online": OnlineFisher()},
)
