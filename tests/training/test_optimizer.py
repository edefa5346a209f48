import numpy as np
import torch

from tabdet.training.optimizer import AveragedAdamW

ONES = torch.ones(50, dtype=torch.float64)


def test_equals_stock_adamw_and_averages(kernels):
    rng = np.random.default_rng(0)
    ours, stock = (torch.nn.Parameter(ONES.clone()) for _ in range(2))
    optimizer = AveragedAdamW([ours], 0.02, 0.6, ONES / 2, ONES / 2, ONES * 0)
    reference = torch.optim.AdamW([stock], 0.01, (0.9, 0.95), eps=0, weight_decay=0.3)
    average = ONES
    for step in range(1, 31):
        ours.grad = stock.grad = torch.tensor(rng.normal(size=50))
        optimizer.step(), reference.step()
        average = average.lerp(stock.detach(), 1 / (1 + step / 8))
    torch.testing.assert_close(ours, stock, rtol=0, atol=1e-10)
    torch.testing.assert_close(optimizer.average(ours), average, rtol=0, atol=1e-10)


def test_pull_holds_weights_near_their_start():
    weights = torch.nn.Parameter(ONES.clone())
    optimizer = AveragedAdamW([weights], 0.01, 0, ONES, ONES * 0, ONES * 0.1)
    weights.grad = -ONES
    for _ in range(300):
        optimizer.step()
    torch.testing.assert_close(weights.detach(), ONES * 1.09)  # d = 0.9 * (d + 0.01)


def test_idle_state_reaches_zero_without_turning_denormal():
    weights = torch.nn.Parameter(ONES.clone())
    optimizer = AveragedAdamW([weights], 0.01, 0, ONES, ONES * 0, ONES * 0)
    weights.grad = ONES * 1e-40
    for _ in range(1500):
        optimizer.step()
        weights.grad = ONES * 0
    assert (
        not optimizer.state[weights]["first"].any() and not optimizer.state[weights]["second"].any()
    )
