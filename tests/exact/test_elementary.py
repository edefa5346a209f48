import math

import mpmath
import numpy as np
import pytest
import torch

from tabdet import exact
from tabdet.exact import elementary
from tabdet.exact.compiler import kernel
from tabdet.exact.elementary import exp, inverse_sqrt, log, sigmoid, softplus, sqrt
from tabdet.exact.simd import SIMD_WIDTH, load, store

RNG = np.random.default_rng(0)
N = 2000
MODERATE = np.concatenate([RNG.uniform(-700, 700, N), RNG.normal(size=N), [0.0]])
NEAR_ONE = np.concatenate([RNG.uniform(0.5, 2, N), 1 + RNG.normal(size=N) * 1e-9])
POSITIVE = np.concatenate([10 ** RNG.uniform(-299, 299, N), NEAR_ONE])
EXTREME = np.array([5e-324, 3e-310, 2.3e-308, 1e-305, 1e305, 1.7976931348623157e308])


def worst_ulps(function, reference, inputs):
    results = function(torch.tensor(inputs)).tolist()
    with mpmath.workprec(120):
        truths = [reference(mpmath.mpf(x)) for x in inputs.tolist()]
        return max(abs(y - t) / math.ulp(float(t)) for y, t in zip(results, truths, strict=True))


@pytest.mark.parametrize(
    ("function", "reference", "inputs", "ulps"),
    [
        (exact.exp, mpmath.exp, np.append(MODERATE, [-708, 709]), 1),
        (exact.log, mpmath.log, np.append(POSITIVE, EXTREME), 2),
        (exact.sqrt, mpmath.sqrt, np.append(POSITIVE, EXTREME), 1),
        (exact.sigmoid, lambda x: 1 / (1 + mpmath.exp(-x)), MODERATE, 3),
        (elementary.sqrt, mpmath.sqrt, POSITIVE, 1),
        (elementary.inverse_sqrt, lambda x: 1 / mpmath.sqrt(x), POSITIVE, 3),
    ],
)
def test_stated_error_bounds(function, reference, inputs, ulps):
    assert worst_ulps(function, reference, inputs) <= ulps


def test_softplus_error_bound():
    error = softplus(torch.tensor(MODERATE)).numpy() - np.logaddexp(0, MODERATE)
    assert (abs(error) <= 2**-51 * np.maximum(1, MODERATE)).all()


@pytest.mark.parametrize("name", ["exp", "log", "sqrt"])
def test_limits_match_torch(name):
    x = torch.tensor([-math.inf, -1000, 0, math.inf, math.nan], dtype=torch.float64)
    ours, stock = getattr(exact, name)(x), getattr(torch, name)(x)
    torch.testing.assert_close(ours, stock, rtol=0, atol=0, equal_nan=True)


def test_roots_of_squares_are_exact():
    roots = torch.arange(5000, dtype=torch.float64)
    assert torch.equal(sqrt(roots * roots), roots)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sigmoid"])
def test_first_and_second_derivatives(name):
    x = torch.tensor(RNG.uniform(0.1, 3, 6), requires_grad=True)
    assert torch.autograd.gradcheck(getattr(exact, name), x)
    assert torch.autograd.gradgradcheck(getattr(exact, name), x)


def combined(x):
    return exp(x) + log(x) * sqrt(x) - inverse_sqrt(x) * sigmoid(x) + softplus(x)


def test_tensors_floats_scalars_and_vectors_agree_bit_for_bit():
    @kernel
    def run(x, scalars, vector):
        for i in range(len(x)):
            v = x[i]
            scalars[i] = exp(v) + log(v) * sqrt(v) - inverse_sqrt(v) * sigmoid(v) + softplus(v)
        for i in range(0, len(x), SIMD_WIDTH):
            w = load(x, i)
            store(vector, i, exp(w) + log(w) * sqrt(w) - inverse_sqrt(w) * sigmoid(w) + softplus(w))

    x = RNG.uniform(0.001, 4, 64 * SIMD_WIDTH)
    scalars, vector = np.empty_like(x), np.empty_like(x)
    run(x, scalars, vector)
    expected = combined(torch.tensor(x)).tolist()
    assert scalars.tolist() == vector.tolist() == [combined(v) for v in x.tolist()] == expected


def test_cosine():
    for u in np.linspace(0, 1, 1001).tolist():
        assert abs(elementary.cos_pi(u) - mpmath.cospi(mpmath.mpf(u))) < 2**-51
