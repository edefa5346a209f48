import copy
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.func import functional_call

import tabdet
from tabdet.nn import Forest, SoftForest
from tabdet.soft import reference
from tabdet.soft.gates import Gates
from tests import cases

NAMES = "thresholds", "widths", "values"


def boosted(name):
    model = cases.fit(name)
    return model.module_, model._encode(cases.rows_for(model)).double()


def mixed_rows(n_rows=60, seed=0):
    """Three numbers and a category, with gaps."""
    X = torch.tensor(cases.pseudo_random(n_rows, 4, seed))
    X[:, 3] = ((X[:, 3] + 1) * 2.5).floor()
    X[::7, 0] = X[3::11, 3] = torch.nan
    return X


def random_trees(X, n_outputs=2, **changes):
    shape = {"n_trees": 3, "depth": 3, "n_levels": [0, 0, 0, 5]} | changes
    return SoftForest.from_inputs(X, n_outputs, **shape)


def scores_and_gradients(layer, X):
    X = X.clone().requires_grad_()
    scores = layer(X)
    upstream = torch.tensor(cases.pseudo_random(*scores.shape, 5)).to(X.device)
    return scores.detach(), *torch.autograd.grad(scores, [X, *layer.parameters()], upstream)


@pytest.mark.parametrize("name", [name for name in cases.MODELS if name.startswith("boost")])
@pytest.mark.slow
def test_at_width_zero_the_scores_are_the_forests(name, kernels):
    forest, X = boosted(name)
    # Derived columns follow those of X, and cannot be set.
    numbers = [at for at in forest.binner.features.numbers.tolist() if at < X.shape[1]]
    on_edges = X[:50].clone()
    on_edges[:, numbers] = forest.binner.edges[: len(numbers), :50].T.clamp(max=1e300)
    X = torch.cat([X, on_edges, X * 1e6, torch.full_like(X[:1], torch.nan), X[:20] + 100])
    assert torch.equal(SoftForest.from_forest(forest, gate_width=0)(X), forest(X))
    assert not torch.equal(SoftForest.from_forest(forest)(X), forest(X))


def test_scores_equal_a_recursive_definition(kernels):
    X = mixed_rows()
    layer = random_trees(X, 1)
    layer.thresholds.data += torch.tensor(cases.pseudo_random(21, 1))[:, 0] * 0.1
    source, (layout,) = layer._source, layer._layouts
    slots, bins = layout.trees.slot, source.binner(X)

    def worth(node, row):
        left, slot, feature = int(source.left[node]), slots[node], source.feature[node]
        if left == node:
            return layer.values[slot].item()
        if source.category_set[node]:
            members = np.unpackbits(
                source.category_sets[source.category_set[node]], bitorder="little"
            )
            right = int(members[bins[feature, row]])
        elif X[row, feature].isnan():
            right = int(source.missing_right[node])
        else:
            distance = (X[row, feature] - layout.origin[slot]) / layout.scale[slot]
            t = ((distance - layer.thresholds[slot]) / layer.widths[slot] + 0.5).clamp(0, 1).item()
            right = 3 * t**2 - 2 * t**3
        return (1 - right) * worth(left, row) + right * worth(left + 1, row)

    expected = [sum(worth(root, row) for root in source.root.tolist()) for row in range(len(X))]
    assert_allclose(layer(X).detach()[:, 0], expected, atol=1e-10)


@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
def test_a_width_is_a_share_of_the_rows(size):
    X = torch.tensor(cases.pseudo_random(4000, 1)).mul(3).exp() * size
    layer = SoftForest.from_inputs(X, n_trees=20, depth=1, gate_width=0.1)
    openings = layer._openings(X)[::3]
    shares = ((openings > 0) & (openings < 1)).double().mean(1)
    assert shares.min() > 0.04 and shares.max() < 0.13


@pytest.mark.parametrize("start", ["random", "boosted"])
@pytest.mark.slow
def test_gradients_equal_finite_differences(start, kernels):
    if start == "random":
        layer, X = random_trees(mixed_rows(), n_trees=2), mixed_rows()[:15]
        X[:, 3] += 0.5  # so that a small step stays within the category
    else:
        numbers = torch.tensor(cases.pseudo_random(400, 3)) + 2
        a, b, c = numbers.T
        settings = cases.TREES | {"n_pairs": 12, "n_estimators": 3, "n_members": 2}
        model = tabdet.BoostRegressor(**settings).fit(numbers, a / b + b * c - (a > c) * 1.0)
        used = model.module_.binner.features.pairs[:, 0]
        assert len(used.unique()) == 3
        layer, X = SoftForest.from_forest(model.module_, 0.6), numbers[:8]
    layer.widths.data[::2] *= -1

    def scores(X, *weights):
        return functional_call(layer, dict(zip(NAMES, weights, strict=True)), X)

    inputs = [each.detach().clone().requires_grad_() for each in (X, *layer.parameters())]
    assert torch.autograd.gradcheck(scores, inputs, eps=1e-6, atol=2e-5, rtol=1e-4)
    assert all(gradient.any() for gradient in scores_and_gradients(layer, X))


