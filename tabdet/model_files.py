"""Model files: tensors and one JSON header in a safetensors file. Nothing is pickled.

A Lightning checkpoint holds the bytes of such a file as one tensor.
"""

from __future__ import annotations

import io
import json
import warnings
import zipfile
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from sklearn.base import BaseEstimator, clone
from torch import Tensor

from tabdet.atomic import replacing
from tabdet.exact.fingerprint import digest
from tabdet.families import FAMILIES
from tabdet.learning.baseline import Baseline
from tabdet.learning.fitted import Fitted
from tabdet.learning.prediction_sets import PredictionSets
from tabdet.learning.prepare import Recipe
from tabdet.learning.uncertainty import Uncertainty
from tabdet.plain_values import from_plain, plain_items
from tabdet.settings import values_of
from tabdet.table.encoding import Encoding
from tabdet.table.offset_columns import OffsetColumns
from tabdet.table.schema import Schema
from tabdet.table.target import Target
from tabdet.trees.forest import Forest
from tabdet.version import __version__

FORMAT = 2
_KEY = "tabdet"
_COUNTS = ".counts"
_TEXT = "utf-8", "surrogatepass"
_ZIP = b"PK\x03\x04"  # how torch's files start


def save(estimator: Any, path: str | PathLike[str]) -> None:
    content = to_bytes(estimator)
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def to_bytes(estimator: Any) -> bytes:
    tensors: dict[str, Tensor] = {}
    header = {"format": FORMAT, "release": __version__, **_describe(estimator, "", tensors)}
    header["checksum"] = digest(header, tensors)
    return safetensors.torch.save(tensors, {_KEY: json.dumps(header)})


def load(path: str | PathLike[str]) -> Any:
    """Read a fitted estimator from a file.

    It runs no code from the file, and needs no GPU.

    Parameters
    ----------
    path : str or path
        A file that an estimator's `save`, the command line or Lightning's `ModelCheckpoint` wrote.

    Returns
    -------
    estimator
        The estimator that was saved, with the same predictions.

    Raises
    ------
    ValueError
        If the file holds no tabdet model, is damaged, or has a newer format than this release
        reads.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_diabetes
    >>> model = tabdet.BoostRegressor(n_members=1).fit(*load_diabetes(return_X_y=True))
    >>> model.save("model.tabdet")
    >>> tabdet.load("model.tabdet").fingerprint_ == model.fingerprint_
    True
    """
    return from_bytes(Path(path).read_bytes(), path)


def from_bytes(content: bytes, path: Any) -> Any:
    try:
        content = _within_checkpoint(content) if content.startswith(_ZIP) else content
        tensors = safetensors.torch.load(content)
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"][_KEY])
        version, checksum = header["format"], header.pop("checksum")
        is_newer = version > FORMAT
    except StopIteration:
        raise ValueError(
            f"{path} is not a tabdet model file, nor a checkpoint that holds one. A checkpoint "
            "holds no model if it is from a checkpoint_dir, from before the first step, or from "
            "tabdet 0.1."
        ) from None
    except Exception as error:  # Damaged bytes can raise anything.
        raise ValueError(
            f"{path} is not a tabdet model file, or is cut short or damaged."
        ) from error
    if is_newer:
        raise ValueError(
            f"{path} has format {version}, from tabdet {header.get('release')}. This is tabdet "
            f"{__version__}, which reads formats up to {FORMAT}: upgrade it."
        )
    if digest(header, tensors) != checksum:
        raise ValueError(f"{path} is damaged: it has changed since it was saved.")
    return _restore(header, "", tensors)


def as_estimator(recipe: Recipe, fitted: Fitted) -> Any:
    parameters, source = values_of(recipe.settings), recipe.family.pretraining
    if source and recipe.pretrained and recipe.pretrained.encoding.target is None:
        parameters["pretrainer"] = encoder = source.estimator(None)(**recipe.pretrained.settings)
        encoder._fitted = recipe.pretrained
    estimator = recipe.family.estimator(recipe.task)(**parameters)
    estimator._fitted = fitted
    return estimator


