import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn import metrics, model_selection
from torch.nn import functional

import tabdet
from tabdet import plots
from tabdet.readable.features import output_names
from tabdet.verify.models import UNTRIED
from tests import cases
from tests.training.test_resumption import Counter, Crash, crash

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4))
Y = (X[:, :3] + RANDOM.normal(size=(600, 3)) * 0.4 > [0, 0.5, 1]).astype(int)
MIXED = pd.DataFrame({"size": np.array(["S", "M", "L"])[Y[:, 0] + Y[:, 1]], "big": Y[:, 2] > 0})
# Nothing is drawn at random, so a column's trees can be compared with those that it gets alone.
PLAIN = UNTRIED | {"subsample": 1.0, "max_features": 1.0, "validation_fraction": None}
_CANDIDATE = {"model": "Boost", "n_estimators": 15, "learning_rate": 0.3} | UNTRIED


def make(family="Boost", **settings):
    if family == "Blend":
        candidates = [_CANDIDATE, {"model": "TabNet", "max_epochs": 2}]
        return tabdet.BlendClassifier(estimators=candidates, n_members=2, verbose=0, **settings)
    quick = {
        "Boost": {"n_estimators": 15, "learning_rate": 0.3},
        "TabNet": {"max_epochs": 12, "n_d": 12, "n_a": 4, "batch_size": 64},
        "SoftForest": {"n_estimators": 15, "boosting_rate": 0.3, "max_epochs": 2},
    }
    return cases.quick(family, "Classifier", **quick[family] | settings)


@pytest.mark.slow
@pytest.mark.parametrize("family", [*cases.FAMILIES, "Blend"])
def test_every_family_learns_labels_with_gaps(family, tmp_path):
    given = np.where(RANDOM.random(Y.shape) < [0, 0.3, 0.3], np.nan, Y)
    model = make(family).fit(X[:450], given[:450])
    chances, raw = model.predict_proba(X[450:]), model.decision_function(X[450:])
    assert metrics.roc_auc_score(Y[450:], chances, average=None).min() > 0.85
    assert chances == pytest.approx(special.expit(raw))
    assert np.array_equal(model.predict(X[450:]), raw > 0)
    if family != "TabNet":
        assert model.explain(X[450:455]).sum(1) + model.expected_value_ == pytest.approx(raw[:5])
    model.save(tmp_path / "model")
    assert np.array_equal(tabdet.load(tmp_path / "model").predict_proba(X[450:]), chances)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("y", [Y, MIXED.to_numpy()], ids=["flags", "classes"])
def test_a_column_gets_the_trees_that_it_would_alone(y, class_weight):
    settings = PLAIN | {"n_members": 1, "n_estimators": 5, "l2_regularization": 5.0}
    found = make(**settings, class_weight=class_weight).fit(X, y).decision_function(X)
    for column, own in zip(y.T, found if isinstance(found, list) else found.T, strict=True):
        alone = make(**settings, class_weight=class_weight).fit(X, column)
        assert own == pytest.approx(alone.decision_function(X), abs=1e-4)


def test_each_label_stops_at_its_own_best_round(tmp_path):
    y = np.column_stack([Y[:, 0], X[:, 3] > np.random.default_rng(1).normal(size=600) * 2])
    settings = PLAIN | {"n_members": 1, "n_estimators": 25, "learning_rate": 0.1, "patience": 3}

    def fit(y, **more):
        return make(**settings | more).fit(X[:400], y[:400], eval_set=(X[400:], y[400:]))

    model, alone = fit(y), [fit(column) for column in y.T]
    assert alone[1].n_iter_ + 6 < alone[0].n_iter_ == model.n_iter_
    unscaled = [cases.uncalibrated(copy.deepcopy(each)) for each in (model, *alone)]
    found, *expected = (each.decision_function(X) for each in unscaled)
    assert found == pytest.approx(np.column_stack(expected), abs=1e-4)
    loss = metrics.log_loss(y[400:].ravel(), model.predict_proba(X[400:]).ravel())
    assert model.validation_scores_["loss"] == pytest.approx(loss)
    checkpoints = {"checkpoint_dir": tmp_path, "checkpoint_interval": 0}
    with pytest.raises(Crash):
        fit(y, **checkpoints, callbacks=Counter(int(model.n_iter_[0]) - 2, crash))
    resumed = fit(y, **checkpoints)
    assert (resumed.fingerprint_, resumed.history_) == (model.fingerprint_, model.history_)


def test_a_warm_start_continues_each_label():
    settings = PLAIN | {"n_members": 1}
    model = make(**settings, n_estimators=2, warm_start=True).fit(X, Y)
    model.set_params(n_estimators=4).fit(X, Y)
    expected = make(**settings, n_estimators=4).fit(X, Y)
    assert model.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-4)


