"""What y holds, learnt at fit, and the encoding of any later y to match."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from tabdet.parallel import workers
from tabdet.table import labels, outcomes
from tabdet.table.cells import canonical_text, kind_of, show
from tabdet.table.column import Column
from tabdet.table.columns import Columns

CLASSIFICATION, REGRESSION, MULTITASK = "classification", "regression", "multitask"
RANKING, SURVIVAL = "ranking", "survival"
TASKS = CLASSIFICATION, REGRESSION, MULTITASK, RANKING, SURVIVAL
OF_NUMBERS = REGRESSION, RANKING, SURVIVAL  # the tasks without classes
_OUTCOMES = {RANKING: outcomes.relevance, SURVIVAL: outcomes.times_and_events}
# Half-star ratings are classes; more fractions than this are a regression target passed by mistake.
_MAX_FRACTIONAL_CLASSES = 20


@dataclass(frozen=True, eq=False)
class Target:
    """The target of a fit.

    Encoded y is float64 and C-contiguous, with a column of values or of class indices for each
    column of y; for survival, the time and the event. Of several targets, one that a row lacks is
    NaN. `n_rows` is the number of rows of X before the bool mask `keep` drops any.
    """

    task: str  # One of TASKS.
    classes: np.ndarray | None  # The sorted original labels.
    n_outputs: int  # The number of classes, of regression targets, or of all tasks' classes; or 1.
    flat: bool  # Predictions are 1-D: for regression if y was, and else unless there are `tasks`.
    tasks: tuple[Target, ...] = ()  # For "multitask", a classification for each column of 2-D y.
    is_multilabel: bool = False  # The tasks are flags, whose probabilities are given as one matrix.

    @property
    def is_regression(self) -> bool:
        return self.task == REGRESSION

    @property
    def is_classification(self) -> bool:
        """Of one column. Several are `tasks`."""
        return self.task == CLASSIFICATION

    @property
    def has_classes(self) -> bool:
        return self.task not in OF_NUMBERS

    @property
    def n_columns(self) -> int:
        """Of y."""
        if self.has_classes:
            return len(self.each_task)
        return 2 if self.task == SURVIVAL else self.n_outputs

    @property
    def each_task(self) -> tuple[Target, ...]:
        """`tasks`, or this target alone."""
        return self.tasks or (self,)

    @property
    def classes_by_task(self) -> Any:
        """`classes`, or a list of each task's."""
        return [task.classes for task in self.tasks] or self.classes

    @property
    def has_only_flags(self) -> bool:
        """Whether y is what scikit-learn calls an indicator matrix."""
        return bool(self.tasks) and all(map(labels.are_flags, self.classes_by_task))

    @property
    def n_scores(self) -> int:
        """Raw scores for a row. Two classes share one."""
        if self.tasks:
            return sum(task.n_scores for task in self.tasks)
        return 1 if self.is_classification and self.n_outputs == 2 else self.n_outputs

    @classmethod
    def infer(
        cls, y: Any, task: str, n_rows: int, keep: np.ndarray | None = None, *, scores: bool = False
    ) -> tuple[Target, np.ndarray]:
        """The target over all workers, and this worker's encoded y.

        For "classification", several columns give a "multitask" target. If y only `scores` a
        model, a column may be without any value.
        """
        if task not in TASKS:
            raise ValueError(f"task must be one of {show(TASKS)}, got {task!r}.")
        columns, flat = _read(y, task, n_rows, keep, scores)
        if task in _OUTCOMES:
            return cls(task, None, 1, True), _OUTCOMES[task](columns)
        if task == REGRESSION:
            return cls(task, None, len(columns), flat), _numbers(columns)
        tasks = tuple(map(cls._of_labels, columns))
        is_single = flat or (task == CLASSIFICATION and len(tasks) == 1)
        target = tasks[0] if is_single else cls._of_tasks(tasks)
        if task == CLASSIFICATION and target.has_only_flags:  # A constant label has both too.
            flags = cls(CLASSIFICATION, labels.flags_like(target.classes_by_task), 2, True)
            target = cls._of_tasks((flags,) * len(tasks), is_multilabel=True)
        return target, target._encode_columns(columns)

    def encode(self, y: Any, n_rows: int, keep: np.ndarray | None = None) -> np.ndarray:
        """Encode the y of an evaluation set or of a warm start."""
        return self._encode_columns(_read(y, self.task, n_rows, keep)[0])

    def check_width(self, n_columns: int) -> None:
        if n_columns != self.n_columns:
            raise ValueError(
                f"y has {n_columns} target(s), but the training data had {self.n_columns}."
            )

    def probabilities(self, by_class: np.ndarray) -> Any:
        """(rows, all tasks' classes), in the form of `predict_proba`."""
        if self.is_multilabel:
            return np.ascontiguousarray(by_class[:, 1::2])
        return labels.by_task(self.classes_by_task, by_class)

    def class_texts(self) -> list[Any]:
        """The classes in a form that does not depend on their dtype; a list for each task."""
        if self.classes is None:
            return [task.class_texts() for task in self.tasks]
        return [canonical_text(label) for label in self.classes]

    def to_json(self) -> dict[str, Any]:
        classes = None if self.classes is None else labels.to_json(self.classes)
        return vars(self) | {"classes": classes, "tasks": [task.to_json() for task in self.tasks]}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Target:
        classes = None if state["classes"] is None else labels.from_json(state["classes"])
        tasks = tuple(map(cls.from_json, state["tasks"]))
        is_multilabel = state.get("is_multilabel", False)
        return cls(state["task"], classes, state["n_outputs"], state["flat"], tasks, is_multilabel)

    @classmethod
    def _of_tasks(cls, tasks: tuple[Target, ...], is_multilabel: bool = False) -> Target:
        n_classes = sum(each.n_outputs for each in tasks)
        return cls(MULTITASK, None, n_classes, False, tasks, is_multilabel)

    @classmethod
    def _of_labels(cls, column: Column) -> Target:
        shares = workers.gather((labels.distinct([column.distinct_values]), len(column.values)))
        classes = labels.distinct([share for share, _ in shares])
        if not column.declared:
            _refuse_continuous(classes, sum(n_values for _, n_values in shares))
        return cls(CLASSIFICATION, classes, len(classes), True)

    def _encode_columns(self, columns: list[Column]) -> np.ndarray:
        if self.task in _OUTCOMES:
            return _OUTCOMES[self.task](columns)
        self.check_width(len(columns))
        if self.is_classification:
            return self._indices(columns[0])
        if not self.tasks:
            return _numbers(columns)
        return np.hstack([task._indices(c) for task, c in zip(self.tasks, columns, strict=True)])

    def _indices(self, column: Column) -> np.ndarray:
        index = {text: position for position, text in enumerate(self.class_texts())}
        texts, codes = column.factorize()
        if new := sorted(text for text in texts if text not in index):
            raise ValueError(
                f"{column.label} holds classes that the training data did not: {show(new)}. "
                f"The known classes are {show(list(index), 10)}."
            )
        return column.spread(np.array([index[text] for text in texts], np.float64)[codes])[:, None]


