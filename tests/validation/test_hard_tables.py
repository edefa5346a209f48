"""What a regressor says of itself holds on new rows, also for tables that mislead validation."""

from itertools import product

import numpy as np
import pytest

import tabdet
from benchmarks import hard_tables
from tests import cases

pytestmark = pytest.mark.slow


# A soft forest starts from boosting's trees and folds, so one table of each kind is enough for it.
SOFT = (
    "three copies",
    "20 rows a level",
    "heavy target",
    "heavy weights",
    "claims",
    "groups",
    "drift",
)
PAIRS = [*product(hard_tables.GENERATORS, ["Boost", "TabNet"]), *product(SOFT, ["SoftForest"])]


@pytest.mark.parametrize(("name", "family"), PAIRS)
def test_intervals_cover_and_scores_are_true(name, family, one_thread):
    shorter = {"max_epochs": 5} if family == "SoftForest" else {}
    model, found = getattr(tabdet, f"{family}Regressor")(verbose=0, **shorter), []
    # There, a few large levels with hardly a row make both scores swing by 15% between draws.
    for seed in range(4 if name == "6 rows a level" else 1):
        task = hard_tables.GENERATORS[name](np.random.RandomState(seed), 3000, 10_000)
        found.append(hard_tables.honesty(hard_tables.fit(model, task), task))
    covered, claimed_over_true = np.mean(found, 0)
    assert 0.86 <= covered <= 0.94
    assert 0.85 <= claimed_over_true <= 1.15


@pytest.mark.parametrize("family", cases.FAMILIES)
def test_hundreds_of_small_levels_are_learnt(family):
    task = hard_tables.GENERATORS["6 rows a level"](np.random.RandomState(1), 3000, 3000)
    model = hard_tables.fit(cases.quick(family, n_members=3), task)
    assert model.score(*task.test[:2]) > 0.85
