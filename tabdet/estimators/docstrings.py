"""An estimator's parameters and fitted attributes, as sections of its docstring."""

from __future__ import annotations

import inspect
import re
import textwrap
from dataclasses import Field, fields
from functools import cache
from typing import Any, TypeVar

from tabdet.estimators.base import TableEstimator

Estimator = TypeVar("Estimator", bound=type)

# The settings that users tune most come first. The others follow as they are declared.
_FIRST = (
    *("effort", "estimators", "pretrainer", "pretraining_ratio", "loss", "ndcg_depth"),
    *("n_estimators", "max_epochs", "learning_rate", "boosting_rate", "gate_width"),
    *("max_leaf_nodes", "max_depth", "min_samples_leaf", "l2_regularization"),
    *("n_d", "n_a", "n_steps", "batch_size", "dropout", "weight_decay"),
    *("n_members", "class_weight", "monotonic_cst", "interaction_cst"),
    *("categorical_features", "date_features", "text_features", "time_column", "offset_column"),
    *("validation_fraction", "patience", "stopping_metric", "metrics", "inner_cv", "random_state"),
)
_PLACES = {name: place for place, name in enumerate(_FIRST)}
_OF_THE_RUN = {each.name for each in fields(TableEstimator)}
_EXAMPLES = "\n\nExamples\n"


def documented(estimator: Estimator) -> Estimator:
    """List an estimator's parameters and fitted attributes, in numpydoc's style.

    Parameters come from the fields. Attributes come from the properties whose names end in "_",
    whose docstrings start with a type and a colon.
    """
    settings = sorted(fields(estimator), key=lambda each: _PLACES.get(each.name, len(_PLACES)))
    fitted = [name for name in dir(estimator) if name.endswith("_") and name[0] != "_"]
    sections = {
        "Parameters": [_parameter(each) for each in settings if each.name not in _OF_THE_RUN],
        "Other Parameters": [_parameter(each) for each in settings if each.name in _OF_THE_RUN],
        "Attributes": [_attribute(name, getattr(estimator, name)) for name in fitted],
    }
    text = ["\n".join([title, "-" * len(title), *entries]) for title, entries in sections.items()]
    return with_sections(estimator, text)


def with_sections(estimator: Estimator, sections: list[str]) -> Estimator:
    """They go before the examples."""
    summary, *examples = inspect.cleandoc(estimator.__doc__ or "").partition(_EXAMPLES)
    estimator.__doc__ = "\n\n".join([summary, *sections]) + "".join(examples)
    return estimator


def _parameter(setting: Field[Any]) -> str:
    values = re.sub("^an? ", "", setting.metadata["rule"].wording)
    kind = f"{values}, default={setting.default!r}"
    return _entry(setting.name, kind, setting.metadata["description"])


def _attribute(name: str, attribute: property) -> str:
    kind, _, description = " ".join((attribute.__doc__ or "").split()).partition(": ")
    return _entry(name, kind, description)


@cache  # Estimators share most entries, and wrapping is slow.
def _entry(name: str, kind: str, description: str) -> str:
    wrapped = textwrap.fill(description, 84, break_on_hyphens=False)
    return f"{name} : {kind}\n{textwrap.indent(wrapped, '    ')}"
