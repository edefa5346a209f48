"""Model files: tensors and one JSON header in a safetensors file. Nothing is pickled."""

from __future__ import annotations

import json
import warnings
from contextlib import suppress
from os import PathLike
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import safetensors
import safetensors.torch
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

import tabdet
from tabdet.atomic import replacing
from tabdet.exact.fingerprint import digest
from tabdet.learning.fitted import Fitted
from tabdet.table.offset_columns import OffsetColumns
from tabdet.table.schema import Schema
from tabdet.table.table import Encoding
from tabdet.table.target import Target
from tabdet.trees.spread import Uncertainty

if TYPE_CHECKING:
    from tabdet.estimators.base import TableEstimator

FORMAT = 2
_KEY = "tabdet"


def save(estimator: TableEstimator, path: str | PathLike[str]) -> None:
    tensors: dict[str, Tensor] = {}
    header = {"format": FORMAT, "release": tabdet.__version__, **_describe(estimator, "", tensors)}
    header["checksum"] = digest(header, tensors)
    content = safetensors.torch.save(tensors, {_KEY: json.dumps(header)})
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def load(path: str | PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. It runs no code from the file, and needs no GPU."""
    content = Path(path).read_bytes()
    try:
        tensors = safetensors.torch.load(content)
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"][_KEY])
        version, checksum = header["format"], header.pop("checksum")
        is_newer = version > FORMAT
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is not a tabdet model file, or is cut short or damaged."
        ) from error
    if is_newer:
        raise ValueError(
            f"{path} has format {version}, from tabdet {header.get('release')}. This is tabdet "
            f"{tabdet.__version__}, which reads formats up to {FORMAT}: upgrade it."
        )
    if digest(header, tensors) != checksum:
        raise ValueError(f"{path} is damaged: it has changed since it was saved.")
    return _restore(header, "", tensors)


def _describe(estimator: Any, prefix: str, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The JSON for an estimator. Its tensors are added to `tensors`, under `prefix`."""
    parameters = estimator.get_params(deep=False)
    nested = {
        name: _describe(parameters.pop(name), f"{prefix}{name}/", tensors)
        for name, value in list(parameters.items())
        if isinstance(value, BaseEstimator)
    }
    plain = _plain_items(parameters)
    description = {
        "class": next(c.__name__ for c in type(estimator).__mro__ if _is_ours(c)),
        "parameters": plain,
        "omitted": sorted(set(parameters) - set(plain)),
        "estimators": nested,
    }
    if not estimator.__sklearn_is_fitted__():
        return description
    fitted: Fitted = estimator._fitted
    for name, tensor in (fitted.state_dict() | {"importances": fitted.importances}).items():
        tensors[prefix + name] = tensor.detach().cpu().contiguous().clone()
    target = fitted.encoding.target
    return description | {
        "schema": fitted.encoding.schema.to_json(),
        "offset_columns": fitted.encoding.offset_columns.to_json(),
        "target": None if target is None else target.to_json(),
        "structure": fitted.module.structure,
        "settings": _plain_items(fitted.settings),
        "history": fitted.history,
        "n_iter": fitted.n_iter,
        "scores": fitted.scores,
        "origin": fitted.origin,
    }


def _restore(description: dict[str, Any], prefix: str, tensors: dict[str, Tensor]) -> Any:
    nested = {
        name: _restore(inner, f"{prefix}{name}/", tensors)
        for name, inner in description["estimators"].items()
    }
    parameters = {name: _from_plain(value) for name, value in description["parameters"].items()}
    estimator = getattr(tabdet, description["class"])(**parameters, **nested)
    if description["omitted"]:
        warnings.warn(
            f"A model file holds no objects, so {', '.join(description['omitted'])} of this "
            f"{description['class']} went back to the default. Its predictions are unchanged.",
            stacklevel=3,
        )
    if "schema" not in description:
        return estimator
    module = estimator._module_type(**description["structure"])
    module.load_state_dict(_under(f"{prefix}module.", tensors))
    uncertainty = None
    if state := _under(f"{prefix}uncertainty.", tensors):
        uncertainty = Uncertainty(len(state["unit"]))
        uncertainty.load_state_dict(state)
    target = description["target"] and Target.from_json(description["target"])
    offsets = OffsetColumns.from_json(description.get("offset_columns", [[], None, 0]))
    estimator._fitted = Fitted(
        Encoding(Schema.from_json(description["schema"]), target, offsets),
        module.eval(),
        {name: _from_plain(value) for name, value in description["settings"].items()},
        description["history"],
        description["n_iter"],
        tensors[f"{prefix}importances"].clone(),
        uncertainty,
        description["scores"],
        description["origin"],
    )
    return estimator


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _is_ours(kind: type) -> bool:
    return kind.__name__ in tabdet.__all__ and kind is getattr(tabdet, kind.__name__)


def _plain_items(values: dict[str, Any]) -> dict[str, Any]:
    """Those of the values that are numbers, text, None or containers of these, as JSON."""
    items = {}
    for name, value in values.items():
        with suppress(TypeError):
            items[name] = _to_plain(value)
    return items


def _to_plain(value: Any) -> Any:
    if isinstance(value, torch.device | PurePath):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy and pandas
        value = value.tolist()
    if isinstance(value, tuple):
        return {"tuple": [_to_plain(each) for each in value]}
    if isinstance(value, dict):
        return {"dict": _to_plain(list(value.items()))}
    if isinstance(value, list | range):
        return [_to_plain(each) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError(type(value))


def _from_plain(value: Any) -> Any:
    if isinstance(value, dict) and "dict" in value:
        return dict(_from_plain(value["dict"]))
    if isinstance(value, dict):
        return tuple(map(_from_plain, value["tuple"]))
    return [_from_plain(each) for each in value] if isinstance(value, list) else value
