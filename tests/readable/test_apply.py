"""`apply` gives the leaves that the rules of `trees_to_frame()` lead to."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import tabdet
from tests import cases
from tests.readable import shop
from tests.readable.test_node_frame import share_to_the_right, value_of
from tests.trees.peers import PLAIN, binned_table

pytestmark = pytest.mark.filterwarnings("ignore:.*(unseen|not seen|never saw)")


def walk(frame, X):
    trees = [list(nodes.itertuples()) for _, nodes in frame.groupby("tree")]

    def descend(nodes, row):
        node = nodes[0]
        while node.feature is not None:
            goes_right = share_to_the_right(node, value_of(node, row)) > 0.5
            node = nodes[node.right if goes_right else node.left]
        return node.node

    return [[descend(nodes, row) for nodes in trees] for row in X.to_dict("records")]


@pytest.mark.parametrize("kind", ["boost", "soft"])
def test_leaves_are_those_of_the_frame(kind, monkeypatch):
    model, X = shop.model(kind), shop.table(130, seed=1)[0]
    leaves = model.apply(X)
    assert leaves.dtype == np.int32 and leaves.tolist() == walk(model.trees_to_frame(), X)
    assert np.array_equal(model.apply(X[:1]), leaves[:1])
    monkeypatch.setattr("tabdet.table.matrix._CELLS_PER_CHUNK", 2000)
    monkeypatch.setattr("tabdet.trees.used_bins.pays", lambda *_: True)
    assert np.array_equal(model.apply(X), leaves)


@pytest.mark.parametrize("name", ["format2-boost-text", "format1-boost-multiclass"])
def test_values_of_the_leaves_add_up_to_the_raw_scores(name):
    model = shop.saved(name)
    X, frame = cases.rows_for(model), model.trees_to_frame()
    nodes, leaves = frame.set_index(["tree", "node"]), model.apply(X)
    scores = np.tile(frame.groupby("output")["base"].first(), (len(X), 1))
    for tree, own in enumerate(leaves.T):
        scores[:, nodes["output"][tree, 0]] += nodes["value"][tree].to_numpy()[own]
    np.testing.assert_allclose(scores, model.module_(model._encode(X)), atol=1e-9)


def test_it_takes_what_predict_takes_and_needs_no_offset(tmp_path, kept_sparse, no_warnings):
    X, y = binned_table()
    large = PLAIN | {"max_leaf_nodes": 400, "min_samples_leaf": 1, "n_estimators": 2}
    model = tabdet.BoostRegressor(**large)
    with pytest.raises(NotFittedError):
        model.apply(X)
    leaves = model.fit(X, y, offset=y / 2).apply(X)
    counts = model.trees_to_frame().dropna(subset="value")["count"]
    assert [n for own in leaves.T for n in np.unique(own, return_counts=True)[1]] == list(counts)
    np.savetxt(tmp_path / "rows.csv", X, delimiter=",", header="a,b,c,d,e,f", comments="")
    for rows in (sparse.csr_array(X), X.tolist(), X.astype(np.float32), tmp_path / "rows.csv"):
        assert np.array_equal(model.apply(rows), leaves)
    with pytest.raises(ValueError, match="5 features"):
        model.apply(X[:, 1:])
