"""Cross-validation in which no fold can learn anything from another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import get_scorer, log_loss, make_scorer
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from tabdet.estimators.base import N_JOBS, TableEstimator
from tabdet.estimators.cv_splits import Split, splits_for, times_seen_by
from tabdet.estimators.fold_views import Classes, fold_views, responses, scoring_labels
from tabdet.parallel import threads
from tabdet.scorers import log_likelihood, neg_crps
from tabdet.settings import require
from tabdet.table.columns import count_rows, take_rows
from tabdet.table.findings import expecting_unseen
from tabdet.table.labels import by_task, most_probable
from tabdet.table.rows import read_groups, read_offset, read_weights
from tabdet.table.table import Rows
from tabdet.table.target import Target


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Prints as a table of scores.

    A row that several folds test has their mean prediction. One that none tests has NaN, or
    None for its label.
    """

    scores: dict[str, np.ndarray]  # by scorer, a value for each fold
    oof_predictions: np.ndarray  # as from `predict`, each row by a model that did not train on it
    oof_probabilities: Any  # as from `predict_proba`; None for regression
    classes: Classes
    models: list[Any]
    splits: list[Split]  # each fold's training and test positions

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The fold models' mean prediction, or the class of their highest mean probability."""
        mean = self._mean(X, offset)
        return mean if self.classes is None else most_probable(self.classes, mean)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        if self.classes is None:
            raise AttributeError(
                "predict_proba needs classifiers, and these models are regressors."
            )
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
        estimator: a tabdet classifier or regressor, or a `Pipeline` that ends in one. It is left
            as it is. Whatever it has learnt is ignored, except for a fitted `pretrainer`.
        cv: a number of shuffled folds, stratified by class and keeping `groups` and copies of
            rows whole, or with a `time_column` of later and later folds; or a scikit-learn
            splitter; or pairs of training and test positions.
        groups: also passed to each fit, so that early stopping keeps groups whole too.
        sample_weight: for both training and scoring.
        offset: for both training and scoring.
        scoring: a scikit-learn scorer or its name, or a list or dict of these. The names
            "neg_crps" and "log_likelihood" score a regressor's distribution. Several tasks are
            scored one by one, and averaged.
        n_jobs: folds that run at once, sharing the threads. The models are the same.
        random_state: the seed of the folds, when `cv` is a number.
    """
    prefix, final = _final_step(estimator)
    require("n_jobs", n_jobs, N_JOBS)
    n_rows = count_rows(X)
    weight = read_weights(sample_weight, n_rows)
    keep = np.ones(n_rows, bool) if weight is None else weight > 0
    read_groups(groups, n_rows, keep)
    read_offset(offset, n_rows, keep)
    target, encoded = Target.infer(y, final._task, n_rows, keep)
    rows = Rows(X, y, weight, offset, groups)
    classifies = target.is_classification
    times = None if final.time_column is None else partial(times_seen_by, estimator, X, y, keep)
    splits = splits_for(cv, rows, encoded, keep, classifies, random_state, times)
    classes: Any = [task.classes for task in target.tasks] or target.classes
    labels = [scoring_labels(task.classes) for task in target.each_task]
    scorers = [_scorers(scoring, own) for own in labels]
    codes = np.zeros((n_rows, encoded.shape[1]), int)  # Rows of weight 0 are never scored.
    codes[keep] = 0 if classes is None else encoded
    truths = [y if own is None else own[codes[:, task]] for task, own in enumerate(labels)]

    @expecting_unseen()
    def run_fold(split: Split) -> tuple[Any, dict[str, float], np.ndarray]:
        model = _fit_fold(clone(estimator), prefix, Rows(*(take_rows(p, split[0]) for p in rows)))
        test = Rows(*(take_rows(part, split[1]) for part in rows))
        weighted = {} if weight is None else {"sample_weight": test.sample_weight}
        views = fold_views(model, classes, test.offset)
        scores = {
            name: fmean(
                own[name](view, test.X, take_rows(truth, split[1]), **weighted)
                for own, view, truth in zip(scorers, views, truths, strict=True)
            )
            for name in scorers[0]
        }
        bar.update()
        return model, scores, responses(model, classes, test.X, test.offset)

    with tqdm(
        desc="Cross-validation", total=len(splits), unit="fold", disable=not final.verbose
    ) as bar:
        finished = threads.side_by_side(run_fold, splits, threads.from_n_jobs(n_jobs) or 1)
    return _gather(finished, splits, n_rows, classes)


def _gather(
    finished: Sequence[Any], splits: list[Split], n_rows: int, classes: Classes
) -> CrossValidation:
    """From each fold's model, scores and predictions."""
    models, scores, predictions = zip(*finished, strict=True)
    total, count = np.zeros((n_rows, *predictions[0].shape[1:])), np.zeros(n_rows)
    for (_, test), predicted in zip(splits, predictions, strict=True):
        np.add.at(total, test, predicted)
        np.add.at(count, test, 1)
    mean = (total.T / np.where(count > 0, count, np.nan)).T
    by_scorer = {name: np.array([fold[name] for fold in scores]) for name in scores[0]}
    if classes is None:
        return CrossValidation(by_scorer, mean, None, None, list(models), splits)
    labels = most_probable(classes, total)
    if not count.all():
        labels = labels.astype(object)
        labels[count == 0] = None
    return CrossValidation(by_scorer, labels, by_task(classes, mean), classes, list(models), splits)


def _final_step(estimator: Any) -> tuple[str, Any]:
    """The tabdet estimator, and the prefix of its parameters."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        prefix, final = _final_step(last)
        return f"{name}__{prefix}", final
    if not isinstance(estimator, TableEstimator) or not hasattr(estimator, "predict"):
        raise ValueError(
            "estimator must be a tabdet classifier or regressor, or a Pipeline that ends in one, "
            f"not {estimator!r}."
        )
    return "", estimator


def _scorers(scoring: Any, classes: np.ndarray | None) -> dict[str, Callable[..., float]]:
    if scoring is None and classes is None:
        scoring = ["r2", "neg_root_mean_squared_error"]
    elif scoring is None:
        scoring = ["accuracy", "neg_log_loss"]
    if isinstance(scoring, str) or callable(scoring):
        scoring = [scoring]
    if not isinstance(scoring, Mapping):
        names = [s if isinstance(s, str) else getattr(s, "__name__", "score") for s in scoring]
        if len(set(names)) < len(names):
            raise ValueError("scoring has two scorers of one name: pass a dict of them by name.")
        scoring = dict(zip(names, scoring, strict=True))
    # Told all classes, log loss also scores a fold whose test rows lack one.
    complete = make_scorer(
        log_loss, response_method="predict_proba", greater_is_better=False, labels=classes
    )
    own = {"neg_log_loss": complete}
    if classes is None:
        own = {"neg_crps": neg_crps, "log_likelihood": log_likelihood}
    return {
        name: (isinstance(s, str) and own.get(s)) or get_scorer(s) for name, s in scoring.items()
    }


def _fit_fold(model: Any, prefix: str, rows: Rows) -> Any:
    given = {name: getattr(rows, name) for name in ("sample_weight", "offset", "groups")}
    extras = {prefix + name: value for name, value in given.items() if value is not None}
    final = _final_step(model)[1]
    verbose, final.verbose = final.verbose, 0  # One bar counts the folds instead.
    model.fit(rows.X, rows.y, **extras)
    final.verbose = verbose
    return model
