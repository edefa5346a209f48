"""What an evaluation set is called changes only the names of its scores."""

import numpy as np
import pytest
from lightning.pytorch.loggers import CSVLogger

from tests import cases

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
Y = X[:, 0] + RNG.normal(size=300)
TRAIN, OTHER, LAST = ((X[rows], Y[rows]) for rows in np.split(np.arange(300), 3))


def fit(eval_set, family="Boost", **settings):
    model = cases.quick(family, n_members=1, patience=3, learning_rate=0.1, **settings)
    return model.fit(*TRAIN, eval_set=eval_set)


@pytest.mark.parametrize("family", ["Boost", pytest.param("TabNet", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["a", ""], "valid"),
        (["", "b"], "b"),
        (["train", "b"], "b"),
        (["valid", "train"], "train"),
        ([None, 0], "0"),
    ],
)
def test_the_last_set_stops_the_fit_under_any_name(family, names, shown):
    expected = fit([OTHER, LAST], family)
    model = fit(dict(zip(names, [OTHER, LAST], strict=True)), family)
    assert model.fingerprint_ == expected.fingerprint_
    assert model.validation_scores_ == expected.validation_scores_
    assert model.history_[f"{shown}_loss"] == expected.history_["valid1_loss"]


@pytest.mark.parametrize("names", [[1, "1"], ["valid", ""]])
def test_no_set_is_dropped_for_another_of_its_name(names):
    with pytest.raises(ValueError, match="two sets named"):
        fit(dict(zip(names, [OTHER, LAST], strict=True)))


def test_no_score_is_dropped_for_another_of_its_name():
    sets = dict.fromkeys(["test", "test_balanced"], (X, Y > 0))
    model = cases.quick("Boost", "Classifier", metrics=["accuracy", "balanced_accuracy"])
    with pytest.raises(ValueError, match="two scores named 'test_balanced_accuracy'"):
        model.fit(X[:100] + 1e-3, Y[:100] > 0, eval_set=sets)


def test_loggers_get_the_metrics_of_a_set_named_train(tmp_path):
    fit({"train": OTHER, "test": LAST}, logger=CSVLogger(tmp_path))
    header = next(tmp_path.rglob("metrics.csv")).read_text().splitlines()[0].split(",")
    assert {"train_rmse", "test_rmse"} <= set(header)
