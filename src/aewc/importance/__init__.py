from aewc.importance.cache import cached_importance
from aewc.importance.estimators import ESTIMATORS
from aewc.importance.protocol import Estimator, Importance, RefreshingEstimator

__all__ = ["ESTIMATORS", "Estimator", "Importance", "RefreshingEstimator", "cached_importance"]
