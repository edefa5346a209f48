import numpy as np
import pytest
import torch

from tabdet.exact import rng
from tabdet.nn import TabNet
from tabdet.parallel import threads
from tabdet.tabnet import formulas, native, reference
from tabdet.tabnet.program import COLUMN_CONSTANTS

DESIGNS = {
    "default": ([0, 5, 0, 0, 3], {}),
    "sparsemax": ([0] * 11, {"mask_type": "sparsemax", "n_d": 7, "n_a": 3, "n_steps": 3}),
    "own layers": ([0, 0, 4], {"numeric_embedding": None, "n_shared": 0, "n_independent": 2}),
    "shared layers": ([4, 2], {"n_shared": 3, "n_independent": 0, "n_d": 1, "n_a": 1}),
    "groups": ([0, 4, 0, 0, 3, 0, 0], {"grouped_features": [[5, 0], [2, 3, 4]]}),
    "one column": ([0], {"n_steps": 1, "gamma": 1}),
}
every_design = pytest.mark.parametrize("design", DESIGNS)


def build(design, n_rows=151):
    levels, architecture = DESIGNS[design]
    random = np.random.default_rng(0)
    X = np.stack(
        [random.integers(n, size=n_rows) if n else random.standard_t(3, n_rows) for n in levels], 1
    )
    X = torch.tensor(np.where(random.random(X.shape) < 0.1, np.nan, X))
    network = TabNet(levels, 2, n_members=2, **architecture)
    network.adapt(X)
    for weights in network.weights:  # away from the start, where masks are uniform
        weights.detach().add_(torch.tensor(random.normal(size=len(weights))) * 0.2)
    return network, X, torch.tensor(random.normal(size=(3, 2, n_rows)))


def train_pass(network, X, gradient, keys=None):
    program, keys = network._program, torch.arange(len(X)) if keys is None else keys
    blocks = [(program.outputs, 2), (program.entropy, 1)]
    results = network._run(X[None], blocks, noise=rng.mix(keys)[None], dropout=0.2)
    return results.detach(), torch.stack(torch.autograd.grad(results, network.weights, gradient))


@every_design
def test_values_and_gradients_agree_with_stock_torch(design):
    network, X, gradient = build(design)
    results, gradients = train_pass(network, X, gradient)
    network.arithmetic = "native"
    stock_results, stock_gradients = train_pass(network, X, gradient)
    torch.testing.assert_close(results, stock_results, rtol=1e-4, atol=1e-4)
    for layer in network._program.layers.values():
        ours, stock = (
            gradients[:, layer.start : layer.stop],
            stock_gradients[:, layer.start : layer.stop],
        )
        assert (ours - stock).abs().max() <= 1e-4 * stock.abs().max() + 1e-6


@every_design
@pytest.mark.parametrize("n_threads", [1, 3])
def test_kernels_equal_the_specification(design, n_threads, monkeypatch):
    inputs = build(design)
    with threads.limited_to(n_threads):
        fast = train_pass(*inputs)
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    assert all(map(torch.equal, fast, train_pass(*inputs)))


@pytest.mark.parametrize("mask_type", ["entmax", "sparsemax"])
@pytest.mark.parametrize("embedding", [None, 5])
def test_kernels_skip_only_what_a_mask_shuts(mask_type, embedding, monkeypatch):
    design = {"mask_type": mask_type, "numeric_embedding": embedding, "n_d": 5, "n_a": 4}
    monkeypatch.setitem(DESIGNS, "wide", ([0] * 70 + [3] * 10, design))
    network, X, gradient = build("wide")
    for step, is_open in enumerate([torch.arange(80) % 3 > 0, torch.arange(80) % 9 == 0]):
        layer = network._program.layers[f"step{step}.attention"]
        for weights in network.weights:
            weights.detach()[layer.bias : layer.stop] = torch.where(is_open, 50.0, -50.0)
    used = (network.masks(X) > 0).any(0).sum(1)
    assert 9 < used[0] <= 53 and 1 < used[1] <= 9
    fast = train_pass(network, X, gradient)
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    assert all(map(torch.equal, fast, train_pass(network, X, gradient)))


def test_a_second_backward_pass_gives_the_same_gradient():
    network, X, _ = build("default")
    loss = network(X).square().sum()
    first = torch.autograd.grad(loss, network.weights, retain_graph=True)
    assert all(map(torch.equal, first, torch.autograd.grad(loss, network.weights)))