@settings(max_examples=25)
@given(st.integers(0, 70), st.integers(1, 6), st.sampled_from([0, 1e-3, 0.3, 5]), st.integers(0, 9))
@pytest.mark.slow
def test_kernels_equal_the_specification_in_any_order(n_rows, depth, width, seed):
    layer = random_trees(mixed_rows(), depth=depth, gate_width=width, random_state=seed)
    layer.widths.data[::3] = 0
    X = mixed_rows(n_rows, seed)
    found = scores_and_gradients(layer, X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TABDET_KERNELS", "torch")
        expected = scores_and_gradients(layer, X)
    for a, b in zip(found, expected, strict=True):
        assert a.isfinite().all() and a.numpy().tobytes() == b.numpy().tobytes()
    assert torch.equal(layer(X.flip(0)).flip(0), found[0])
    if n_rows:
        assert all(map(torch.equal, scores_and_gradients(layer, X[:1])[:2], (f[:1] for f in found)))


def test_a_row_visits_few_leaves_of_a_deep_tree():
    X = torch.tensor(cases.pseudo_random(200, 30))
    layer = SoftForest.from_inputs(X, n_trees=1, depth=12, gate_width=0.05)
    (layout,), (weights,) = layer._layouts, layer._flat_weights()
    levels = reference._descend(layout.trees, Gates.of(layout, weights.detach()), X)
    assert 1 < sum(len(level.leaves.node) for level in levels) / len(X) < 4


def test_it_trains_inside_a_stock_model():
    X = torch.tensor(cases.pseudo_random(500, 4)).float()
    y = (X[:, :1] + X[:, 1:2]).abs().double()
    first = torch.nn.Linear(4, 4)
    first.weight.data, first.bias.data = torch.eye(4), torch.zeros(4)
    model = torch.nn.Sequential(first, SoftForest.from_inputs(first(X), n_trees=8, depth=2))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(200):
        optimizer.zero_grad()
        (loss := torch.nn.functional.mse_loss(model(X), y)).backward()
        optimizer.step()
    assert loss < 0.03 * y.var() and (first.weight - torch.eye(4)).abs().max() > 0.2


def test_second_order_gradients_are_refused():
    X = mixed_rows()
    with pytest.raises(RuntimeError, match="first-order"):
        torch.autograd.functional.hessian(lambda row: random_trees(X)(row).sum(), X[1:2])
    network = tabdet.nn.TabNet([0, 0, 0, 5], 1)
    with pytest.raises(RuntimeError, match="first-order"):
        torch.autograd.grad(network(X).sum(), network.weights, create_graph=True)


def test_state_dicts_and_copies_give_the_same_scores():
    forest, X = boosted("boost-tweedie")
    layer, other = SoftForest.from_forest(forest), random_trees(mixed_rows())
    layer.values.data *= 2
    assert not torch.equal(layer._source.value, layer._with_learnt_leaves().value)
    assert torch.equal(layer._source.value, forest.value)
    torch.save(layer.state_dict(), stream := io.BytesIO())
    copies = [SoftForest(**layer.structure), other]
    for each in copies:
        each.load_state_dict(torch.load(io.BytesIO(stream.getvalue())))
    for each in [*copies, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]:
        assert torch.equal(each(X), layer(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SoftForest.from_forest(Forest()), "fitted Forest"),
        (lambda: SoftForest()(mixed_rows()), "empty"),
        (lambda: random_trees(mixed_rows(), gate_width=-1), "gate_width"),
        (lambda: random_trees(mixed_rows(), depth=0), "depth"),
        (lambda: random_trees(mixed_rows(), n_trees=10**9, depth=16), "GB"),
        (lambda: random_trees(mixed_rows(), n_levels=[0]), "n_levels has 1"),
        (lambda: random_trees(mixed_rows().numpy()), "tensor"),
        (lambda: SoftForest.from_inputs(torch.ones(9, 2)), "three numbers"),
        (lambda: random_trees(mixed_rows())(torch.ones(2, 3)), r"\(rows, 4\)"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()
