"""scikit-learn's scorers and metric functions, and any function of their form, as metrics."""

from __future__ import annotations

import inspect
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import sklearn.metrics as stock
from torch import Tensor

from tabdet.exact.elementary import log
from tabdet.exact.primitives import maximum
from tabdet.internals import ScorerParts, scorer_parts
from tabdet.objectives.metric_functions import name_of, of_all_rows, stated_sign, takes_tensors
from tabdet.objectives.signatures import groups_of, signature_of
from tabdet.objectives.truth import HIGHER, Metric
from tabdet.table.target import RANKING, Target

LABELS, PROBABILITIES, DECISIONS = "predict", "predict_proba", "decision_function"
# What a function takes, by the name of its second argument.
_INPUTS = {
    **dict.fromkeys(("y_pred", "labels_pred", "y2"), LABELS),
    **dict.fromkeys(("y_score", "y_prob", "y_proba"), PROBABILITIES),
    "pred_decision": DECISIONS,
}
_OF_PROBABILITIES = stock.log_loss, stock.d2_log_loss_score  # Older releases call these y_pred.
_OF_LISTS = (  # They order the entries of each row of a matrix.
    stock.ndcg_score,
    stock.dcg_score,
    stock.coverage_error,
    stock.label_ranking_average_precision_score,
    stock.label_ranking_loss,
)


class Scorer(NamedTuple):
    """A function of NumPy arrays (y_true, y_pred, **options)."""

    name: str
    function: Any
    options: dict[str, Any]
    inputs: tuple[str, ...]  # the methods of a classifier whose result it takes
    factor: int  # on the function's result
    sign: int

    @property
    def arguments(self) -> dict[str, Any]:
        """The function's, each with its option or else its default."""
        return {
            name: each.default for name, each in _parameters(self.function).items()
        } | self.options

    @property
    def joins_labels(self) -> bool:
        """Whether its score of several labels is no plain mean of each label's."""
        is_pooled = self.arguments.get("average") in ("micro", "samples", "weighted")
        return is_pooled or self.function in _OF_LISTS

    @property
    def has_positive_class(self) -> bool:
        """Whether, of two classes, it scores the one that `pos_label` names."""
        is_binary = self.inputs != (LABELS,) or self.arguments.get("average", "binary") == "binary"
        return is_binary and "pos_label" in self.arguments

    def for_one_label(self) -> Scorer:
        """The "macro" average over several labels is the mean of their "binary" scores."""
        if self.arguments.get("average") != "macro" or self.inputs != (LABELS,):
            return self
        return self._replace(options=self.options | {"average": "binary", "pos_label": None})


@cache
def names() -> dict[str, Any]:
    """scikit-learn's own scorers, with their parts."""
    return {name: scorer_parts(stock.get_scorer(name)) for name in stock.get_scorer_names()}


def is_home_made(choice: Any) -> bool:
    """Whether it is a scorer, and none of scikit-learn's own."""
    return (parts := scorer_parts(choice)) is not None and _stock_name(parts) is None


def read(choice: Any, argument: str) -> Scorer | None:
    """None for a function of tensors."""
    if parts := names()[choice] if isinstance(choice, str) else scorer_parts(choice):
        function, options = _unwrapped(parts.function, parts.options)
        name = choice if isinstance(choice, str) else _stock_name(parts)
        name = name or "neg_" * (parts.factor < 0) + name_of(function)
        return Scorer(name, function, options, parts.methods, parts.factor, HIGHER)
    function, options = _unwrapped(choice, {})
    first, second, *_ = *_parameters(function), None, None
    if first == "estimator":
        raise ValueError(
            f"{choice!r} in {argument} takes a fitted estimator, but a fit in progress has only "
            "predictions. Use a function of those, or what make_scorer returns."
        )
    if not _is_stock(function) and takes_tensors(choice):
        return None
    taken = PROBABILITIES if function in _OF_PROBABILITIES else _INPUTS.get(second or "")
    name, sign = getattr(choice, "__name__", None) and name_of(choice), stated_sign(choice)
    return Scorer(name or name_of(function), function, options, (taken,) if taken else (), 1, sign)


def if_stock_form(choice: Any) -> Scorer | None:
    """None unless it is a scorer, a scorer's name, or one of scikit-learn's functions."""
    if isinstance(choice, str):
        return read(choice, "") if choice in names() else None
    function = _unwrapped(choice, {})[0]
    is_metric = _is_stock(function) and "y_true" in _parameters(function)
    is_read = is_metric or scorer_parts(choice) is not None
    return read(choice, "") if is_read else None


