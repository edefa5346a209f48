import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import tabdet
from tabdet.verify.models import UNTRIED

pytestmark = pytest.mark.slow

TREES = {"n_estimators": 10, "n_members": 2, "verbose": 0}
NETWORK = {"n_d": 8, "n_a": 4, "max_epochs": 6, "batch_size": 16, "n_members": 1, "verbose": 0}
SOFT = TREES | UNTRIED | {"boosting_rate": 0.3, "max_epochs": 2, "n_members": 1}
CANDIDATE = {"model": "Boost", "n_estimators": 5, "learning_rate": 0.4} | UNTRIED
BLEND = {"estimators": [CANDIDATE, CANDIDATE | {"max_depth": 1}], "n_members": 1, "verbose": 0}
REASON = (
    "Rows are drawn into bags, batches and validation folds one by one, "
    "so a row of weight 2 stays together where two copies may part."
)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        tabdet.BoostClassifier(**TREES),
        tabdet.BoostRegressor(**TREES),
        tabdet.SoftForestClassifier(**SOFT),
        tabdet.SoftForestRegressor(**SOFT),
        tabdet.TabNetClassifier(**NETWORK, learning_rate=0.02),
        tabdet.TabNetRegressor(**NETWORK, learning_rate=0.02),
        tabdet.TabNetMultiTaskClassifier(**NETWORK, learning_rate=0.02),
        tabdet.BlendClassifier(**BLEND),
        tabdet.BlendRegressor(**BLEND),
        tabdet.TabNetPretrainer(**NETWORK),
    ],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": REASON,
        "check_sample_weight_equivalence_on_sparse_data": REASON,
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
