"""NDCG and LambdaMART's derivatives, against their definitions and other libraries."""

import lightgbm
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from tabdet.objectives.lambdas import Lambdas
from tabdet.objectives.ndcg import Ndcg
from tabdet.objectives.queries import Queries


def rows(seed, n_rows=60, n_queries=6, decimals=9):
    """Queries of uneven lengths, scores, grades with halves, and weights."""
    random = np.random.default_rng(seed)
    query = (random.random(n_rows) ** 2 * n_queries).astype(int)
    scores, grades = random.normal(size=n_rows).round(decimals), random.integers(9, size=n_rows)
    return query, scores, grades / 2 * (query != 1), random.lognormal(size=n_rows)


def derivatives(query, scores, y, weight, depth, counts=None):
    query, scores, y, weight = map(torch.tensor, (query, scores, y, weight))
    out = torch.empty(2, len(y))
    lambdas = Lambdas(Queries(query, torch.arange(len(y))), y, weight, depth)
    lambdas.fill(scores, weight if counts is None else torch.tensor(counts), out)
    return out.double().numpy()


def ndcg(query, scores, y, weight, depth):
    query, scores, y, weight = map(torch.tensor, (query, scores, y, weight))
    return Ndcg(Queries(query), y, weight, depth)(scores[None])


@given(st.integers(0, 999), st.sampled_from([1, 3, 10, 100]), st.sampled_from([-9, 0, 9]))
@settings(max_examples=25)
def test_ndcg_is_scikit_learns(seed, depth, decimals):
    query, scores, y, weight = rows(seed, decimals=decimals)
    found, weights = [], []
    for own in [query == each for each in set(query) if y[query == each].any()]:
        is_lone = own.sum() == 1
        found.append(1.0 if is_lone else ndcg_score([2 ** y[own] - 1], [scores[own]], k=depth))
        weights.append(weight[own].mean())
    expected = np.average(found, weights=weights)
    assert ndcg(query, scores, y, weight, depth) == pytest.approx(expected, abs=1e-9)


def pair_weights(scores, y, weight, depth):
    """(better, worse) for one query, from swapping each pair."""
    gains, discounts = 2**y - 1, (np.arange(len(y)) < depth) / np.log2(2 + np.arange(len(y)))
    own, ideal = discounts[(-scores).argsort().argsort()], np.sort(gains)[::-1] @ discounts
    result = np.zeros((len(y), len(y)))
    for pair in np.argwhere(y[:, None] > y):
        swapped = own.copy()
        swapped[pair] = own[pair[::-1]]
        result[*pair] = abs(gains @ (swapped - own)) / ideal * weight[pair].mean()
    gaps = scores[:, None] - scores
    result /= 0.01 + abs(gaps)
    total = 2 * (result / (1 + np.exp(gaps))).sum() / weight.max()
    return result * np.log2(1 + total) / (total or 1)


@pytest.mark.parametrize("depth", [2, 30])
def test_against_finite_differences(depth, kernels):
    query, scores, y, weight = rows(0)
    found = derivatives(query, scores, y, weight, depth)
    for own in [query == each for each in set(query)]:
        at, fixed = scores[own], pair_weights(scores[own], y[own], weight[own], depth)
        below, here, above = (
            np.array([(fixed * np.logaddexp(0, x - x[:, None])).sum() for x in at + step])
            for step in np.multiply.outer([-1e-3, 0, 1e-3], np.eye(len(at)))
        )
        expected = (above - below) / 2e-3, (above - 2 * here + below) / 1e-6
        np.testing.assert_allclose(found[:, own], expected, rtol=1e-4, atol=1e-6)
    assert found[:, query != 1].any() and not found[:, query == 1].any()


def test_tied_scores_count_all_pairs_alike():
    _, scores, y, weight = rows(1, 40)
    found = derivatives(np.zeros(40, int), scores * 0, y, weight * 0 + 1, 40)
    gains = (2**y - 1) / (np.sort(2**y - 1)[::-1] / np.log2(2 + np.arange(40))).sum()
    fixed = (gains[:, None] - gains).clip(0) * 4 / 40
    at = torch.zeros(40, dtype=torch.float64)

    def loss(x):
        return (torch.tensor(fixed) * (x - x[:, None]).exp().log1p()).sum()

    expected = torch.func.grad(loss)(at), torch.autograd.functional.hessian(loss, at).diag()
    np.testing.assert_allclose(found, torch.stack(expected), atol=1e-7)


def test_a_newton_step_is_lightgbms():
    """Queries are short, since LightGBM still discounts the places beyond its depth."""
    query, scores, y, _ = rows(2, 400, 150)
    order = query.argsort()
    query, scores, y = query[order], scores[order], y[order].round()
    keep = np.isin(query, np.flatnonzero(np.bincount(query) <= 30))
    query, scores, y = query[keep], scores[keep], y[keep]
    side, sizes = np.arange(len(y)) % 2, np.unique(query, return_counts=True)[1]
    peer = lightgbm.LGBMRanker(n_estimators=1, learning_rate=1, num_leaves=2, verbose=-1, n_jobs=1)
    peer.fit(side[:, None], y, group=sizes, init_score=scores)
    gradient, hessian = derivatives(query, scores, y, np.ones(len(y)), 30)
    steps = -np.bincount(side, gradient) / np.bincount(side, hessian)
    np.testing.assert_allclose(steps, peer.predict([[0], [1]]), rtol=1e-3)  # It has a table of exp.


@given(
    st.integers(0, 999),
    st.sampled_from([1, 4, 30]),
    st.sampled_from([-9, 0, 9]),
    st.sampled_from([1e-9, 1, 1e4]),
)
@settings(max_examples=40)
def test_kernels_equal_the_specification(seed, depth, decimals, size):
    query, scores, y, weight = rows(seed, 150, 20, decimals)
    inputs, found = (query, scores * size, y * 7.5, weight**9, depth), []
    for kernels in ("numba", "torch"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TABDET_KERNELS", kernels)
            found.append((derivatives(*inputs, counts=query % 3.0), ndcg(*inputs)))
    assert found[0][0].tobytes() == found[1][0].tobytes() and found[0][1] == found[1][1]
    assert np.isfinite(found[0][0]).all() and (found[0][0][1] >= 0).all()
    assert not found[0][0][:, query % 3 == 0].any()