def as_metric(scorer: Scorer, argument: str, target: Target) -> Metric:
    """A target with `tasks` is passed as a matrix of 0 and 1."""
    arguments, taken = scorer.arguments, _input_for(scorer, argument, target)
    options = _options(scorer, target, taken)
    groups = None if "groups" in options else groups_of(scorer.function)
    by_query = target.task == RANKING and scorer.function in _OF_LISTS
    function = partial(scorer.function, **options)
    function = partial(_over_queries, function) if by_query else function

    def call(y: Tensor, predicted: Tensor, weight: Tensor, **extras: Tensor) -> Any:
        # Some functions take weights only in certain modes, so equal ones are left out.
        if "sample_weight" in arguments and (weight != weight[:1]).any():
            extras["sample_weight"] = weight
        try:
            arrays = _arrays(y.cpu(), predicted.cpu(), target, taken, options.get("pos_label"))
            result = function(*arrays, **{n: each.numpy(force=True) for n, each in extras.items()})
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{scorer.name!r} in {argument} failed on NumPy arrays of y and of what {taken} "
                f"gives: {error}"
            ) from error
        return -result if scorer.factor < 0 else result

    return of_all_rows(scorer.name, call, scorer.sign, "needed" if by_query else groups)


def _is_stock(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("sklearn.")


def _stock_name(parts: ScorerParts) -> str | None:
    def comparable(own: ScorerParts) -> tuple[Any, ...]:  # An option may be an array.
        return own.function, repr(sorted(own.options.items())), own.methods, own.factor

    wanted = comparable(parts)
    return next((name for name, own in names().items() if comparable(own) == wanted), None)


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    signature = signature_of(function)
    return dict(signature.parameters) if signature else {}


def _unwrapped(function: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    while isinstance(function, partial) and not function.args:
        function, options = function.func, function.keywords | options
    return function, options


def _input_for(scorer: Scorer, argument: str, target: Target) -> str:
    if not target.has_classes:
        return LABELS
    if not scorer.inputs:
        raise ValueError(
            f"{scorer.name!r} in {argument} does not say whether it takes labels or probabilities. "
            "Name its second argument y_pred or y_proba, or wrap it in scikit-learn's make_scorer."
        )
    # Predictions are probabilities, so a function that takes those or decisions gets them.
    preferred = scorer.inputs[0]
    return PROBABILITIES if preferred != LABELS and PROBABILITIES in scorer.inputs else preferred


def _options(scorer: Scorer, target: Target, taken: str) -> dict[str, Any]:
    """With what a function could not know from rows that lack a class, or from labels of text."""
    arguments, added = scorer.arguments, dict[str, Any]()
    if arguments.get("zero_division") == "warn":  # the same score, without a warning in each round
        added["zero_division"] = 0.0
    if target.classes is None:
        return scorer.options | added
    classes = target.classes.tolist()
    if taken != LABELS and arguments.get("labels", ()) is None:
        added["labels"] = classes
    if len(classes) == 2 and scorer._replace(inputs=(taken,)).has_positive_class:
        positive = arguments["pos_label"]
        if positive not in classes and scorer.options.get("pos_label") is not None:
            raise ValueError(f"{scorer.name!r} has pos_label={positive!r}, but y holds {classes}.")
        added["pos_label"] = positive if positive in classes else classes[1]
    return scorer.options | added


def _arrays(
    y: Tensor, predicted: Tensor, target: Target, taken: str, positive: Any
) -> tuple[np.ndarray, np.ndarray]:
    """As scikit-learn's scorers would get them from a fitted estimator."""
    if not target.has_classes:
        y, predicted = (each.squeeze(1) if target.flat else each for each in (y, predicted))
        return y.numpy(), predicted.numpy()
    if target.tasks:
        if y.isnan().any():
            raise ValueError("It scores all labels together, so none may be missing.")
        classes, predicted = np.arange(2), predicted.view(len(y), -1, 2)
    else:
        classes, y = np.array(target.classes.tolist()), y[:, 0]  # type: ignore[union-attr]
    truth = classes[y.long().numpy()]
    if taken == LABELS:
        return truth, classes[predicted.argmax(-1).numpy()]
    if taken == DECISIONS:
        predicted = log(maximum(predicted, 1e-300))
    if len(classes) != 2:
        return truth, predicted.numpy()
    other, own = predicted.unbind(-1)
    if not target.tasks and positive == classes.tolist()[0]:
        other, own = own, other
    return truth, (own - other if taken == DECISIONS else own).numpy()


def _over_queries(
    function: Any, y: np.ndarray, scores: np.ndarray, groups: np.ndarray, sample_weight: Any = None
) -> float:
    """Queries of one length make a matrix. Those of one row have no order, and are left out."""
    lengths, found, totals = np.bincount(groups)[groups], [], []
    weight = np.ones(len(y)) if sample_weight is None else sample_weight
    for length in np.unique(lengths[lengths > 1]):
        *lists, weights = (
            own[lengths == length].reshape(-1, length) for own in (y, scores, weight)
        )
        found.append(function(*lists, sample_weight=weights.mean(1)))
        totals.append(weights.mean(1).sum())
    return np.average(found, weights=totals) if found else np.nan
