"""A user's function as a metric."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from inspect import Signature
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from tabdet.objectives.signatures import groups_of, signature_of
from tabdet.objectives.truth import HIGHER, LOWER, UNKNOWN, Metric, Score, Truth
from tabdet.parallel import workers
from tabdet.table import runs
from tabdet.table.target import Target

# Of y (rows, columns), predictions (rows, targets or classes), weights, and any `groups` by name.
OfAllRows = Callable[..., Any]
# What a third argument is called if it is meant for the weights, or is there to drop them.
_NAME_OF_WEIGHTS = re.compile(r"_*(|unused|ignored?|(s|sample_?|row_?)?w(|t|gt|eight)s?)", re.I)


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", "<unnamed>")
    return "metric" if name.startswith("<") else name


def stated_sign(function: Any) -> int:
    stated = getattr(function, "higher_is_better", None)
    return UNKNOWN if stated is None else HIGHER if stated else LOWER


def takes_tensors(function: Any) -> bool:
    """Whether its signature says so."""
    return _binds_three(function) and not may_take_either(function)


def may_take_either(function: Any) -> bool:
    """For (y_true, y_pred, k=1). That is scikit-learn's form, but release 0.1 passed it tensors.
    A third argument such as miss_weight is taken to be meant for the weights."""
    option = _option_for_weights(signature := signature_of(function))
    if signature is None or option is None or "weight" in option:
        return False
    return next(iter(signature.parameters)) == "y_true" and _binds_three(function)


def warn_of_option(function: Any) -> None:
    """Release 0.1 passed the weights as the third argument, so the function still gets them."""
    if option := _option_for_weights(signature_of(function)):
        warnings.warn(
            f"The metric {name_of(function)!r} gets the rows' weights as its third argument, "
            f"{option!r}. If that is an option, put a * before it; else name it weight.",
            stacklevel=1,
        )


def _binds_three(function: Any) -> bool:
    """Whether it can be called as (y, prediction, weight), and with any groups."""
    if (signature := signature_of(function)) is None:
        return True
    try:
        signature.bind_partial(0, 0, 0, **dict.fromkeys({"groups"} & set(signature.parameters)))
    except TypeError:
        return False
    return True


def _option_for_weights(signature: Signature | None) -> str | None:
    """The name of the third argument, if that looks like an option and not like weights."""
    if signature is None or len(signature.parameters) < 3:
        return None
    third = list(signature.parameters.values())[2]
    is_option = isinstance(third.default, Real | str) and not _NAME_OF_WEIGHTS.fullmatch(third.name)
    return third.name if is_option else None


def from_tensors(function: Any, target: Target) -> Metric:
    def call(y: Tensor, predicted: Tensor, weight: Tensor, **groups: Tensor) -> Any:
        if target.is_classification:
            y = y[:, 0].long()
        elif target.flat:  # Survival has two columns of y.
            y, predicted = y.squeeze(1), predicted[:, 0]
        try:
            return function(y, predicted, weight, **groups)
        except Exception as error:
            error.add_note(
                f"This metric was given tensors: y {tuple(y.shape)}, the prediction "
                f"{tuple(predicted.shape)} and the weights. For labels and NumPy arrays, wrap it "
                "in scikit-learn's make_scorer."
            )
            raise

    # It may look up more about the rows of an eval_set by their positions, so they keep them.
    return of_all_rows(
        name_of(function), call, stated_sign(function), groups_of(function), sorts=False
    )


def of_all_rows(
    name: str, call: OfAllRows, sign: int, groups: str | None, *, sorts: bool = True
) -> Metric:
    """Every worker calls it with the rows of all. If it `sorts` them by key, as it does within
    groups, even its float sums depend neither on the input order nor on the workers."""

    def on(truth: Truth) -> Score:
        order, extras = torch.arange(workers.count(len(truth.weight))), {}
        if sorts or (groups and truth.groups is not None):
            order = workers.concatenate(truth.keys()).argsort(stable=True)
        order = order.to(truth.y.device)
        if groups and truth.groups is not None:
            hashes, by_group = workers.concatenate(truth.groups)[order].sort(stable=True)
            order = order[by_group]
            extras["groups"] = runs.numbers(hashes)
        elif groups == "needed":
            raise ValueError(
                f"The metric {name!r} takes groups, so it needs groups= for the training rows. "
                "An eval_set then is (X, y, weight, offset, groups)."
            )
        y, weight = (workers.concatenate(each)[order] for each in (truth.y.T, truth.weight))

        def score(predicted: Tensor) -> float:
            predicted = workers.concatenate(predicted.T)[order]
            copies = {key: each.clone() for key, each in extras.items()}  # It may write to them.
            return _as_number(call(y.clone(), predicted, weight.clone(), **copies), name)

        return score

    return Metric(name, on, sign, takes_groups=groups is not None)


def _as_number(result: Any, name: str) -> float:
    try:
        return float(result)
    except (TypeError, ValueError, RuntimeError):
        shape = f" of shape {tuple(result.shape)}" if hasattr(result, "shape") else ""
        raise ValueError(
            f"The metric {name!r} must return one number, not a {type(result).__name__}{shape}."
        ) from None
