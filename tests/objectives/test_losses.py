import numpy as np
import pytest
import torch
from torch.nn import functional

from tabdet.objectives.classification import log_loss, probabilities
from tabdet.objectives.regression import Gamma, Huber, Pinball, Poisson, SquaredError, Tweedie
from tabdet.objectives.scale import Scale
from tabdet.tabnet.pretext import reconstruction_loss

N = 700
GENERATOR = torch.Generator().manual_seed(0)
WEIGHT = torch.rand(N, generator=GENERATOR, dtype=torch.float64)


def normal(n_outputs):
    return torch.randn(n_outputs, N, generator=GENERATOR, dtype=torch.float64) * 3


def classes(n):
    return torch.randint(n, (1, N), generator=GENERATOR).double()


def half_deviance(raw, y, p):
    mean = raw.exp()
    if p == 1:
        return (torch.xlogy(y, y) - y * raw + mean - y).sum(0)
    if p == 2:
        return ((mean / y).log() + y / mean - 1).sum(0)
    terms = (
        y ** (2 - p) / (1 - p) / (2 - p) - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p)
    )
    return terms.sum(0)


COUNTS = normal(2).abs().floor()
# objective, raw, y, and the loss of each row in stock torch
LOSSES = {
    "squared": (SquaredError(), normal(2), normal(2), lambda raw, y: (raw - y).square().sum(0) / 2),
    "poisson": (Poisson(), normal(2) / 3, COUNTS, lambda raw, y: half_deviance(raw, y, 1)),
    "gamma": (Gamma(), normal(2) / 3, COUNTS + 0.5, lambda raw, y: half_deviance(raw, y, 2)),
    "tweedie": (Tweedie(1.3), normal(2) / 3, COUNTS, lambda raw, y: half_deviance(raw, y, 1.3)),
    "huber": (
        Huber(torch.tensor([1.5], dtype=torch.float64)),
        normal(1),
        normal(1),
        lambda raw, y: functional.huber_loss(raw, y, reduction="none", delta=1.5)[0],
    ),
    "pinball": (
        Pinball(0.8),
        normal(1),
        normal(1),
        lambda raw, y: torch.maximum(0.8 * (y - raw), 0.2 * (raw - y))[0],
    ),
    "reconstruction": (
        reconstruction_loss(2, [3]),
        normal(5),
        torch.cat([normal(2), classes(3)]).where(normal(3) > -2, torch.nan),
        lambda raw, y: (
            ((raw[:2] - y[:2].nan_to_num()).square() * ~y[:2].isnan()).sum(0) / 2
            + functional.cross_entropy(raw[2:].T, y[2].nan_to_num(-100).long(), reduction="none")
        ),
    ),
    "binary": (
        log_loss(2),
        normal(1),
        classes(2),
        lambda raw, y: functional.binary_cross_entropy_with_logits(raw, y, reduction="none")[0],
    ),
    "multiclass": (
        log_loss(4),
        normal(4),
        classes(4),
        lambda raw, y: functional.cross_entropy(raw.T, y[0].long(), reduction="none"),
    ),
}


def evaluate(objective, raw, y):
    derivatives = torch.empty(2, *raw.shape)
    objective.fill_derivatives(raw, y, WEIGHT, derivatives)
    return objective.losses(raw, y, WEIGHT), derivatives


@pytest.mark.parametrize("name", LOSSES)
def test_against_autograd(name):
    objective, raw, y, stock = LOSSES[name]
    losses, (gradient, hessian) = evaluate(objective, raw, y)
    raw = raw.clone().requires_grad_()
    expected = stock(raw, y) * WEIGHT
    torch.testing.assert_close(losses, expected.detach(), rtol=0, atol=1e-11)
    (slopes,) = torch.autograd.grad(expected.sum(), raw, create_graph=True)
    if name == "pinball":  # Its derivatives carry a common factor.
        gradient = gradient * (slopes.detach().abs().sum() / gradient.abs().sum())
    torch.testing.assert_close(gradient.double(), slopes.detach(), rtol=1e-6, atol=1e-7)
    assert (hessian >= 0).all()
    for k in range(len(raw) * (name not in ("reconstruction", "huber", "pinball"))):
        (curves,) = torch.autograd.grad(slopes[k].sum(), raw, retain_graph=True)
        torch.testing.assert_close(hessian[k].double(), curves[k], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("size", [1, 15])
def test_kernels_equal_the_specification(name, size, monkeypatch):
    objective, raw, y, _ = LOSSES[name]
    fast = evaluate(objective, raw * size, y)
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    assert all(map(torch.equal, fast, evaluate(objective, raw * size, y)))
    assert all(each.isfinite().all() for each in fast)


@pytest.mark.parametrize(
    "name", ["squared", "poisson", "gamma", "tweedie", "huber", "binary", "multiclass"]
)
def test_start_is_the_best_constant(name):
    objective, raw, y, _ = LOSSES[name]
    constant = objective.start(y, WEIGHT)[:, None].expand_as(raw).contiguous()
    assert evaluate(objective, constant, y)[1][0].double().sum(1).abs().max() < 1e-4


def test_probabilities():
    raw = normal(4)
    torch.testing.assert_close(probabilities(raw, 4), raw.softmax(0), rtol=0, atol=1e-11)
    torch.testing.assert_close(probabilities(raw[:1], 2)[1], raw[0].sigmoid())


@pytest.mark.parametrize(("size", "offset"), [(1, 0), (1e-300, 0), (1e300, 0), (1, 1e12)])
def test_scale_at_any_magnitude(size, offset):
    x = normal(1).T
    center, unit = Scale.of(x * size + offset)
    assert (center.item() - offset) / size == pytest.approx(x.mean().item(), abs=1e-3)
    assert unit.item() / size == pytest.approx(x.std(correction=0).item(), rel=1e-4)


def test_start_of_the_pinball_loss_is_the_weighted_quantile():
    y, offset = normal(1) * 1e5, normal(1)
    expected = np.quantile(y - offset, 0.8, weights=WEIGHT[None], method="inverted_cdf")
    assert Pinball(0.8).start(y, WEIGHT, offset).item() == pytest.approx(expected)
