from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tabdet import exact
from tabdet.exact import sums
from tabdet.parallel.row_sums import mean_over_rows, scalar_total_over_rows

finite = st.floats(-1e300, 1e300, allow_nan=False)


@given(st.lists(finite, min_size=1, max_size=60), st.randoms(use_true_random=False))
def test_sum_ignores_order_and_keeps_its_bound(terms, random):
    result = exact.sum(torch.tensor(terms, dtype=torch.float64)).item()
    random.shuffle(terms)
    assert exact.sum(torch.tensor(terms, dtype=torch.float64)).item() == result
    assert scalar_total_over_rows(torch.tensor(terms, dtype=torch.float64)) == result
    n, peak = len(terms), max(1e-290, *map(abs, terms))
    bound = n * max(Fraction(1, 2**50), Fraction(n, 2**52)) * Fraction(peak)
    assert abs(Fraction(result) - sum(map(Fraction, terms))) <= bound


def test_sum_of_many_terms_at_the_peak_does_not_round():
    terms = torch.tensor(np.random.default_rng(0).uniform(1.99, 2, 2**16))
    units = [round(Fraction(term) * 2**36) for term in terms.tolist()]
    assert Fraction(exact.sum(terms).item()) == Fraction(sum(units), 2**36)


def test_sum_of_nothing_and_of_non_finite_terms():
    assert exact.sum(torch.zeros(0, 2), 0).tolist() == [0, 0]
    assert exact.sum(torch.tensor([1, torch.inf])) == torch.inf
    assert exact.sum(torch.tensor([1, torch.nan])).isnan()


@pytest.mark.parametrize("inner", [1, 2, 31, 512, 2048])
@pytest.mark.parametrize("low", [-2, 1.999])
def test_matmul_equals_rational_arithmetic_on_the_rounded_operands(inner, low):
    rng = np.random.default_rng(inner)
    a = torch.tensor(rng.uniform(low, 2, (3, inner)) * [[1e-30], [1], [2.0**40]])
    b = torch.tensor(rng.uniform(low, 2, (inner, 2)))
    bits = sums.product_bits(inner)
    a_rounded, b_rounded = sums.on_grid(a, 1, bits), sums.on_grid(b, 0, bits)
    assert ((a - a_rounded).abs() <= inner**0.5 * 2**-25 * a.abs().amax(1, keepdim=True)).all()
    rational = np.vectorize(Fraction, otypes=[object])
    expected = rational(a_rounded.numpy()) @ rational(b_rounded.numpy())
    assert (rational(exact.matmul(a, b).numpy()) == expected).all()


def test_matmul_row_does_not_depend_on_its_neighbours():
    a, b = torch.rand(5, 9, dtype=torch.float64), torch.rand(9, 4, dtype=torch.float64)
    a[1] *= 1e12
    assert torch.equal(exact.matmul(a, b)[:1], exact.matmul(a[:1], b))


def test_derivatives():
    generator = torch.Generator().manual_seed(0)
    a = torch.rand(3, 4, dtype=torch.float64, generator=generator).requires_grad_()
    b = torch.rand(4, 2, dtype=torch.float64, generator=generator).requires_grad_()
    assert torch.autograd.gradcheck(exact.matmul, (a, b), eps=1e-2)
    for dim in (None, 0, -1):
        assert torch.autograd.gradcheck(lambda x, dim=dim: exact.sum(x * x, dim), a)
        assert torch.autograd.gradgradcheck(lambda x, dim=dim: exact.exp(exact.sum(x, dim)), a)


def test_weighted_mean():
    rng = np.random.default_rng(1)
    x, weight = rng.normal(size=(100, 3)), rng.uniform(size=100)
    mean = mean_over_rows(torch.tensor(x), torch.tensor(weight))
    np.testing.assert_allclose(mean, np.average(x, axis=0, weights=weight), atol=1e-12)
