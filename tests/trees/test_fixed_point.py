"""The integers behind a tree: no sum overflows, and no rows that matter are rounded away."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tabdet
from tabdet.trees import fixed_point
from tabdet.trees.growth_rules import NARROW, WIDE

EXPONENTS = st.dictionaries(st.integers(90, 160), st.integers(1, 2**34), min_size=1, max_size=4)


def counts_of(exponents):
    return [exponents.get(field, 0) for field in range(256)]


def largest_sum(exponents, scale):
    """Of rows that each have the largest float32 of their exponent field, and round up."""
    return sum(n * (int(2.0 ** (field - 126) * scale) + 1) for field, n in exponents.items())


@pytest.mark.parametrize("n_rows", [1, 2**11 - 1, 2**21 - 1])
def test_no_sum_can_leave_its_field_whatever_is_below_the_peak(n_rows):
    peak = float(np.nextafter(np.float32(4), 0))
    _, shift, gradient_scale, hessian_scale = fixed_point.from_peaks(n_rows, peak, peak)
    gradient, hessian = round(peak * gradient_scale), round(peak * hessian_scale)
    assert n_rows * max(gradient, hessian) < 2**51
    assert n_rows * hessian < 2**shift and (n_rows + 1) << shift <= 2**63


@given(EXPONENTS, st.sampled_from([0.0, 1.0]))
def test_no_sum_can_leave_its_field_with_billions_of_rows(exponents, l2):
    n_rows, counts = sum(exponents.values()), counts_of(exponents)
    words, shift, *scales = fixed_point.from_exponents(n_rows, counts, counts, l2)
    gradients, hessians = (largest_sum(exponents, scale) for scale in scales)
    assert max(gradients, hessians) < 2**51
    assert words == WIDE or (hessians < 2**shift and (n_rows + 1) << shift <= 2**63)


def test_cells_are_wide_only_where_hessians_would_be_lost():
    def words(exponents):
        counts = counts_of(exponents)
        return fixed_point.from_exponents(sum(counts), counts, counts, 1.0).cell_words

    assert words({127: 10**7}) == words({127: 10**7, 120: 10**7}) == NARROW
    assert words({100: 10**7, 150: 10}) == words({127: 2**32}) == WIDE


@pytest.mark.slow
def test_rows_of_little_weight_are_learnt_beside_a_few_of_enormous_weight(kernels):
    rng = np.random.default_rng(0)
    X, is_heavy = rng.uniform(-1, 1, (40_000, 2)), np.arange(40_000) < 20
    X[is_heavy, 1], y = 5.0, np.where(X[:, 0] > 0, 1.0, -1.0) * ~is_heavy
    model = tabdet.BoostRegressor(
        n_estimators=12, learning_rate=0.5, validation_fraction=None, max_features=1, verbose=0
    )
    model.fit(X, y, sample_weight=np.where(is_heavy, 1e12, 1.0))
    assert np.median(abs(model.predict(X) - y)) < 0.02


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("n_rows", [3, 2**22])
def test_derivatives_that_are_not_finite_are_refused(bad, n_rows):
    with pytest.raises(FloatingPointError, match="diverged"):
        fixed_point.choose(torch.tensor([[1.0, bad, 1.0], [1.0, 1.0, 1.0]]), n_rows, 1.0)