def _within_checkpoint(content: bytes) -> bytes:
    """torch's files are zip archives with an entry for each tensor. Unpickling the rest instead
    would fail on any object that a user's callback has saved."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = map(archive.read, archive.namelist())
        return next(each for each in entries if each.startswith(b'{"__metadata__"', 8))


def _describe(estimator: Any, prefix: str, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The JSON for an estimator. Its tensors are added to `tensors`, under `prefix`."""
    parameters = estimator.get_params(deep=False)
    nested = {
        name: _describe(parameters.pop(name), f"{prefix}{name}/", tensors)
        for name, value in list(parameters.items())
        if isinstance(value, BaseEstimator)
    }
    places = count()

    def describe_listed(candidate: BaseEstimator) -> dict[str, Any]:
        """A blend never uses what a candidate has learnt, but a clone keeps any encoder."""
        if not hasattr(candidate, "_family"):
            raise TypeError(type(candidate))
        own = f"{next(places)}/"
        return {"place": own, **_describe(clone(candidate), prefix + own, tensors)}

    omitted: list[str] = []
    plain = plain_items(parameters, omitted, describe_listed)
    description = {
        "class": estimator._family.estimator(estimator._task).__name__,
        "parameters": plain,
        "omitted": sorted(set(omitted)),
        "estimators": nested,
    }
    if not estimator.__sklearn_is_fitted__():
        return description
    fitted: Fitted = estimator._fitted
    for name, tensor in (fitted.state_dict() | {"importances": fitted.importances}).items():
        own = _without_padding(name, tensor.detach().cpu())
        tensors |= {prefix + key: each.contiguous().clone() for key, each in own.items()}
    # Levels can be far larger than the 100 MB that a header may have.
    schema = json.dumps(fitted.encoding.schema.to_json(), ensure_ascii=False)
    tensors[f"{prefix}schema"] = torch.frombuffer(bytearray(schema, *_TEXT), dtype=torch.uint8)
    target = fitted.encoding.target
    return description | {
        "offset_columns": fitted.encoding.offset_columns.to_json(),
        "target": None if target is None else target.to_json(),
        "structure": fitted.module.structure,
        "settings": plain_items(fitted.settings, []),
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

    def restore_listed(inner: dict[str, Any]) -> Any:
        return _restore(inner, prefix + inner["place"], tensors)

    parameters = {n: from_plain(v, restore_listed) for n, v in description["parameters"].items()}
    estimator = _estimator_class(description["class"])(**parameters, **nested)
    if description["omitted"]:
        warnings.warn(
            f"A model file holds no objects, so {', '.join(description['omitted'])} of this "
            f"{description['class']} went back to the default. Its predictions are unchanged.",
            stacklevel=4,
        )
    if "structure" not in description:
        return estimator
    schema = description.get("schema")  # as in format 1
    schema = schema or json.loads(tensors[f"{prefix}schema"].numpy().tobytes().decode(*_TEXT))
    module = estimator._family.module(**description["structure"])
    module.load_state_dict(_under(f"{prefix}module.", tensors))
    uncertainty = None
    if state := _under(f"{prefix}uncertainty.", tensors):
        uncertainty = Uncertainty(Forest("log"), len(state["unit"]))
        uncertainty.load_state_dict(state)
    parts: dict[str, Any] = {}
    for name, kind in (("sets", PredictionSets), ("baseline", Baseline)):
        if state := _under(f"{prefix}{name}.", tensors):
            parts[name] = kind()
            parts[name].load_state_dict(state)
    target = description["target"] and Target.from_json(description["target"])
    offsets = OffsetColumns.from_json(description.get("offset_columns", [[], None, 0]))
    estimator._fitted = Fitted(
        Encoding(Schema.from_json(schema), target, offsets),
        module.eval(),
        {name: from_plain(value) for name, value in description["settings"].items()},
        description["history"],
        description["n_iter"],
        tensors[f"{prefix}importances"].clone(),
        uncertainty,
        description["scores"],
        description["origin"],
        **parts,
    )
    return estimator


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    state = {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
    for name in [name.removesuffix(_COUNTS) for name in state if name.endswith(_COUNTS)]:
        counts = state.pop(name + _COUNTS).long()
        is_used = torch.arange(int(counts[-1])) < counts[:-1, None]
        padded = torch.full(is_used.shape, torch.inf, dtype=torch.float64)
        state[name] = padded.masked_scatter_(is_used, state[name])
    return state


def _without_padding(name: str, tensor: Tensor) -> dict[str, Tensor]:
    """The bins' edges as one vector, and with it their number in each row and then the width."""
    if not name.endswith("binner.edges"):
        return {name: tensor}
    is_used = tensor < torch.inf
    counts = torch.cat([is_used.sum(1), torch.tensor([tensor.shape[1]])])
    return {name: tensor[is_used], name + _COUNTS: counts.to(torch.uint8)}


def _estimator_class(name: str) -> Any:
    for family in FAMILIES.values():
        for task, (_, path) in family.tasks.items():
            if path.endswith(f":{name}"):
                return family.estimator(task)
    raise ValueError(f"The file holds a {name}, which this release of tabdet does not know.")
