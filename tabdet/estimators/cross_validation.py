"""Cross-validation in which no fold can learn anything from another."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer, log_loss, make_scorer
from tqdm.auto import tqdm

from tabdet.estimators import fold_fits
from tabdet.estimators.base import N_JOBS
from tabdet.estimators.cv_splits import Split, rows_in, splits_for, times_seen_by
from tabdet.estimators.fold_views import Classes, fold_views, preferences, responses, scoring_labels
from tabdet.parallel import threads
from tabdet.scorers import last_step, log_likelihood, neg_crps
from tabdet.settings import require
from tabdet.table.columns import take_rows
from tabdet.table.findings import expecting_unseen
from tabdet.table.labels import by_task, most_probable
from tabdet.table.rows import read_groups, read_offset, read_weights
from tabdet.table.table import Rows
from tabdet.table.target import CLASSIFICATION, RANKING, SURVIVAL, Target

_METHOD_SCORED = {
    "neg_log_loss": "predict_proba",
    "neg_crps": "crps",
    "log_likelihood": "log_likelihood",
}


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Prints as a table of scores.

    A row that several folds test has their mean prediction. One that none tests has NaN, or
    None for its label.
    """

    scores: dict[str, np.ndarray]  # by scorer, a value for each fold
    oof_predictions: np.ndarray  # as from `predict`, each row by a model that did not train on it
    oof_probabilities: Any  # as from `predict_proba`; None if there is no such method
    classes: Classes
    models: list[Any]
    splits: list[Split]  # each fold's training and test positions

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The fold models' mean prediction, or the class of their highest mean probability.

        Classifiers of other libraries vote with their labels.
        """
        if self.classes is None:
            return self._mean(X, offset)
        first, *others = (_predicted(own, self.classes, X, offset)[1] for own in self.models)
        return most_probable(self.classes, sum(others, first) / len(self.models))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        if self.classes is None:
            raise AttributeError(
                "predict_proba needs classifiers, and these models are regressors."
            )
        if self.oof_probabilities is None:
            name = type(fold_fits.final_step(self.models[0])).__name__
            raise AttributeError(f"These models have no predict_proba: each is a {name}.")
        return by_task(self.classes, self._mean(X, offset))

    def _mean(self, X: Any, offset: Any) -> np.ndarray:
        """Adds the models in order: the rounding of `np.mean` would depend on the array's shape."""
        first, *others = (responses(model, self.classes, X, offset) for model in self.models)
        return sum(others, first) / len(self.models)

    def __repr__(self) -> str:
        table = [["fold", *map(str, range(1, len(self.models) + 1)), "mean", "std"]]
        for name, values in self.scores.items():
            numbers = *values, values.mean(), values.std()
            table.append([name, *(f"{v:#.4g}".rstrip(".") for v in numbers)])
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in table]
        return "\n".join("  ".join(row) for row in zip(*padded, strict=True))


class _Fold(NamedTuple):
    model: Any
    scores: dict[str, float]
    responses: Any  # None for a classifier without probabilities
    preferences: Any  # None for a regressor


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> CrossValidation:
    """Fit a fresh model on each fold's training rows, and score it on the others.

    Args:
        estimator: one of tabdet's, any scikit-learn classifier or regressor, or a `Pipeline` that
            ends in one. It is left as it is. Whatever it has learnt is ignored, except for a fitted
            `pretrainer`.
        cv: a number of shuffled folds, stratified by class and keeping `groups` and copies of
            rows whole, or with a `time_column` of later and later folds; or a scikit-learn
            splitter; or pairs of training and test positions, such as another result's `splits`.
        groups: also passed to each fit that takes them, so that early stopping keeps them whole.
        sample_weight: for both training and scoring. Refused if the estimator takes none.
        offset: likewise.
        scoring: a scikit-learn scorer or its name, or a list or dict of these. The names
            "neg_crps" and "log_likelihood" score a regressor's distribution, "ndcg" a ranker and
            "concordance" a survival model. A function with an argument `groups` gets them. Several
            tasks are scored one by one, and averaged.
        n_jobs: folds that run at once, sharing the threads. The models are the same.
        random_state: the seed of the folds, when `cv` is a number. The estimator's own seed
            plays no part in them.
    """
    task = fold_fits.task_of(estimator, y)
    final, is_own = fold_fits.final_step(estimator), fold_fits.is_own(estimator)
    require("n_jobs", n_jobs, N_JOBS)
    n_rows = rows_in(X)
    weight = read_weights(sample_weight, n_rows)
    keep = np.ones(n_rows, bool) if weight is None else weight > 0
    read_groups(groups, n_rows, keep)
    read_offset(offset, n_rows, keep)
    target, encoded = Target.infer(y, task, n_rows, keep)
    rows = Rows(X, y, weight, offset, groups)
    keywords, stratify = fold_fits.fit_keywords(estimator, rows), task in (CLASSIFICATION, SURVIVAL)
    if task == RANKING and groups is None:
        raise ValueError("Ranking needs groups, which names each row's query.")
    has_time = is_own and final.time_column is not None
    times = partial(times_seen_by, estimator, X, y, keep) if has_time else None
    if not is_own and isinstance(cv, Integral):
        fold_fits.refuse_hidden_time(estimator)
    splits = splits_for(cv, rows, encoded, keep, stratify, random_state, times, task == RANKING)
    classes: Any = [task.classes for task in target.tasks] or target.classes
    labels = [scoring_labels(task.classes) for task in target.each_task]
    scorers = [_scorers(scoring, own, final, task) for own in labels]
    codes = np.zeros((n_rows, encoded.shape[1]), int)  # Rows of weight 0 are never scored.
    codes[keep] = 0 if classes is None else encoded
    truths = [y if own is None else own[codes[:, task]] for task, own in enumerate(labels)]

    @expecting_unseen()
    def run_fold(split: Split) -> _Fold:
        train, test = (Rows(*(take_rows(part, own) for part in rows)) for own in split)
        model = fold_fits.fit_fold(estimator, keywords, train)
        views = fold_views(model, classes, test.offset)
        scores = {
            name: fmean(
                _score(own[name], view, test._replace(y=take_rows(truth, split[1])))
                for own, view, truth in zip(scorers, views, truths, strict=True)
            )
            for name in scorers[0]
        }
        bar.update()
        return _Fold(model, scores, *_predicted(model, classes, test.X, test.offset))

    is_quiet = not is_own or not final.verbose
    with tqdm(desc="Cross-validation", total=len(splits), unit="fold", disable=is_quiet) as bar:
        finished = threads.side_by_side(run_fold, splits, threads.from_n_jobs(n_jobs) or 1)
    return _gather(finished, splits, n_rows, classes)


