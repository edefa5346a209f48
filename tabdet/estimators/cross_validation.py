"""Cross-validation in which no fold can learn anything from another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config

from tabdet import progress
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
    """The result of `cross_validate`: scores, out-of-fold predictions and the fold models.

    It prints as a table of scores, and predicts new rows with the mean of its models.

    Attributes
    ----------
    scores : dict of ndarray of shape (n_folds,)
        The score of each fold, by the scorer's name.
    oof_predictions : ndarray
        As from `predict`, each row by a model that did not train on it. A row that several folds
        test has their mean prediction. One that none tests has NaN, or None for its label.
    oof_probabilities : ndarray, list of ndarray or None
        The same for `predict_proba`. It is None if the models have no such method.
    classes : ndarray, list of ndarray or None
        The classes, in the order of the probabilities. It is None unless the models classify.
    models : list
        The fitted model of each fold.
    splits : list of (ndarray, ndarray)
        The positions of each fold's training and test rows. Pass it as `cv` to compare another
        model on the same folds.
    """

    scores: dict[str, np.ndarray]
    oof_predictions: np.ndarray
    oof_probabilities: Any
    classes: Classes
    models: list[Any]
    splits: list[Split]
    _target: Target

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Predict with all the fold models together.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            The mean prediction, or the class with the highest mean probability. Classifiers of
            other libraries vote with their labels.
        """
        if self.classes is None:
            return self._mean(X, offset)
        first, *others = (_predicted(own, self.classes, X, offset)[1] for own in self.models)
        return most_probable(self.classes, sum(others, first) / len(self.models))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the fold models' mean probability of each class.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.
        offset : float or array-like, default=None
            Added to each row's raw score, as in `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes), or a list of these
            The columns follow `classes`.
        """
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
    """Estimate how well a model does on new rows, by cross-validation.

    It fits a fresh copy of the model on each fold's training rows, and scores it on the others. It
    keeps the models and their out-of-fold predictions.

    Parameters
    ----------
    estimator : estimator
        One of tabdet's, any scikit-learn classifier or regressor, a search around one of these, or
        a `Pipeline` that ends in one. It is left as it is. Whatever it has learnt is ignored,
        except for a fitted `pretrainer`.
    X : array-like, sparse matrix or DataFrame of shape (n_rows, n_columns)
        The table.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The targets.
    cv : int of at least 2, splitter or list of pairs, default=5
        A number gives shuffled folds. They are stratified by class, and keep `groups` and duplicate
        rows together. With a `time_column`, each fold tests a later period instead. You may also
        pass a scikit-learn splitter, or pairs of training and test positions, such as another
        result's `splits`.
    groups : array-like of shape (n_rows,), default=None
        A label for each row. Rows with one label stay in one fold. Each fit that takes groups gets
        them too, for early stopping. A ranker needs them as its queries.
    sample_weight : array-like of shape (n_rows,), default=None
        Each row's weight, in both training and scoring. The estimator must take weights.
    offset : array-like of shape (n_rows,) or (n_rows, n_outputs), default=None
        Added to each row's raw score, in both training and scoring. The estimator must take it.
    scoring : str, scorer, or a list or dict of these, default=None
        scikit-learn scorers or their names. None gives accuracy and log loss for a classifier, R
        squared and RMSE for a regressor, "ndcg" for a ranker and "concordance" for a survival
        model. "neg_crps" and "log_likelihood" score a regressor's distribution. A function with an
        argument `groups` gets them. Several tasks, or targets with missing values, are scored one
        by one and averaged. But for 0/1 labels, a scorer that names its average, as "f1_micro"
        does, gets the whole matrix.
    n_jobs : int, default=None
        The folds that run at once, sharing the threads. None is 1, and -1 is one for each core. The
        models are the same with any number.
    random_state : int, default=0
        The seed of the folds, if `cv` is a number. The estimator's own seed plays no part in them.

    Returns
    -------
    CrossValidation
        The scores, the out-of-fold predictions, the models and the splits.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> result = tabdet.cross_validate(tabdet.BoostClassifier(n_members=1), X, y, cv=3)
    >>> result
    fold  accuracy  neg_log_loss
       1    0.9421       -0.1552
       2    0.9789      -0.06437
       3    0.9735      -0.08168
    mean    0.9649       -0.1004
     std   0.01624       0.03938
    >>> result.oof_probabilities.shape
    (569, 2)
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
    tqdm = progress.bar_type()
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
