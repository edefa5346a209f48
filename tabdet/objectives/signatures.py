"""The arguments that a user's loss or metric takes."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any


def signature_of(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):  # a loss's name, or a built-in function
        return None


def couples_rows(loss: Any) -> bool:
    """Whether it takes `groups`."""
    return (signature := signature_of(loss)) is not None and "groups" in signature.parameters


def groups_of(metric: Any) -> str | None:
    """Whether groups are "needed", "optional", or else not taken."""
    signature = signature_of(metric)
    parameter = signature.parameters.get("groups") if signature else None
    if parameter is None or (isinstance(metric, partial) and "groups" in metric.keywords):
        return None
    if parameter.default is parameter.empty:
        return "needed"
    return "optional" if parameter.default is None else None  # It has groups of its own.