def _score(scorer: Callable[..., float], model: Any, rows: Rows) -> float:
    extras = {} if rows.sample_weight is None else {"sample_weight": rows.sample_weight}
    if rows.groups is not None and "groups" in inspect.signature(scorer).parameters:
        extras["groups"] = rows.groups
    return scorer(model, rows.X, rows.y, **extras)


def _concordance(model: Any, X: Any, y: Any, **extras: Any) -> float:
    last, X = last_step(model, X)
    return last.score(X, y, **extras)


def _ndcg(model: Any, X: Any, y: Any, groups: Any, **extras: Any) -> float:
    last, X = last_step(model, X)
    return last.score(X, y, groups=groups, **extras)


_OWN_SCORES = {RANKING: ("ndcg", _ndcg), SURVIVAL: ("concordance", _concordance)}


def _predicted(model: Any, classes: Classes, X: Any, offset: Any) -> tuple[Any, Any]:
    """The model's `responses` and `preferences`."""
    if classes is None:
        return responses(model, None, X, offset), None
    own = responses(model, classes, X, offset) if hasattr(model, "predict_proba") else None
    return own, preferences(model, classes, X, offset, own)


def _gather(
    folds: Sequence[_Fold], splits: list[Split], n_rows: int, classes: Classes
) -> CrossValidation:
    models, scores, predictions, preferred = map(list, zip(*folds, strict=True))
    tested = np.concatenate([test for _, test in splits])
    count = np.bincount(tested, minlength=n_rows)

    def total(by_fold: list[Any]) -> np.ndarray:
        result = np.zeros((n_rows, *by_fold[0].shape[1:]))
        np.add.at(result, tested, np.concatenate(by_fold))
        return result

    def mean() -> np.ndarray:
        return (total(predictions).T / np.where(count > 0, count, np.nan)).T

    by_scorer = {name: np.array([fold[name] for fold in scores]) for name in scores[0]}
    if classes is None:
        return CrossValidation(by_scorer, mean(), None, None, models, splits)
    labels = most_probable(classes, total(preferred))
    if not count.all():
        labels = labels.astype(object)
        labels[count == 0] = None
    probabilities = None if any(p is None for p in predictions) else by_task(classes, mean())
    return CrossValidation(by_scorer, labels, probabilities, classes, models, splits)


def _scorers(
    scoring: Any, classes: np.ndarray | None, final: Any, task: str
) -> dict[str, Callable[..., float]]:
    if scoring is None and task in _OWN_SCORES:
        scoring = _OWN_SCORES[task][0]
    elif scoring is None and classes is None:
        scoring = ["r2", "neg_root_mean_squared_error"]
    elif scoring is None:
        scoring = ["accuracy", "neg_log_loss"] if hasattr(final, "predict_proba") else "accuracy"
    if isinstance(scoring, str) or callable(scoring):
        scoring = [scoring]
    if not isinstance(scoring, Mapping):
        names = [s if isinstance(s, str) else getattr(s, "__name__", "score") for s in scoring]
        if len(set(names)) < len(names):
            raise ValueError("scoring has two scorers of one name: pass a dict of them by name.")
        scoring = dict(zip(names, scoring, strict=True))
    for each in scoring.values():
        method = _METHOD_SCORED.get(each) if isinstance(each, str) else None
        if method and not hasattr(final, method):
            raise ValueError(
                f"scoring {each!r} needs the method {method}, which {type(final).__name__} lacks."
            )
    # Told all classes, log loss also scores a fold whose test rows lack one.
    complete = make_scorer(
        log_loss, response_method="predict_proba", greater_is_better=False, labels=classes
    )
    own = {"neg_log_loss": complete}
    if classes is None:
        own = {"neg_crps": neg_crps, "log_likelihood": log_likelihood}
    own |= [_OWN_SCORES[task]] if task in _OWN_SCORES else []
    return {
        name: (isinstance(s, str) and own.get(s)) or get_scorer(s) for name, s in scoring.items()
    }
