"""`interaction_cst`: by the trees' paths, by additivity, and against scikit-learn."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor

import tabdet
from tabdet.derived.crosses import Cross, Relative
from tabdet.learning.interactions import Interactions
from tabdet.trees.drawn_columns import allowed_below, lists_of
from tabdet.trees.growth_rules import N_BINS
from tests import cases
from tests.readable import shop
from tests.trees.peers import PLAIN, binned_table

X, Y = binned_table()
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def boost(interaction_cst, **changes):
    return tabdet.BoostRegressor(**PLAIN | changes, interaction_cst=interaction_cst)


def columns_on_paths(model):
    above, found = {}, set()
    for node in model.trees_to_frame().itertuples():
        if node.feature is not None:
            own = above.get((node.tree, node.node), frozenset()) | set(node.columns)
            above[node.tree, node.left] = above[node.tree, node.right] = own
            found.add(own)
    return found


def interaction(model, rows, first, second):
    """The largest second difference of predictions, as rows swap their values in two columns."""
    corners = []
    for swapped in ([], [first], [second], [first, second]):
        changes = {name: rows[name].iloc[::-1].set_axis(rows.index) for name in swapped}
        corners.append(model.predict(rows.assign(**changes)))
    return abs(corners[0] - corners[1] - corners[2] + corners[3]).max()


@pytest.mark.parametrize(
    "sets", ["pairwise", "no_interactions", [{0, 1}], [[0, 1], (1, 2, 3), {3, 4}], [[2], [4]]]
)
def test_predictions_equal_those_of_scikit_learn(sets, kernels):
    peer = HistGradientBoostingRegressor(
        max_iter=5, learning_rate=0.5, max_leaf_nodes=12, l2_regularization=1.0, max_bins=N_BINS - 1
    )
    expected = peer.set_params(interaction_cst=sets).fit(X, Y).predict(X)
    np.testing.assert_allclose(boost(sets).fit(X, Y).predict(X), expected, atol=1e-4)
    assert abs(boost(None).fit(X, Y).predict(X) - expected).max() > 0.1


_COLUMNS = st.sets(st.integers(0, 5), min_size=1, max_size=3)


@settings(max_examples=100)
@given(
    sets=st.just("pairwise") | st.lists(_COLUMNS.map(sorted), max_size=70),
    generated=st.lists(_COLUMNS, max_size=4),
    choices=st.lists(st.integers(0, 99), max_size=5),
)
def test_a_feature_is_allowed_if_one_set_holds_it_and_its_path(sets, generated, choices):
    sources = [*({at} for at in range(6)), *generated]
    lists = lists_of(Interactions(sets, 6), list(map(tuple, sources))).numpy()
    sets = list(combinations(range(6), 2)) if sets == "pairwise" else sets
    sets, path = [*map(set, sets), set(range(6)).difference(*sets)], []
    for choice in choices:
        used = set().union(*(sources[at] for at in path))
        expected = [at for at, own in enumerate(sources) if any(own | used <= s for s in sets)]
        assert np.flatnonzero(allowed_below(path, lists, len(sources))).tolist() == expected
        path.append(expected[choice % len(expected)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "sets",
    [
        "pairwise",
        "no_interactions",
        [["price", "weight", "town"], ["town", "shop", "sent"], ["sent", "ordered"], ["remark"]],
    ],
)
def test_generated_features_count_as_all_their_columns(sets):
    rows, y = shop.table()
    rows = rows.assign(remark=[f"a {'fine' if each > 15 else 'poor'} day out" for each in y])
    y = (
        y
        + 9 * ((rows["town"] == "Ayr") ^ rows["member"])
        + 9 * ((rows["town"] == "Ely") ^ (y > 15))
    )
    changes = {
        "n_estimators": 25,
        "learning_rate": 0.5,
        "n_pairs": 8,
        "n_crosses": 3,
        "max_subset_levels": 2,
    }
    model = cases.quick("Boost", interaction_cst=sets, text_features=["remark"], **changes)
    paths, frame = columns_on_paths(model.fit(rows, y)), model.trees_to_frame()
    if isinstance(sets, str):
        allowed = [*map(set, combinations(rows, 1 + (sets == "pairwise")))]
    else:
        allowed = [*map(set, sets), set(rows).difference(*sets)]
    generated = [{rows.columns[at] for at in own} for own in model.module_._sources()]
    assert all(any(own <= each for each in allowed) for own in (*paths, *generated))
    assert {"calendar", "statistic", "text"} <= set(frame["kind"])
    assert sets == "no_interactions" or {"difference", "ratio"} <= set(frame["kind"])
    for both in combinations(["price", "weight", "town", "ordered", "sent", "member"], 2):
        if not any(set(both) <= each for each in allowed):
            assert interaction(model, rows[:100], *both) < 1e-9


@pytest.mark.slow
def test_crosses_are_sought_only_within_sets():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(20, size=(3000, 4)), columns=list("abcd"))
    effects = random.normal(size=(2, 20, 20))
    y = 1.3 * effects[0][rows["a"], rows["b"]] + effects[1][rows["c"], rows["d"]]

    def crossed(sets):
        model = cases.quick("Boost", n_estimators=9, n_crosses=1, interaction_cst=sets).fit(rows, y)
        steps = model.module_.derived.steps
        return [step.columns.tolist() for step in steps if isinstance(step, Cross | Relative)]

    assert crossed(None) == [[0, 1]] and crossed([["a"], ["b"]]) == [[2, 3]]


def test_draws_leave_a_constrained_node_its_few_columns():
    wide = np.c_[X[:, :2], np.zeros((len(X), 18))]
    model = boost([[0, 1]], max_features=0.1, n_estimators=40).fit(wide, Y)
    n_leaves = model.trees_to_frame().groupby("tree")["value"].count()
    assert set(n_leaves) == {1, 12}  # A root may draw only constant columns.


@pytest.mark.slow
def test_pairwise_on_a_wide_sparse_table(kept_sparse):
    wide = sparse.hstack([sparse.csr_array((len(X), 20_000)), X], "csr")
    expected = boost("pairwise").fit(X, Y).predict(X)
    np.testing.assert_allclose(boost("pairwise").fit(wide, Y).predict(wide), expected, atol=1e-9)


def test_all_spellings_give_one_model_and_files_keep_them(tmp_path):
    spellings = (
        [{"b", 0}, frozenset({2, "b"})],
        np.array([[1, 2], [0, 1]]),
        (FRAME.columns[:2], range(1, 3), [], ["a", 0]),
    )
    models = [boost(sets).fit(FRAME, Y) for sets in spellings]
    assert len({model.fingerprint_ for model in models}) == 1
    models[0].save(tmp_path / "model.tabdet")
    loaded = tabdet.load(tmp_path / "model.tabdet")
    assert loaded.interaction_cst == loaded.settings_["interaction_cst"] == spellings[0]
    assert clone(loaded).fit(FRAME, Y).fingerprint_ == models[0].fingerprint_
    whole, free = (boost(sets, max_features=0.5).fit(X, Y) for sets in ([range(6)], None))
    assert whole.fingerprint_ == free.fingerprint_


def test_positions_count_the_offset_column():
    offset = X[:, 0] / 9
    model = boost([[0, 2], [3, 4]], offset_column=1).fit(np.insert(X, 1, offset, 1), Y)
    expected = boost([[0, 1], [2, 3]]).fit(X, Y, offset=offset).predict(X, offset=offset)
    assert np.array_equal(model.predict(np.insert(X, 1, offset, 1)), expected)
    assert model.settings_["interaction_cst"] == [[0, 2], [3, 4]]


def test_a_warm_start_takes_only_constraints_that_its_trees_obey():
    sets = [["a", "b"], ["c", "d"]]
    model = boost(sets, n_estimators=2, warm_start=True).fit(FRAME, Y)
    model.set_params(n_estimators=5).fit(FRAME, Y)
    assert np.array_equal(model.predict(FRAME), boost(sets).fit(FRAME, Y).predict(FRAME))
    with pytest.raises(ValueError, match=r"earlier trees let the columns \['a', 'b'\] interact"):
        model.set_params(n_estimators=9, interaction_cst=[["a"], ["b"]]).fit(FRAME, Y)
    model.set_params(interaction_cst=[[5, 4], [3, 2]]).fit(FRAME.iloc[:, ::-1], Y)
    assert all(interaction(model, FRAME, *both) < 1e-9 for both in product("ab", "cdef"))


@pytest.mark.slow
def test_a_blend_keeps_to_the_sets_with_boosting_alone():
    trees = cases.quick("Boost", n_estimators=20, n_members="auto", interaction_cst=[{"a", "b"}])
    with pytest.warns(UserWarning, match="honour interaction_cst. The blend leaves out TabNet"):
        model = tabdet.BlendRegressor(
            estimators=[trees, "TabNet"], interaction_cst=[{"b", "a"}], n_members=2, verbose=0
        ).fit(FRAME, Y)
    assert interaction(model, FRAME, "a", "c") < 1e-9 < interaction(model, FRAME, "a", "b")
    with pytest.raises(ValueError, match="Set it on the blend"):
        tabdet.BlendRegressor(estimators=[trees, "Boost"]).fit(FRAME, Y)


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        *((sets, "must be a list of lists") for sets in ("all", ["a", "b"], [0, 1], 2, {"a": "b"})),
        *((sets, "must be a list of lists") for sets in ([[0.0]], [[True]], iter([[0]]), [[[0]]])),
        *(([["a", bad]], f"holds {bad!r}, which is neither") for bad in ("g", -1, 6)),
        ([["a", "f"]], "names 'f', which is the offset_column"),
    ],
)
def test_bad_sets_are_refused(sets, message):
    with pytest.raises(ValueError, match=f"interaction_cst {message}"):
        boost(sets, offset_column="f" if "offset" in message else None).fit(FRAME, Y)
