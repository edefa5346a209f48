"""A name for a run: equal only where the data and all that steers learning are equal."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from tabdet.exact import workers
from tabdet.settings import values_of

_DEEPEST = 12


def run_name(module: Any, limits: Any) -> str:
    """For a module that is set up. `limits` are the trainer's."""
    origin, data = module._origin, module._problem.data
    # A splitter picks rows by position, so what counts is the rows that it picked.
    masks = [mask for fold in data.folds for mask in fold if mask is not None]
    parts = [
        type(module).__name__,
        module._task,
        origin | {"versions": origin["versions"]["tabdet"]},
        list(data.eval_sets),
        module._encoding.describe(),
        values_of(module.settings) | {"inner_cv": None},
        [data.table.digest(mask) for mask in masks],
    ]
    with workers.joined(module._team):
        parts.append(workers.gather(limits)[0])  # The first worker tells the others when to stop.
    return f"{module.title.lower()}-{hashlib.sha256(_described(parts).encode()).hexdigest()[:20]}"


def _described(value: Any, above: tuple[int, ...] = ()) -> str:
    """Text that is the same in another process, and changes when a user edits a function."""
    if isinstance(value, str | bytes | int | float | complex | None):
        return repr(value)
    if isinstance(value, Tensor | np.ndarray | np.generic):
        array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return f"{array.shape}{hashlib.sha256(content).hexdigest()}"
    if id(value) in above or len(above) > _DEEPEST:
        return "..."
    parts = [_described(part, (*above, id(value))) for part in _parts(value)]
    is_unordered = isinstance(value, set | frozenset | Mapping)
    return f"{type(value).__name__}({', '.join(sorted(parts) if is_unordered else parts)})"


def _parts(value: Any) -> Any:
    match value:
        case Mapping():
            return value.items()
        case list() | tuple() | set() | frozenset() | range():
            return value
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case ModuleType():
            return [value.__name__]
        case type() | FunctionType() if _is_from_a_library(value):
            return value.__module__, value.__qualname__
        case type():
            methods = {name: f for name, f in vars(value).items() if isinstance(f, FunctionType)}
            return methods, value.__bases__
        case FunctionType():
            used = {name: value.__globals__.get(name) for name in _names(value.__code__)}
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return (
                value.__code__,
                value.__defaults__,
                value.__kwdefaults__,
                cells,
                used,
                vars(value),
            )
    if hasattr(value, "to_numpy"):
        return value.to_numpy(), list(value.keys() if hasattr(value, "keys") else ())
    return type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None)


def _names(code: CodeType) -> set[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return set(code.co_names).union(*map(_names, inner))


def _is_from_a_library(value: Any) -> bool:
    library = (value.__module__ or "").partition(".")[0]
    return library in ("builtins", "numpy", "scipy", "sklearn", "tabdet", "torch", "torchmetrics")
