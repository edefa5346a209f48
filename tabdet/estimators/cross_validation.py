"""Cross-validation in which no fold can learn anything from another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from tqdm.auto import tqdm

from tabdet.estimators import fold_fits
from tabdet.estimators.base import N_JOBS
from tabdet.estimators.cv_splits import Split, rows_in, splits_for, times_seen_by
from tabdet.estimators.fold_scores import FoldScores
from tabdet.estimators.fold_views import Classes, preferences, responses
from tabdet.parallel import threads
from tabdet.settings import require
from tabdet.table.columns import take_rows
from tabdet.table.findings import expecting_unseen
from tabdet.table.labels import most_probable
from tabdet.table.outcomes import NO_QUERIES
from tabdet.table.rows import read_groups, read_offset, read_weights
from tabdet.table.table import Rows
from tabdet.table.target import CLASSIFICATION, MULTITASK, RANKING, SURVIVAL, Target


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
    _target: Target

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
        return self._target.probabilities(self._mean(X, offset))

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
            tasks, or targets with gaps, are scored one by one, and averaged. But for 0/1 labels, a
            scorer that names its average, as "f1_micro" does, gets the whole matrix.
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
    keywords = fold_fits.fit_keywords(estimator, rows)
    stratify = task != MULTITASK and target.task in (CLASSIFICATION, SURVIVAL)
    if task == RANKING and groups is None:
        raise ValueError(NO_QUERIES)
    has_time = is_own and final.time_column is not None
    times = partial(times_seen_by, estimator, X, y, keep) if has_time else None
    if not is_own and isinstance(cv, Integral):
        fold_fits.refuse_hidden_time(estimator)
    splits = splits_for(cv, rows, encoded, keep, stratify, random_state, times, task == RANKING)
    scores = FoldScores(scoring, final, target, encoded, keep)

    @config_context(**get_config())  # scikit-learn's settings hold for one thread only.
    @expecting_unseen()
    def run_fold(split: Split) -> _Fold:
        train, test = (Rows(*(take_rows(part, own) for part in rows)) for own in split)
        model = fold_fits.fit_fold(estimator, keywords, train)
        found = scores.of(model, test, split[1])
        bar.update()
        return _Fold(model, found, *_predicted(model, target.classes_by_task, test.X, test.offset))

    is_quiet = not is_own or not final.verbose
    with tqdm(desc="Cross-validation", total=len(splits), unit="fold", disable=is_quiet) as bar:
        finished = threads.side_by_side(run_fold, splits, threads.from_n_jobs(n_jobs) or 1)
    return _gather(finished, splits, n_rows, target)


def _predicted(model: Any, classes: Classes, X: Any, offset: Any) -> tuple[Any, Any]:
    """The model's `responses` and `preferences`."""
    if classes is None:
        return responses(model, None, X, offset), None
    own = responses(model, classes, X, offset) if hasattr(model, "predict_proba") else None
    return own, preferences(model, classes, X, offset, own)


def _gather(
    folds: Sequence[_Fold], splits: list[Split], n_rows: int, target: Target
) -> CrossValidation:
    classes = target.classes_by_task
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
        return CrossValidation(by_scorer, mean(), None, None, models, splits, target)
    labels = most_probable(classes, total(preferred))
    if not count.all():
        labels = labels.astype(object)
        labels[count == 0] = None
    probabilities = None if any(p is None for p in predictions) else target.probabilities(mean())
    return CrossValidation(by_scorer, labels, probabilities, classes, models, splits, target)