def _read(
    y: Any, task: str, n_rows: int, keep: np.ndarray | None, scores: bool = False
) -> tuple[list[Column], bool]:
    """The columns of y, and whether y was 1-D."""
    # The wording is scikit-learn's where its estimator checks look for it.
    if y is None:
        raise ValueError(f"A {task} model requires y to be passed, but the target y is None.")
    y = y.toarray() if sparse.issparse(y) else y  # It is encoded densely, and keeps its dtype so.
    table = Columns(outcomes.without_fields(y) if task == SURVIVAL else y, "y")
    shape = table.shape
    flat = len(shape) == 1
    if not flat and (len(shape) != 2 or shape[1] == 0):
        raise ValueError(f"y must have shape (rows,) or (rows, targets), got {shape}.")
    if shape[0] != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {shape[0]}.")
    if task == CLASSIFICATION and shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass y with shape (rows,).",
            DataConversionWarning,
            stacklevel=3,
        )
    columns = table.read_all(keep)
    if task in _OUTCOMES or len(columns) == 1:
        for column in columns:
            _refuse_rows(column.n_missing, f"missing value(s) (NaN or null) in {column.label}")
        return columns, flat
    n_values = np.sum(workers.gather([len(column.values) for column in columns]), 0)
    if not scores and not n_values.all():
        raise ValueError(f"There is no value in {columns[n_values.argmin()].label}.")
    is_bare = ~np.any([column.present for column in columns], 0)
    _refuse_rows(int(is_bare.sum()), "row(s) of y with only missing values (NaN or null)")
    return columns, flat


def _refuse_rows(n_rows: int, fault: str) -> None:
    if n_rows:
        raise ValueError(
            f"Found {n_rows} {fault}. "
            "Every row needs a target: drop those rows or give them weight 0."
        )


def _numbers(columns: list[Column]) -> np.ndarray:
    for column in columns:
        if column.kinds - {"number"}:
            raise ValueError(
                f"A regression target must be numbers, but {column.label} holds "
                f"{column.examples(other_than='number')}."
            )
    numbers = [column.numbers() for column in columns]
    return numbers[0][:, None] if len(numbers) == 1 else np.column_stack(numbers)


def _refuse_continuous(classes: np.ndarray, n_values: int) -> None:
    if len(classes) <= min(_MAX_FRACTIONAL_CLASSES, n_values // 2):
        return
    for label in classes:
        if kind_of(label.__class__) == "number" and label != int(label):
            raise ValueError(
                f"Unknown label type: continuous. y has {len(classes)} distinct values in "
                f"{n_values} rows, such as {label}. Use a regressor, or pass the labels as text."
            )
