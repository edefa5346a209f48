from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn import metrics as stock

from tabdet.objectives import metrics
from tabdet.objectives.truth import Truth
from tabdet.table.target import Target

RNG = np.random.default_rng(0)
WEIGHT = RNG.lognormal(size=200)


def scored(choice, task, y, predicted, weight=WEIGHT, gaps=None):
    target, encoded = Target.infer(y, task, len(y))
    encoded = encoded if gaps is None else np.where(gaps, np.nan, encoded)
    settings = SimpleNamespace(stopping_metric=choice, metrics=None)
    truth = Truth(torch.tensor(encoded).T, torch.tensor(weight), None, lambda: torch.arange(len(y)))
    return metrics.choose(settings, target)[0].on(truth)(torch.tensor(predicted).T)


def mean_miss(y, prediction, weight):
    return ((y - prediction).abs().mean(1) * weight).sum() / weight.sum()


@pytest.mark.parametrize("choice", ["mae", mean_miss, "log_loss"])
def test_each_column_is_scored_on_its_known_rows(choice):
    y, p = RNG.integers(2, size=(200, 3)), RNG.uniform(size=(200, 3))
    gaps = RNG.uniform(size=y.shape) < [0.3, 1, 0]
    if choice == "log_loss":
        both = np.stack([1 - p, p], 2).reshape(200, 6)
        found, oracle = scored(choice, "multitask", y, both, gaps=gaps), stock.log_loss
    else:
        found, oracle = scored(choice, "regression", y, p, gaps=gaps), stock.mean_absolute_error
    known = [(~gaps[:, at], at) for at in (0, 2)]
    expected = [oracle(y[own, at], p[own, at], sample_weight=WEIGHT[own]) for own, at in known]
    assert found == pytest.approx(np.mean(expected))
