"""Metrics by name, as scikit-learn's scorers and functions, and as functions of tensors."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from sklearn import metrics as stock
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import tabdet
from tabdet.objectives import metrics
from tabdet.objectives.settings import RankingLossSettings, RegressionLossSettings
from tabdet.objectives.truth import Truth
from tabdet.parallel import workers
from tabdet.parallel.rendezvous import Rendezvous
from tabdet.table.encoding import learn_encoding
from tabdet.table.table import Rows
from tests import cases

RNG, N = np.random.default_rng(0), 200
X, WEIGHT, GROUPS = RNG.normal(size=(N, 2)), RNG.lognormal(size=N), RNG.integers(40, size=N)
AMOUNT = np.exp(X[:, 0] + RNG.normal(size=N))
GUESS = np.exp(X[:, 0])
TWO = (AMOUNT > 2).astype(int)
FOUR = np.digitize(AMOUNT, [0.5, 1, 3])
TIMES = np.column_stack([1 / AMOUNT, X[:, 1] > -0.5])


def probabilities(y):
    """With many ties."""
    odds = np.random.default_rng(1).integers(1, 4, (N, y.max() + 1)) + np.eye(y.max() + 1)[y] * 0.9
    return odds / odds.sum(1, keepdims=True)


P2, P4 = probabilities(TWO), probabilities(FOUR)


def chosen(choice, task, y, weight=WEIGHT, groups=None, **settings):
    encoding, table = learn_encoding(Rows(X, y, weight, None, groups), task)
    kind = RankingLossSettings if task == "ranking" else RegressionLossSettings
    return metrics.choose(kind(stopping_metric=choice, **settings), encoding.target, table)[
        0
    ], table


def scored(choice, task, y, predicted, rows=slice(None), gaps=None, **more):
    metric, table = chosen(choice, task, y, **more)
    truth = Truth.of(table, rows)
    if gaps is not None:
        truth = truth._replace(y=truth.y.masked_fill(torch.tensor(gaps).T, torch.nan))
    return metric.on(truth)(torch.tensor(predicted).view(N, -1)[rows].T)


def mean_miss(y, prediction, weight):
    return ((y - prediction).abs().mean(1) * weight).sum() / weight.sum()


def wrapped_auc(y, p, w):
    return stock.roc_auc_score(y, p[:, 1])


VALUES = {
    "pinball": partial(stock.mean_pinball_loss, alpha=0.8),
    "poisson_deviance": stock.mean_poisson_deviance,
    "gamma_deviance": stock.mean_gamma_deviance,
    "tweedie_deviance": partial(stock.mean_tweedie_deviance, power=1.3),
}
CLASSES = {  # of indicators and probabilities, as one column for each class that is scored
    "auc": stock.roc_auc_score,
    "average_precision": stock.average_precision_score,
    "brier": lambda y, p, **w: stock.mean_squared_error(y, p, **w) * y.shape[1],
}


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_scores_of_values(name, unit):
    y = np.column_stack([AMOUNT, AMOUNT * (1 if "gamma" in name else TWO)]) * unit
    predicted = np.column_stack([GUESS, GUESS + 1]) * unit
    found = scored(name, "regression", y, predicted, quantile=0.8, tweedie_power=1.3)
    expected = [
        VALUES[name](*own, sample_weight=WEIGHT) for own in zip(y.T, predicted.T, strict=True)
    ]
    assert found == pytest.approx(np.mean(expected), rel=1e-9, abs=0)


@pytest.mark.parametrize("name", list(VALUES)[1:])
def test_deviances_outside_their_domain(name):
    few, many = (scored(name, "regression", AMOUNT, GUESS - shift) for shift in (0.3, 1.0))
    assert scored(name, "regression", AMOUNT, GUESS) < few < many < np.inf
    with pytest.raises(ValueError, match=r"deviance needs y to be .* least is -"):
        scored(name, "regression", AMOUNT - 1, GUESS)


@pytest.mark.parametrize("name", [*CLASSES, "f1"])
@pytest.mark.parametrize(("y", "p", "absent"), [(TWO, P2, None), (FOUR, P4, None), (FOUR, P4, 1)])
def test_scores_of_classes(name, y, p, absent):
    rows = np.flatnonzero(y != absent)
    found = scored(name, "classification", y, p, torch.tensor(rows))
    y, p, weight = y[rows], p[rows], WEIGHT[rows]
    if name == "f1":
        average = "binary" if p.shape[1] == 2 else "macro"
        expected = stock.f1_score(y, p.argmax(1), average=average, sample_weight=weight)
    else:
        own = [1] if p.shape[1] == 2 else [k for k in range(4) if k != absent or name == "brier"]
        expected = CLASSES[name](np.eye(4)[y][:, own], p[:, own], sample_weight=weight)
    assert found == pytest.approx(expected, rel=1e-9)


def test_rows_without_a_positive():
    rows, sure = torch.tensor(np.flatnonzero(TWO == 0)), np.tile([0.9, 0.1], (N, 1))
    names = "auc", "average_precision", "f1", stock.log_loss
    found = [scored(name, "classification", TWO, sure, rows) for name in names]
    assert found == pytest.approx([0.5, 0, 0, -np.log(0.9)])


@pytest.mark.parametrize("choice", ["mae", mean_miss, stock.mean_absolute_error, "log_loss"])
def test_each_column_is_scored_on_its_known_rows(choice):
    rng = np.random.default_rng(2)
    y, p, gaps = rng.integers(2, size=(N, 3)), rng.random((N, 3)), rng.random((N, 3)) < [0.3, 1, 0]
    if choice == "log_loss":
        both = np.stack([1 - p, p], 2)
        found, oracle = scored(choice, "multitask", y, both, gaps=gaps), stock.log_loss
    else:
        found, oracle = scored(choice, "regression", y, p, gaps=gaps), stock.mean_absolute_error
    known = [(~gaps[:, at], at) for at in (0, 2)]
    expected = [oracle(y[own, at], p[own, at], sample_weight=WEIGHT[own]) for own, at in known]
    assert found == pytest.approx(np.mean(expected))


class Known(ClassifierMixin, BaseEstimator):
    """Its X is its probabilities."""

    def __init__(self, classes):
        self.classes = self.classes_ = classes

    def predict(self, X):
        return self.classes_[X.argmax(1)]

    def predict_proba(self, X):
        return X


class KnownValues(RegressorMixin, BaseEstimator):
    def predict(self, X):
        return X


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("y", "predicted", "n_usable"),
    [(AMOUNT, GUESS, 13), (TWO + 1, P2, 35), (np.array(list("abcd"))[FOUR], P4, 25)],
    ids=["values", "two classes", "four classes"],
)
@pytest.mark.slow
def test_every_scorer_gives_what_it_gives_an_estimator(y, predicted, n_usable):
    task, known = (
        ("classification", Known(np.unique(y)))
        if predicted.ndim == 2
        else ("regression", KnownValues())
    )
    for name in stock.get_scorer_names():
        try:
            expected = stock.get_scorer(name)(known, predicted, y)
        except (ValueError, AttributeError):  # It is for another kind of target.
            continue
        n_usable -= 1
        # tabdet's own two take the second class for the positive one, and not the label 1.
        for choice in [stock.get_scorer(name), *[name] * (name not in ("f1", "average_precision"))]:
            metric, table = chosen(choice, task, y, None)
            found = metric.on(Truth.of(table))(torch.tensor(predicted).view(N, -1).T)
            assert (metric.name, metric.sign, found) == (name, -1, pytest.approx(expected))
    assert n_usable <= 0


WORDS, LOG_ODDS = np.array(["no", "yes"])[TWO], np.log(P2[:, 1] / P2[:, 0])


def own_recall(y_true, y_pred, label="yes"):
    return np.mean(y_pred[y_true == label] == label)


@pytest.mark.parametrize(
    ("choice", "sign", "oracle", "given"),
    [
        (stock.roc_auc_score, -1, stock.roc_auc_score, P2[:, 1]),
        (stock.average_precision_score, -1, stock.average_precision_score, P2[:, 1]),
        (stock.log_loss, 1, stock.log_loss, P2),
        (stock.brier_score_loss, 1, stock.brier_score_loss, P2[:, 1]),
        (stock.hinge_loss, 1, stock.hinge_loss, LOG_ODDS),
        (stock.f1_score, -1, stock.f1_score, P2.argmax(1)),
        (stock.cohen_kappa_score, -1, stock.cohen_kappa_score, P2.argmax(1)),
        (
            partial(stock.average_precision_score, pos_label="no"),
            -1,
            partial(stock.average_precision_score, pos_label=0),
            P2[:, 0],
        ),
        (
            stock.adjusted_rand_score,
            -1,
            lambda y, p, **_: stock.adjusted_rand_score(y, p),
            P2.argmax(1),
        ),
        (own_recall, -1, lambda y, p, **_: stock.recall_score(y, p), P2.argmax(1)),
        (wrapped_auc, -1, lambda y, p, **_: stock.roc_auc_score(y, p), P2[:, 1]),
    ],
)
def test_functions_get_their_input_and_direction(choice, sign, oracle, given):
    assert chosen(choice, "classification", WORDS)[0].sign == sign
    expected = oracle(TWO, given, sample_weight=WEIGHT)
    assert scored(choice, "classification", WORDS, P2) == pytest.approx(expected)


def correlation(y, prediction, weight):
    return np.corrcoef(y, prediction)[0, 1]


def pairs_in_order(y, risk, weight):
    is_sooner = (y[:, 0, None] < y[:, 0]) & (y[:, 1, None] == 1)
    return (risk[:, None] > risk)[is_sooner].double().mean()


@pytest.mark.parametrize(
    ("choice", "task", "y", "sign"),
    [
        (stock.r2_score, "regression", AMOUNT**4, -1),
        (stock.mean_absolute_percentage_error, "regression", AMOUNT**4 * TWO, 1),
        (stock.mean_poisson_deviance, "regression", TWO, 1),
        (partial(stock.mean_pinball_loss, alpha=0.99), "regression", -AMOUNT, 1),
        (stock.max_error, "regression", np.zeros(N), 1),
        (lambda y, p, w: (y - p).mean().abs(), "regression", AMOUNT, 1),
        (correlation, "regression", AMOUNT, -1),
        (stock.ndcg_score, "ranking", FOUR, -1),
        (stock.roc_auc_score, "ranking", TWO, -1),
        (pairs_in_order, "survival", TIMES, -1),
        (lambda y, risk: 1 - stock.roc_auc_score(y[:, 1], risk), "survival", TIMES, 1),
    ],
)
def test_direction_in_other_tasks(choice, task, y, sign):
    assert chosen(choice, task, y, groups=GROUPS)[0].sign == sign


def test_direction_with_one_positive_among_many_rows():
    y = np.arange(20_000) == 7
    encoding, table = learn_encoding(Rows(np.arange(20_000.0)[:, None], y), "classification")
    settings = RegressionLossSettings(stopping_metric=wrapped_auc)
    assert metrics.choose(settings, encoding.target, table)[0].sign == -1


def test_a_stated_direction_holds_and_a_wrong_scorer_is_pointed_out():
    bias = partial(lambda y, p, w: (p - y).mean())
    with pytest.warns(UserWarning, match="higher_is_better"):
        assert chosen(bias, "regression", AMOUNT)[0].sign == 1
    for bias.higher_is_better, sign in ((True, -1), (False, 1)):
        assert chosen(bias, "regression", AMOUNT)[0].sign == sign
    with pytest.warns(UserWarning, match="greater_is_better"):
        chosen(stock.make_scorer(stock.max_error), "regression", AMOUNT)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (lambda y, p: 0.0, "labels or probabilities"),
        (tabdet.scorers.neg_crps, "takes a fitted estimator"),
        (stock.confusion_matrix, "one number"),
        (stock.r2_score, "'r2_score' in stopping_metric failed"),
        (partial(stock.f1_score, pos_label="Yes"), "pos_label='Yes'"),
        (lambda y, p, w, groups: 0.0, "needs groups="),
        ("pinball", "does not suit"),
    ],
)
def test_unusable_metrics_are_named(choice, message):
    with pytest.raises(ValueError, match=message):
        chosen(choice, "classification", WORDS)


@pytest.mark.parametrize("name", ["f1_micro", "f1_macro", "f1_samples", "recall_weighted"])
def test_several_labels_are_averaged_as_in_scikit_learn(name):
    y, p = np.column_stack([TWO, FOUR > 0]), np.column_stack([P2[:, 1], 1 - P4[:, 0] * 2])
    function = getattr(stock, name.split("_")[0] + "_score")
    options = {"average": name.split("_")[1], "sample_weight": WEIGHT, "zero_division": 0}
    found = scored(name, "multitask", y, np.stack([1 - p, p], 2))
    assert found == pytest.approx(function(y, p > 0.5, **options))


def test_scikit_learns_ndcg_is_taken_query_by_query():
    found = scored(
        partial(stock.ndcg_score, k=3), "ranking", FOUR, GUESS, groups=GROUPS, weight=None
    )
    queries = [own for own in (each == GROUPS for each in range(40)) if own.sum() > 1]
    each = [stock.ndcg_score([FOUR[own]], [GUESS[own]], k=3) for own in queries]
    assert found == pytest.approx(np.mean(each))


def miss_of_totals(y, prediction, weight, groups):
    assert groups[0] == 0 and set(groups.diff().tolist()) <= {0, 1}
    return groups.bincount(prediction - y).abs().mean()


def test_a_function_may_take_groups():
    found = scored(miss_of_totals, "regression", AMOUNT, GUESS, groups=GROUPS.astype(str))
    totals = np.bincount(GROUPS, GUESS - AMOUNT)[np.unique(GROUPS)]
    assert found == pytest.approx(np.abs(totals).mean())


def by_position(y_true, y_pred):
    return abs(y_true - y_pred) @ np.arange(len(y_true))


def test_an_option_in_the_place_of_the_weights_is_reported():
    def unclear(y, prediction, delta=2.0):
        return (abs(y - prediction) > delta).sum()

    def clear(y, prediction, *, delta=2.0):
        return unclear(y, prediction, delta)

    with pytest.warns(UserWarning, match="weights as its third argument, 'delta'"):
        chosen(unclear, "regression", AMOUNT)
    assert scored(clear, "regression", AMOUNT, GUESS) == unclear(AMOUNT, GUESS)


def with_third_argument(first, third):
    """Its score is 1 if that keeps its default, and 0 if it gets the weights."""
    return eval(f"lambda {first}, y_pred, {third}=1.0: float(type({third}) is float)")


@pytest.mark.filterwarnings("ignore:Cannot tell")
@pytest.mark.parametrize("name", ["window", "switch", "_alpha"])
def test_a_name_that_only_starts_like_the_weights_is_an_option(name):
    with pytest.warns(UserWarning, match=f"weights as its third argument, '{name}'"):
        assert scored(with_third_argument("y", name), "regression", AMOUNT, GUESS) == 0
    assert scored(with_third_argument("y_true", name), "regression", AMOUNT, GUESS) == 1


@pytest.mark.filterwarnings("error:The metric", "ignore:Cannot tell")
@pytest.mark.parametrize("first", ["y", "y_true"])
def test_names_of_the_weights_get_them(first):
    for name in ("_", "_unused", "w", "_w", "sw", "wts", "weights", "sample_weight"):
        assert scored(with_third_argument(first, name), "regression", AMOUNT, GUESS) == 0
    with pytest.warns(UserWarning, match="third argument, 'miss_weight'"):  # It could be either.
        assert scored(with_third_argument(first, "miss_weight"), "regression", AMOUNT, GUESS) == 0


def test_a_function_in_both_forms_gets_tensors_if_it_runs_only_on_those():
    def miss(y_true, y_pred, k=1):
        return (y_true - y_pred).abs().mean()

    def wrong(y_true, y_pred, k=1):
        return (y_pred.argmax(1) != y_true).double().mean()

    def unlikely(y_true, p, k=1):
        return -p.gather(1, y_true[:, None]).mean()

    for function, task, y, predicted, expected in [
        (miss, "regression", AMOUNT, GUESS, abs(AMOUNT - GUESS).mean()),
        (wrong, "classification", FOUR, P4, (P4.argmax(1) != FOUR).mean()),
        (unlikely, "classification", FOUR, P4, -P4[np.arange(N), FOUR].mean()),
    ]:
        with pytest.warns(UserWarning, match="weights as its third argument, 'k'") as caught:
            assert scored(function, task, y, predicted) == pytest.approx(expected)
        assert len(caught) == 1
    with pytest.warns(UserWarning, match="weights as its third argument, 'k'"):
        history = cases.quick("Boost", metrics=[miss, "mae"]).fit(X, AMOUNT).history_
    assert history["valid_miss"] == pytest.approx(history["valid_mae"])


@pytest.mark.filterwarnings("error")
def test_a_function_in_both_forms_otherwise_gets_arrays():
    def pinball(y_true, y_pred, alpha=0.9):
        return stock.mean_pinball_loss(y_true, y_pred, alpha=alpha)

    def faulty(y_true, y_pred, alpha=0.9):
        return y_true.misspelt

    assert scored(pinball, "regression", AMOUNT, GUESS) == pytest.approx(pinball(AMOUNT, GUESS))
    with pytest.raises(ValueError, match=r"failed on NumPy arrays .*misspelt"):
        chosen(faulty, "regression", AMOUNT)


def test_functions_of_the_first_release_are_still_minimised():
    def rate_loss(raw, y):
        return raw.exp() * y - raw

    def needs_all_its_rows(y, prediction, weight):
        return {N - 1: 1.0}[len(y)]

    with pytest.warns(UserWarning, match="Cannot tell"):
        of_rates = chosen(
            lambda y, p, w: rate_loss(p, y).mean(), "regression", AMOUNT, loss=rate_loss
        )
    with pytest.warns(UserWarning, match="Cannot tell"):
        assert chosen(needs_all_its_rows, "regression", AMOUNT)[0].sign == of_rates[0].sign == 1
    assert chosen(stock.r2_score, "regression", AMOUNT, loss=rate_loss)[0].sign == -1
    expected = pytest.approx(abs(AMOUNT - GUESS) @ GROUPS)
    for function in (
        lambda y, p, _=0: (y - p).abs() @ p.new_tensor(GROUPS),
        lambda y, p, w, groups=GROUPS: (y - p).abs() @ p.new_tensor(groups),
    ):
        assert scored(function, "regression", AMOUNT, GUESS, groups=GROUPS) == expected


@pytest.mark.filterwarnings("ignore")
def test_a_column_that_gives_no_score_is_left_out():
    gaps = np.column_stack([np.zeros(N, bool), np.arange(N) > 0])
    both = [np.column_stack([each, each]) for each in (AMOUNT, GUESS)]
    found = scored(stock.r2_score, "regression", *both, gaps=gaps, weight=None)
    assert found == pytest.approx(stock.r2_score(AMOUNT, GUESS))


@pytest.mark.slow
def test_neither_row_order_nor_workers_change_a_bit(tmp_path):
    choices = [
        (name, "regression", AMOUNT, GUESS) for name in (*VALUES, by_position, miss_of_totals)
    ]
    choices += [(name, "classification", FOUR, P4) for name in (*CLASSES, "f1", "f1_weighted")]
    prepared = [(*chosen(*each[:3], groups=GROUPS), torch.tensor(each[3])) for each in choices]
    shuffled = torch.tensor(np.random.default_rng(3).permutation(N))

    def scores(rows):
        return [m.on(Truth.of(table, rows))(p.view(N, -1)[rows].T) for m, table, p in prepared]

    def on_worker(rank):
        with Rendezvous(3, str(tmp_path / "store")).joined(rank) as group, workers.joined(group):
            return scores(shuffled.tensor_split([0, 3])[rank])

    alone = scores(slice(None))  # first, as the tables compute their keys on first use
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(on_worker, range(3))) == [alone] * 3


@pytest.mark.slow
def test_scorers_in_a_whole_fit(tmp_path):
    settings = {"stopping_metric": stock.get_scorer("roc_auc"), "metrics": ["auc", stock.f1_score]}
    model = cases.quick("Boost", "Classifier", n_estimators=3, checkpoint_dir=tmp_path, **settings)
    history = model.fit(X, WORDS).history_
    assert history["valid_roc_auc"] == pytest.approx(history["valid_auc"])
    model.save(tmp_path / "model")
    with pytest.warns(UserWarning, match="metrics, stopping_metric"):
        assert "f1_score" in tabdet.load(tmp_path / "model").validation_scores_
