import numpy as np
import pytest
import torch

from tabdet.learning.adam import AveragedAdam, Averaging
from tabdet.learning.clipping import clip
from tabdet.learning.gradient_settings import UpdateFactors

ONES = torch.ones(50, dtype=torch.float64)
BETAS = 0.9, 0.95


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adam])
def test_equals_the_stock_optimiser_and_averages(kind, kernels):
    rng = np.random.default_rng(0)
    ours, stock = (torch.nn.Parameter(ONES.clone()) for _ in range(2))
    treatment, betas = UpdateFactors(ONES / 2, ONES / 2, ONES * 0), (0.8, 0.99)
    optimizer = AveragedAdam(
        {ours: treatment}, 0.02, 0.6, betas, decoupled=kind is torch.optim.AdamW
    )
    reference = kind([stock], 0.01, betas, eps=0, weight_decay=0.3)
    average = ONES
    for step in range(1, 31):
        ours.grad = stock.grad = torch.tensor(rng.normal(size=50))
        optimizer.step(), reference.step()
        average = average.lerp(stock.detach(), 1 / (1 + step / 8))
    torch.testing.assert_close(ours, stock, rtol=0, atol=1e-10)
    torch.testing.assert_close(optimizer.average(ours), average, rtol=0, atol=1e-10)


def test_any_optimiser_gets_the_same_update_factors():
    rng = np.random.default_rng(0)
    ours, stock = (torch.nn.Parameter(ONES.clone()) for _ in range(2))
    treatment = UpdateFactors(*torch.tensor(rng.random((3, 50))))
    built_in = AveragedAdam({ours: treatment}, 0.02, 0.6, BETAS)
    given = torch.optim.Adam([stock], 0.02, BETAS, eps=0)
    averaging = Averaging(given, 0.6, {stock: treatment})
    for _ in range(30):
        ours.grad = stock.grad = torch.tensor(rng.normal(size=50))
        built_in.step(), given.step()
    torch.testing.assert_close(ours, stock, rtol=0, atol=1e-10)
    torch.testing.assert_close(built_in.average(ours), averaging.average(stock), rtol=0, atol=1e-10)


@pytest.mark.parametrize("limit", [0.5, 100])
def test_clipping_equals_stock(limit):
    weights = torch.nn.Parameter(ONES.clone())
    weights.grad, ours = ONES.cumsum(0) / 50, ONES.cumsum(0) / 50
    torch.nn.utils.clip_grad_norm_(weights, limit)
    clip(ours, limit)
    torch.testing.assert_close(ours, weights.grad, rtol=1e-6, atol=0)


def test_pull_holds_weights_near_their_start():
    weights = torch.nn.Parameter(ONES.clone())
    optimizer = AveragedAdam({weights: UpdateFactors(ONES, ONES * 0, ONES * 0.1)}, 0.01, 0, BETAS)
    weights.grad = -ONES
    for _ in range(300):
        optimizer.step()
    torch.testing.assert_close(weights.detach(), ONES * 1.09)  # d = 0.9 * (d + 0.01)


def test_idle_state_reaches_zero_without_turning_denormal():
    weights = torch.nn.Parameter(ONES.clone())
    optimizer = AveragedAdam({weights: UpdateFactors(ONES, ONES * 0, ONES * 0)}, 0.01, 0, BETAS)
    weights.grad = ONES * 1e-40
    for _ in range(1500):
        optimizer.step()
        weights.grad = ONES * 0
    assert (
        not optimizer.state[weights]["first"].any() and not optimizer.state[weights]["second"].any()
    )
