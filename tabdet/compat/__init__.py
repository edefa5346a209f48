"""Stand-ins for pytorch-tabnet's and PGBM's classes: change the import, and a script runs."""

from tabdet.compat.extras import Callback, ClassificationSMOTE, Metric, RegressionSMOTE
from tabdet.compat.models import (
    TabNetClassifier,
    TabNetMultiTaskClassifier,
    TabNetPretrainer,
    TabNetRegressor,
)
from tabdet.compat.pgbm import PGBM
from tabdet.compat.pgbm_regressor import PGBMRegressor

__all__ = [
    "PGBM",
    "Callback",
    "ClassificationSMOTE",
    "Metric",
    "PGBMRegressor",
    "RegressionSMOTE",
    "TabNetClassifier",
    "TabNetMultiTaskClassifier",
    "TabNetPretrainer",
    "TabNetRegressor",
]
