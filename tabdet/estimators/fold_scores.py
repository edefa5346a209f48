"""Scoring a fold's model on its test rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, get_scorer, log_loss, make_scorer

from tabdet.estimators.fold_fits import is_own
from tabdet.estimators.fold_views import column_view, fold_views, matrix_view, scoring_labels
from tabdet.estimators.supervised import known_cells
from tabdet.objectives import positive_class
from tabdet.objectives.signatures import groups_of
from tabdet.scorers import last_step, log_likelihood, neg_crps
from tabdet.table.columns import take_rows
from tabdet.table.table import Rows
from tabdet.table.target import MULTITASK, RANKING, SURVIVAL, Target

_METHOD_SCORED = {
    "neg_log_loss": "predict_proba",
    "neg_crps": "crps",
    "log_likelihood": "log_likelihood",
}
_AVERAGES = "micro", "macro", "weighted", "samples"


class FoldScores:
    def __init__(
        self, scoring: Any, final: Any, target: Target, encoded: np.ndarray, keep: np.ndarray
    ) -> None:
        """`encoded` is y as `target` encodes it, for the rows in `keep`."""
        self._target = target
        self._labels: list[Any] = [scoring_labels(task.classes) for task in target.each_task]
        by_task = [_scorers(scoring, own, final, target.task) for own in self._labels]
        one_sided = positive_class.one_sided(list(by_task[0].values()))
        positive_class.warn_if_unclear(one_sided, target, encoded)
        self._scorers = [
            {name: positive_class.named_in(each, labels) for name, each in own.items()}
            for own, labels in zip(by_task, self._labels, strict=True)
        ]
        self._encoded = np.zeros((len(keep), encoded.shape[1]))  # Rows left out are never scored.
        self._encoded[keep], self._has_gaps = encoded, bool(np.isnan(encoded).any())
        is_matrix = target.has_only_flags and getattr(final, "_task", None) != MULTITASK
        self._of_matrix = [n for n, own in self._scorers[0].items() if is_matrix and _averages(own)]
        if self._of_matrix and self._has_gaps:
            raise ValueError(
                f"scoring {self._of_matrix[0]!r} needs all labels of a row, but y has missing "
                "values. Use a scorer of one label, such as 'f1' or 'roc_auc': it is averaged over "
                "the labels."
            )

    def of(self, model: Any, test: Rows, positions: np.ndarray) -> dict[str, float]:
        """`positions` are those of the `test` rows among all."""
        y, classes = self._encoded[positions], self._target.classes_by_task
        whole = fold_views(model, classes, test.offset)
        is_whole = classes is None and not self._has_gaps
        columns = [] if is_whole else self._columns(model, whole, test, y)
        scores = {}
        for name, scorer in self._scorers[0].items():
            if name in self._of_matrix:
                flags = np.column_stack([rows.y for _, _, rows in columns]).astype(int)
                view = matrix_view(model, classes, test.offset)
                scores[name] = _score(scorer, view, test._replace(y=flags))
            elif is_whole or scorer in (neg_crps, log_likelihood):  # These skip gaps themselves.
                scores[name] = float(_score(scorer, whole[0], test))
            else:
                scores[name] = fmean(_score(own[name], *others) for own, *others in columns)
        return scores

    def _columns(self, model: Any, whole: list[Any], test: Rows, y: np.ndarray) -> list[Any]:
        """For each column of y: its scorers, a view of the model, and the rows with a value."""
        found, classes = [], self._target.classes_by_task
        for at, known in known_cells(y):
            kept = np.flatnonzero(known)
            rows = test if known.all() else Rows(*(take_rows(part, kept) for part in test))
            if classes is None:
                view = column_view(model, at, rows.offset)
                found.append((self._scorers[0], view, rows._replace(y=y[known, at])))
                continue
            view = (whole if known.all() else fold_views(model, classes, rows.offset))[at]
            truth = self._labels[at][y[known, at].astype(int)]
            found.append((self._scorers[at], view, rows._replace(y=truth)))
        return found


def _averages(scorer: Any) -> bool:
    """Whether a scikit-learn scorer says how to average over labels. It shows that only in text."""
    return any(f"average={each}" in repr(scorer) for each in _AVERAGES)


def _score(scorer: Callable[..., float], model: Any, rows: Rows) -> float:
    extras = {} if rows.sample_weight is None else {"sample_weight": rows.sample_weight}
    if rows.groups is not None and groups_of(scorer):
        extras["groups"] = rows.groups
    return scorer(model, rows.X, rows.y, **extras)


def _own_score(model: Any, X: Any, y: Any, **extras: Any) -> float:
    last, X = last_step(model, X)
    # A search's own `score` follows its `scoring`, which may be another one.
    last, X = last_step(getattr(last, "best_estimator_", last), X)
    return last.score(X, y, **extras)


def _ndcg(model: Any, X: Any, y: Any, groups: Any, **extras: Any) -> float:
    """Naming `groups` is how a scorer asks for them."""
    return _own_score(model, X, y, groups=groups, **extras)


_OWN_SCORES = {RANKING: ("ndcg", _ndcg), SURVIVAL: ("concordance", _own_score)}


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
    if classes is not None and len(classes) > 2 and is_own(final):  # Logits would order rows worse.
        precision = make_scorer(average_precision_score, response_method="predict_proba")
        own["average_precision"] = precision
    if classes is None:
        own = {"neg_crps": neg_crps, "log_likelihood": log_likelihood}
    own |= [_OWN_SCORES[task]] if task in _OWN_SCORES else []
    return {
        name: (isinstance(s, str) and own.get(s)) or get_scorer(s) for name, s in scoring.items()
    }
