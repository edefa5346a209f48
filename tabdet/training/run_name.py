"""A name for a run: equal only where the data and all that steers learning are equal."""

from __future__ import annotations

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

import tabdet
from tabdet.parallel import workers
from tabdet.settings import values_of

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def run_name(module: Any, limits: Any) -> str:
    """For a module that is set up. `limits` are the trainer's."""
    origin, data = module._origin, module._problem.data
    # A splitter picks rows by position, so what counts is the rows that it picked.
    masks = [mask for fold in data.folds for mask in fold if mask is not None]
    parts = [
        type(module).__name__,
        module._task,
        origin | {"versions": None},
        list(data.eval_sets),
        module._encoding.describe(),
        values_of(module.settings) | {"inner_cv": None},
        [data.table.digest(mask) for mask in masks],
    ]
    with workers.joined(module._group):
        parts.append(workers.gather(limits)[0])  # The first worker tells the others when to stop.
    return f"{module.title.lower()}-{tabdet.__version__}-{_digest(parts, {})[:20]}"


def is_of_another_release(name: str, own: str) -> bool:
    """Whether `name` is a run of the same family as `own`. Those of 0.1.0 name no release."""
    family, release, _ = own.split("-")
    return name.startswith(f"{family}-") and not name.startswith(f"{family}-{release}-")


def _digest(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    """Text that is the same in another process, and changes when a user edits a function."""
    if type(value) in (str, bytes, int, bool, float, complex, type(None)):
        return repr(value)
    if id(value) not in seen:
        seen[id(value)] = value, "itself"  # Holding the value keeps its id from being reused.
        parts = [_digest(part, seen) for part in _parts(value)]
        is_unordered = isinstance(value, set | frozenset | Mapping)
        text = f"{type(value).__name__}{sorted(parts) if is_unordered else parts}"
        seen[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
    return seen[id(value)][1]


def _parts(value: Any) -> Any:
    match value:
        case Tensor() | np.ndarray() | np.generic():
            array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
            is_plain = array.dtype != object
            return array.shape, hashlib.sha256(
                array.tobytes()
            ).digest() if is_plain else array.tolist()
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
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
            own = {
                name: each
                for name, each in vars(value).items()
                if isinstance(each, FunctionType) or not name.startswith(("__", "_abc_"))
            }
            return value.__qualname__, own, value.__bases__
        case FunctionType():
            used = {name: value.__globals__.get(name) for name in sorted(_names(value.__code__))}
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return (
                value.__code__,
                value.__defaults__,
                value.__kwdefaults__,
                cells,
                used,
                vars(value),
            )
    try:  # What pickle would keep of it, such as slots or a date's fields.
        kept = value.__reduce_ex__(2)
    except TypeError:  # a lock or an open file
        return [type(value)]
    if isinstance(kept, str):
        return [kept]
    return type(value), [list(each) if isinstance(each, Iterator) else each for each in kept]


def _names(code: CodeType) -> set[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return set(code.co_names).union(*map(_names, inner))


def _is_from_a_library(value: Any) -> bool:
    module = sys.modules.get(value.__module__ or "")
    if module is None or module.__name__ == "__main__":
        return False
    path = getattr(module, "__file__", None)
    return path is None or path.startswith(_LIBRARIES) or module.__name__.startswith("tabdet.")
