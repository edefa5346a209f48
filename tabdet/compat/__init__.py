"""pytorch-tabnet's classes on tabdet's estimators: change the import line, and a script runs."""

from tabdet.compat.extras import Callback, ClassificationSMOTE, Metric, RegressionSMOTE
from tabdet.compat.models import (
    TabNetClassifier,
    TabNetMultiTaskClassifier,
    TabNetPretrainer,
    TabNetRegressor,
)

__all__ = [
    "Callback",
    "ClassificationSMOTE",
    "Metric",
    "RegressionSMOTE",
    "TabNetClassifier",
    "TabNetMultiTaskClassifier",
    "TabNetPretrainer",
    "TabNetRegressor",
]
