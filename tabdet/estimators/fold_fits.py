"""What `cross_validate` must know of an estimator, which need not be tabdet's, to fit it."""

from __future__ import annotations

import inspect
from typing import Any

from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from tabdet.estimators.base import TableEstimator
from tabdet.table.columns import Columns
from tabdet.table.table import Rows
from tabdet.table.target import CLASSIFICATION, MULTITASK, RANKING, REGRESSION, SURVIVAL


def final_step(estimator: Any) -> Any:
    return final_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def is_own(estimator: Any) -> bool:
    return isinstance(final_step(estimator), TableEstimator)


def task_of(estimator: Any, y: Any) -> str:
    """Of other libraries, it takes only classifiers, regressors and searches."""
    final = final_step(estimator)
    if isinstance(final, TableEstimator) and final._task is not None:
        return final._task
    if hasattr(final, "refit"):  # A search has no tag for these two tasks.
        searched = getattr(final_step(getattr(final, "estimator", None)), "_task", None)
        if searched in (RANKING, SURVIVAL):
            return searched
    has_tags = hasattr(final, "__sklearn_tags__") and not isinstance(final, type)
    if not has_tags or not (is_classifier(final) or is_regressor(final)):
        raise ValueError(
            "estimator must be a scikit-learn classifier or regressor, or a Pipeline that ends in "
            f"one, not {estimator!r}."
        )
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError(
            f"This {type(final).__name__} takes a precomputed kernel or distances, but "
            "cross_validate splits only the rows of X. Pass the columns themselves."
        )
    if is_regressor(final):
        return REGRESSION
    return MULTITASK if Columns(y, "y").shape[1:] > (1,) else CLASSIFICATION


def refuse_hidden_time(estimator: Any) -> None:
    """Shuffled folds would let a forecaster within a search or an ensemble see the future."""
    for name, part in estimator.get_params().items():
        if isinstance(part, TableEstimator) and getattr(part, "time_column", None) is not None:
            raise ValueError(
                f"{name}__time_column lies within a {type(final_step(estimator)).__name__}, where "
                "it cannot order the folds. Pass cv as a TimeSeriesSplit, or as the splits from "
                "cross-validating that model alone."
            )


def fit_keywords(estimator: Any, rows: Rows) -> dict[str, str]:
    """For each part of `rows` that `fit` is to get beside X and y, the keyword that takes it."""
    final, keywords = final_step(estimator), {}
    for name in ("sample_weight", "offset", "groups"):
        if getattr(rows, name) is None:
            continue
        keyword = _keyword(estimator, name)
        if name == "offset" and "offset" not in inspect.signature(final.predict).parameters:
            keyword = None
        if keyword is not None:
            keywords[name] = keyword
        elif name != "groups":  # Those are honoured by the folds.
            raise ValueError(
                f"{name} was given, but {type(final).__name__} does not take it. Leave it out, and "
                "for the same folds pass another result's splits as cv."
            )
    return keywords


def fit_fold(estimator: Any, keywords: dict[str, str], rows: Rows) -> Any:
    model = clone(estimator)
    extras = {keyword: getattr(rows, name) for name, keyword in keywords.items()}
    # Keywords with a step's name work only without metadata routing.
    is_routed = get_config()["enable_metadata_routing"] and not any("__" in k for k in extras)
    fit = config_context(enable_metadata_routing=is_routed)(model.fit)
    if not is_own(model):
        fit(rows.X, rows.y, **extras)
        return model
    final = final_step(model)
    verbose, final.verbose = final.verbose, 0  # One bar counts the folds instead.
    fit(rows.X, rows.y, **extras)
    final.verbose = verbose
    return model


def _keyword(estimator: Any, name: str) -> str | None:
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return (inner := _keyword(last, name)) and f"{step}__{inner}"
    if has_fit_parameter(estimator, name):
        return name
    if inspect.getfullargspec(inspect.unwrap(estimator.fit)).varkw is None:
        return None
    if name == "groups":  # A search keeps them for its own splitter.
        splitter = get_routing_for_object(getattr(estimator, "cv", None))
        return name if splitter.consumes("split", [name]) else None
    # `**params` may swallow anything, so it counts only in a wrapper of estimators that take it.
    wrapped = [getattr(estimator, each, None) for each in ("estimator", "regressor")]
    wrapped += [each[1] for each in getattr(estimator, "estimators", ())]
    found = {_keyword(each, name) for each in wrapped if hasattr(each, "fit")}
    return found.pop() if len(found) == 1 else None