def test_containers_of_flags_give_one_model_and_keep_their_dtype():
    expected = make().fit(X, Y).fingerprint_
    forms = {"int8": sparse.csr_array(Y.astype("int8")), "bool": pd.DataFrame(Y > 0)}
    for dtype, y in (forms | {"int64": Y.tolist(), "float64": Y * 1.0}).items():
        model = make().fit(X, y)
        assert (model.fingerprint_, model.predict(X).dtype) == (expected, dtype)
        assert model.score(X, y) == pytest.approx(metrics.accuracy_score(Y, model.predict(X)))


@pytest.mark.parametrize(("class_weight", "offset"), [(None, 0), ("balanced", 0), (None, 0.5)])
def test_constant_and_rare_labels(class_weight, offset):
    y = np.column_stack([Y[:, 0], np.zeros(600), np.ones(600), np.arange(600) == 7])
    y[-1, 1:3] = 1, 0  # Only the eval_set has these.
    offset = np.full((300, 4), offset) if offset else None
    model = make(class_weight=class_weight)
    model.fit(X[:300], y[:300], offset=offset, eval_set=(X[300:], y[300:], None, offset))
    chances = model.predict_proba(X[300:], offset=offset)
    assert (abs(chances - y[300:])[:-1, 1:3] < 0.02).all() and model.validation_scores_[
        "loss"
    ] < 0.2
    assert metrics.roc_auc_score(y[300:, 0], chances[:, 0]) > 0.9


def test_scorers_of_scikit_learn():
    folds, names = (
        model_selection.KFold(2),
        ["f1_micro", "f1_macro", "roc_auc", "average_precision"],
    )
    theirs = model_selection.cross_validate(make(), X, Y, cv=folds, scoring=names)
    ours = tabdet.cross_validate(make(), X, Y, cv=folds, scoring=names)
    for name in names:
        assert ours.scores[name] == pytest.approx(theirs[f"test_{name}"])
    chances = model_selection.cross_val_predict(make(), X, Y, cv=folds, method="predict_proba")
    assert (
        np.array_equal(ours.oof_probabilities, chances) and ours.predict_proba(X).shape == Y.shape
    )


@pytest.mark.parametrize("y", [Y, MIXED], ids=["flags", "classes"])
def test_stages_names_and_plots(y):
    model = make().fit(X, y)
    *_, labels = model.staged_predict(X)
    *_, chances = model.staged_predict_proba(X)
    assert np.array_equal(labels, model.predict(X))
    assert np.array_equal(np.hstack(chances), np.hstack(model.predict_proba(X)))
    names = ["target 0: L", "target 0: M", "target 0: S", "target 1: True"]
    names = names if y is MIXED else ["target 0", "target 1", "target 2"]
    assert output_names(model._target) == names
    assert set(model.trees_to_frame()["output"]) == set(range(len(names)))
    assert len(plots.calibration(model, X, y).containers) == y.shape[1]


def test_a_function_as_the_loss_of_each_column():
    def own(raw, y):
        return functional.binary_cross_entropy_with_logits(raw, y.double(), reduction="none")

    y = np.where(RANDOM.random(Y.shape) < [0, 0.3, 0.3], np.nan, Y)
    found, expected = (make(**PLAIN, n_estimators=4, loss=each).fit(X, y) for each in (own, "auto"))
    assert found.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-3)


def test_constraints_are_refused_beside_three_classes():
    with pytest.raises(ValueError, match="three or more classes"):
        make(monotonic_cst=[1, 0, 0, 0]).fit(X, MIXED)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_decision_function_of_one_column(n_classes):
    y = Y[:, : n_classes - 1].sum(1)
    offset = RANDOM.normal(size=600 if n_classes == 2 else (600, 3))
    model = make().fit(X, y, offset=offset).calibrate(X[:200], y[:200], offset=offset[:200])
    raw = model.decision_function(X, offset=offset)
    logits = np.column_stack([0 * raw, raw]) if n_classes == 2 else raw
    assert special.softmax(logits, 1) == pytest.approx(model.predict_proba(X, offset=offset))
    assert model.explain(X).sum(1) + model.expected_value_ + offset == pytest.approx(raw)


def test_folds_that_need_a_view_have_a_decision_function():
    y, offset = Y[:, 0] + Y[:, 1], RANDOM.normal(size=(600, 3))
    of_logits = metrics.get_scorer("average_precision")  # By name, it gets probabilities.
    scoring = {"decision_function": of_logits, "predict_proba": "average_precision"}
    result = tabdet.cross_validate(make(), X, y, cv=2, offset=offset, scoring=scoring)
    test = result.splits[0][1]
    for method, scores in result.scores.items():
        found = getattr(result.models[0], method)(X[test], offset=offset[test])
        assert scores[0] == metrics.average_precision_score(y[test], found)
    # The fold has seen classes 0 and 2 alone.
    splits = [(np.flatnonzero(y[:400] != 1), np.arange(400, 600))]
    result = tabdet.cross_validate(make(), X, y, cv=splits, scoring="top_k_accuracy")
    assert result.scores["top_k_accuracy"][0] == pytest.approx(np.mean(y[400:] != 1))
