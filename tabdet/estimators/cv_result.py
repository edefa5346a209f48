"""What cross-validation returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabdet.estimators.fold_views import Classes, responses
from tabdet.table.labels import by_task, most_probable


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
    splits: list[tuple[np.ndarray, np.ndarray]]  # each fold's training and test positions

    @classmethod
    def gather(
        cls,
        models: Sequence[Any],
        scores: Sequence[dict[str, float]],
        predictions: Sequence[np.ndarray],
        splits: list[tuple[np.ndarray, np.ndarray]],
        n_rows: int,
        classes: Classes,
    ) -> CrossValidation:
        total, count = np.zeros((n_rows, *predictions[0].shape[1:])), np.zeros(n_rows)
        for (_, test), predicted in zip(splits, predictions, strict=True):
            np.add.at(total, test, predicted)
            np.add.at(count, test, 1)
        mean = (total.T / np.where(count > 0, count, np.nan)).T
        by_scorer = {name: np.array([fold[name] for fold in scores]) for name in scores[0]}
        if classes is None:
            return cls(by_scorer, mean, None, None, list(models), splits)
        labels = most_probable(classes, total)
        if not count.all():
            labels = labels.astype(object)
            labels[count == 0] = None
        return cls(by_scorer, labels, by_task(classes, mean), classes, list(models), splits)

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
