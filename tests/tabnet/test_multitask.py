import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from torch.nn import functional

import tabdet

SMALL = {"n_d": 12, "n_a": 4, "n_members": 1, "batch_size": 64, "max_epochs": 15, "verbose": 0}
X = np.random.default_rng(0).normal(size=(1000, 3))
Y = pd.DataFrame(
    {
        "large": X[:, 0] > 1,
        "size": np.array(["S", "M", "L"])[np.digitize(X[:, 1], [-0.5, 0.5])],
        "floor": np.digitize(X[:, 2], [-1, 0, 1]) * 10,
    }
)


def make(**settings):
    return tabdet.TabNetMultiTaskClassifier(**SMALL | settings)


def test_each_task_keeps_its_labels_and_scores_are_their_mean():
    model = make(metrics=["accuracy"]).fit(X[:800], Y[:800], eval_set=(X[800:], Y[800:]))
    assert [own.tolist() for own in model.classes_] == [sorted(set(Y[name])) for name in Y]
    right = model.predict(X[800:]) == Y[800:].to_numpy()
    assert right.mean(0).min() > 0.85
    losses = list(
        map(metrics.log_loss, (Y[name][800:] for name in Y), model.predict_proba(X[800:]))
    )
    best = {name: scores[model.n_iter_[0] - 1] for name, scores in model.history_.items()}
    assert best["valid_loss"] > model.validation_scores_["loss"] == pytest.approx(np.mean(losses))
    assert best["valid_accuracy"] == pytest.approx(right.mean())
    assert model.score(X[800:], Y[800:]) == pytest.approx(right.mean())


@pytest.mark.slow
def test_one_task_is_a_classifier():
    expected = tabdet.TabNetClassifier(**SMALL, validation_fraction=None).fit(X, Y["size"])
    (found,) = make(validation_fraction=None).fit(X, Y[["size"]]).predict_proba(X)
    assert np.array_equal(found, expected.predict_proba(X))


def test_each_task_may_have_its_own_loss_and_class_weights():
    def own(raw, y):
        return functional.cross_entropy(raw, y, reduction="none")

    noise = np.random.default_rng(1).normal(size=(1000, 2))
    model = make(loss=["log_loss", own, own], class_weight=["balanced", None, {0: 5}], max_epochs=3)
    large, size, floor = (p.mean(0) for p in model.fit(noise, Y).predict_proba(noise))
    assert large[1] == pytest.approx(0.5, abs=0.05) and size[1] == pytest.approx(0.38, abs=0.05)
    assert floor[0] == pytest.approx(0.48, abs=0.05)
    with pytest.raises(ValueError, match="loss has 2 entries, but y has 3"):
        make(loss=[own, own]).fit(X, Y)


def test_wrong_targets_are_named():
    with pytest.raises(ValueError, match=r"column 'size' of y holds classes .* 'XL'"):
        make().fit(X, Y, eval_set=(X, Y.assign(size="XL")))
    with pytest.raises(ValueError, match="2 target"):
        make().fit(X, Y, eval_set=(X, Y[["large", "size"]]))


def test_0_1_labels_stay_tasks():
    flags = (X[:, :2] > 0).astype(int)
    model = make(max_epochs=2).fit(X, flags)
    assert [own.shape for own in model.predict_proba(X)] == [(1000, 2)] * 2
    assert not hasattr(model, "decision_function")
    plain = tabdet.TabNetClassifier(**SMALL | {"max_epochs": 2}).fit(X, flags)
    assert plain.fingerprint_ == model.fingerprint_


def test_cross_validation():
    y = Y.assign(floor=np.where(np.arange(1000) == 7, 99, Y["floor"]))  # One fold never sees 99.
    result = tabdet.cross_validate(make(max_epochs=8), X, y, cv=2)
    assert [own.shape[1] for own in result.oof_probabilities] == [2, 3, 5]
    right = result.oof_predictions == y.to_numpy()
    assert result.scores["accuracy"].mean() == pytest.approx(right.mean()) and right.mean() > 0.7
    assert result.predict(X[:4]).shape == (4, 3) and len(result.predict_proba(X[:4])) == 3
