"""The kernels that compute columns and features give the bits of their specifications."""

import numpy as np
import pytest
import torch

from tabdet.derived import bag_kernels, dates
from tabdet.derived.crosses import Cross, Factor
from tabdet.derived.tokens import tokenize
from tabdet.table.schema import Texts
from tabdet.trees.features import PRODUCT, RATIO, SUM, Features, Lookup, Pair

EDGES = [np.nan, 0.0, -0.0, -0.5, 1e-320, 2.0**53, -1e300, 1e300, np.inf, -np.inf]


def drawn(values, n_columns):
    return torch.from_numpy(np.random.default_rng(0).choice([*values, *EDGES], (3000, n_columns)))


def check(function, X, monkeypatch):
    def bits(kernels):
        monkeypatch.setenv("TABDET_KERNELS", kernels)
        found = function(X)
        return torch.where(found.isnan(), torch.nan, found).view(torch.int64)

    assert torch.equal(bits("numba"), bits("torch"))


def test_calendar(monkeypatch):
    forms = dates.PLAIN, dates.COSINE, dates.SINE
    calendar = dates.Calendar(0, [(part, form) for part in dates.PARTS for form in forms])
    check(calendar, drawn(np.random.default_rng(1).uniform(-6e10, 2e11, 500), 1), monkeypatch)


def test_cross(monkeypatch):
    cross = Cross([Factor.plain(0), Factor(0, 2, 1)])
    levels = [[-np.inf, 0, 1, np.inf, np.inf], [-(2.0**50), -1, 0, 1, 3]]
    cross.levels = torch.tensor(levels, dtype=torch.float64)
    cross.cells = torch.tensor([0, 1, 2, 4, 5, 7, 8, 13, 14, 16])
    cross.values = torch.arange(1, 21).view(10, 2) * 0.1
    X = drawn(range(-3, 9), 2)
    assert len(cross(X).unique()) == 21
    check(cross, X, monkeypatch)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_lookups_and_pairs(dtype, monkeypatch):
    lookups = [Lookup(at, torch.arange(n).double() * 0.1 + n, -1) for at, n in enumerate([4, 1, 7])]
    pairs = [Pair(operation, (2, 0), (0.3, -0.7)) for operation in (SUM, PRODUCT, RATIO)]
    X = drawn([*range(-1, 8), 0.1, 2.5], 3).to(dtype)
    check(Features(3, [], lookups, pairs).without_gradient, X, monkeypatch)


@pytest.mark.parametrize("step", [1, 2, 1000])
def test_a_few_tokens_find_the_places_that_many_do(step):
    bags = tokenize(Texts(["the cat sat on the mat", "a dog"], np.arange(2))).grams
    vocabulary, used = np.unique(bags.slots)[1:-1:step], [*bags.slots, -1]
    found = bag_kernels.places_for(bags, vocabulary)
    assert found[used].tolist() == bag_kernels.places_of(vocabulary)[used].tolist()