def test_weights_must_not_change_before_the_backward_pass():
    network, X, _ = build("default")
    total = network(X).sum()
    network.weights[0].detach().add_(1.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@torch.no_grad()
def test_chunks_of_rows_change_nothing(monkeypatch):
    network, X, _ = build("groups")
    whole = network(X), network.masks(X), network.attention(X)
    monkeypatch.setattr("tabdet.learning.chunks.rows_per_chunk", lambda *_: 13)
    assert all(map(torch.equal, whole, (network(X), network.masks(X), network.attention(X))))


def test_gradient_ignores_the_order_of_a_batch():
    network, X, gradient = build("default")
    order = torch.tensor(np.random.default_rng(0).permutation(len(X)))
    shuffled = train_pass(network, X[order], gradient[..., order], order)
    assert torch.equal(shuffled[1], train_pass(network, X, gradient)[1])


def test_gradient_agrees_with_finite_differences():
    network, X, _ = build("default")
    weights = network.weights[0]
    (gradient,) = torch.autograd.grad(network(X).square().sum(), weights)
    step, losses = gradient / gradient.norm() * 1e-3, []
    for change in (step, -2 * step):
        weights.detach().add_(change)
        losses.append(network(X).square().sum().item())
    assert (losses[0] - losses[1]) / 2e-3 == pytest.approx(gradient.norm().item(), rel=0.01)


@pytest.mark.parametrize(("mask", "power"), [(native.sparsemax, 1), (native.entmax, 2)])
def test_the_stock_masks_solve_their_definition(mask, power):
    scores = torch.tensor(np.random.default_rng(0).normal(size=(20, 9)) * 2, requires_grad=True)
    low, high = torch.full((20, 1), -20.0).double(), torch.full((20, 1), 20.0).double()
    for _ in range(60):
        middle = (low + high) / 2
        shares = (scores.detach() / power - middle).relu() ** power
        too_much = shares.sum(1, keepdim=True) > 1
        low, high = middle.where(too_much, low), high.where(too_much, middle)
    torch.testing.assert_close(mask(scores).detach(), shares)
    assert torch.autograd.gradcheck(mask, scores)


@pytest.mark.parametrize("mask_type", ["entmax", "sparsemax"])
def test_masks_over_many_columns_add_up_to_one(mask_type):
    network = TabNet([0] * 700, 1, n_d=2, n_a=2, numeric_embedding=None, mask_type=mask_type)
    random = np.random.default_rng(0)
    network.weights[0].detach().add_(torch.tensor(random.normal(size=network._program.n_weights)))
    masks = network._evaluate(
        torch.tensor(random.normal(size=(30, 700))), network._program.masks[1], 700
    )
    assert (masks.sum(0) - 1).abs().max() < 1e-6 and masks.min() == 0


def test_numbers_are_coded_as_centred_pieces():
    x = np.random.default_rng(0).lognormal(size=2000)
    network = TabNet([0], 1)
    network.adapt(torch.tensor(x)[:, None])
    constants = network.constants[0, :COLUMN_CONSTANTS]
    code = reference.encode_numbers(
        torch.tensor(np.append(np.sort(x), np.nan))[None], constants, 26
    )[0]
    z = (np.sort(x) - np.median(x)) / (np.subtract(*np.percentile(x, [75, 25])) / 1.349)
    z = z / np.sqrt(1 + (z / 3) ** 2)
    np.testing.assert_allclose(code[0, :-1], (z - z.mean()) / z.std(), atol=0.01)
    assert code[:, -1].tolist() == [0, 1] + [0] * 24
    pieces = code[2:, :-1]
    assert pieces.mean(1).abs().max() < 1e-9 and (pieces.diff() >= 0).all()
    assert (pieces[:, -1] - pieces[:, 0] - 1).abs().max() < 1e-9


def test_dropout_has_its_rate_and_no_pattern():
    noise, slots = rng.mix(torch.arange(20_000)), torch.arange(100, 164)[:, None]
    factors = formulas.kept(noise, slots, formulas.Dropout.at(0.2))
    assert factors.unique().tolist() == [0, 1.25] and (factors.mean(1) - 1).abs().max() < 0.02
    assert (torch.corrcoef(factors) - torch.eye(64)).abs().max() < 0.04


def test_network_is_a_plain_module():
    X = torch.tensor(np.random.default_rng(0).normal(size=(200, 3)), dtype=torch.float32)
    network = TabNet([0, 0, 0], 1, n_d=8, n_a=8)
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(100):
        optimizer.zero_grad()
        loss = (network(X)[:, 0] - X[:, 0] * X[:, 1]).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < 0.05
    twin = TabNet(**network.structure)
    twin.load_state_dict(network.state_dict())
    assert torch.equal(twin(X), network(X)) and twin(X[:0]).shape == (0, 1)
    with pytest.raises(ValueError, match="native"):
        network(X.requires_grad_())
    network.arithmetic = "native"
    assert torch.autograd.grad(network(X).sum(), X)[0].abs().sum() > 0
