"""A name for a run: equal only where the data and all that steers learning are equal."""

from __future__ import annotations

import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from os.path import normcase
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from torch import Tensor

from tabdet.learning.prepare import Setup
from tabdet.settings import values_of
from tabdet.version import __version__

_LIBRARIES = tuple(normcase(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))
_READS_A_GLOBAL = "LOAD_GLOBAL", "LOAD_NAME"


def run_name(setup: Setup, limits: Any) -> str:
    """`limits` are the trainer's. Every worker must call this."""
    data, family = setup.data, setup.recipe.family
    # A splitter picks rows by position, so what counts is the rows that it picked.
    masks = [mask for fold in data.folds for mask in fold if mask is not None]
    parts = [
        setup.recipe.task,
        setup.origin | {"versions": None},
        list(data.eval_sets),
        setup.encoding.describe(),
        setup.encoding.schema.ordered,
        values_of(setup.settings) | {"inner_cv": None},
        [data.table.digest(mask) for mask in masks],
        limits,
    ]
    return f"{family.title.lower()}-{__version__}-{_digest(parts, {})[:20]}"


def _digest(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    """Text that is the same in another process, and changes when a user edits a function.

    `joblib.hash` sees only a function's name, and refuses a lambda.
    """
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
        case Tensor():
            return [value.numpy(force=True)]
        case np.ndarray() | np.generic() if value.dtype != object:
            return [joblib.hash(value)]
        case BaseEstimator() if hasattr(value, "_settings"):  # a blend's candidate, or its encoder
            encoder = getattr(value, "pretrainer", None)
            return type(value).__name__, values_of(value._settings), encoder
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
            used = {name: value.__globals__.get(name) for name in _globals(value.__code__)}
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__
            return value.__code__, defaults, cells, used, vars(value)
    try:  # What pickle would keep of it, such as slots or a date's fields.
        kept = value.__reduce_ex__(2)
    except TypeError:  # a lock or an open file
        return [type(value)]
    if isinstance(kept, str):
        return [kept]
    return type(value), [list(each) if isinstance(each, Iterator) else each for each in kept]


def _globals(code: CodeType) -> set[str]:
    """The global names that code reads. `co_names` has attributes too, such as `log` in `x.log`."""
    own = {each.argval for each in dis.get_instructions(code) if each.opname in _READS_A_GLOBAL}
    return own.union(*(_globals(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_from_a_library(value: Any) -> bool:
    module = sys.modules.get(value.__module__ or "")
    if module is None or module.__name__ == "__main__":
        return False
    path = getattr(module, "__file__", None)
    is_installed = path is None or normcase(path).startswith(_LIBRARIES)  # Windows: Lib or lib
    return is_installed or module.__name__.startswith("tabdet.")
