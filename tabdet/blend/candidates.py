"""Reading the setting `estimators`, and which settings a blend shares with its candidates."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import chain, count
from typing import Any, NamedTuple

from tabdet.blend.model import BLENDABLE
from tabdet.learning.family import Family
from tabdet.learning.interactions import has_stumps
from tabdet.learning.prepare import Recipe
from tabdet.objectives.signatures import couples_rows
from tabdet.settings import check, values_of
from tabdet.tabnet.learner import PRETRAINING, TABNET
from tabdet.tabnet.settings import PretrainSettings
from tabdet.trees.learner import BOOST

_FOLD_SIZES = "n_members", "validation_fraction"
# Other tools read these from the blend itself, so it cannot take them from its candidates.
_COLUMN_ROLES = "time_column", "offset_column"
# All candidates have one table and one set of folds, which these settings decide.
OF_THE_BLEND = (
    *_FOLD_SIZES,
    *_COLUMN_ROLES,
    *("categorical_features", "date_features", "text_features", "n_crosses"),
    *("inner_cv", "monotonic_cst", "interaction_cst"),
)


class Candidate(NamedTuple):
    name: str
    family: Family
    changes: dict[str, Any]  # the settings that it gives; the others are defaults, or the blend's
    pretrainer: Any  # None, a fitted `TabNetPretrainer`, or the `changes` of one to be fitted

    @property
    def encoder(self) -> Any:
        """The `Fitted` of a fitted pretrainer, or None."""
        return getattr(self.pretrainer, "_fitted", None)


def read(entries: Sequence[Any], task: str | None) -> list[Candidate]:
    """Names that repeat are numbered."""
    candidates: list[Candidate] = []
    for at, entry in enumerate(entries):
        try:
            each = _candidate(entry, task)
        except ValueError as error:
            raise ValueError(f"In estimators[{at}]: {error}") from None
        names = chain([each.name], (f"{each.name} {number}" for number in count(2)))
        name = next(name for name in names if all(name != other.name for other in candidates))
        candidates.append(each._replace(name=name))
    return candidates


def reconciled(recipe: Recipe) -> Recipe:
    """The blend takes a setting on which all of the user's candidates agree, and their fitted
    pretrainer, whose columns it must then have."""
    check(settings := recipe.settings)
    if settings.estimators is None:
        return recipe
    candidates = read(settings.estimators, recipe.task)
    given = _not_at_defaults(settings)
    agreed = {
        name: value
        for name, value in candidates[0].changes.items()
        if hasattr(settings, name) and name not in (*given, *_COLUMN_ROLES, "random_state")
        if all(_is_same(each.changes.get(name, ...), value) for each in candidates)
    }
    settings = replace(settings, **agreed)
    for each in candidates:
        _check_shared(each, settings)
    encoders = [each.encoder for each in candidates if each.encoder]
    if len({encoder.fingerprint for encoder in encoders}) > 1:
        raise ValueError("The estimators share one encoding, so they need one fitted pretrainer.")
    is_additive = all(has_stumps(each.changes) for each in candidates)
    encoder = next(iter(encoders), None)
    return recipe._replace(settings=settings, pretrained=encoder, is_additive=is_additive)


def able(candidates: list[Candidate], settings: Any, is_constrained: bool) -> list[Candidate]:
    """Without those that cannot honour the blend's settings."""
    needs = {
        "monotonic_cst": is_constrained,
        "interaction_cst": settings.interaction_cst is not None,
        "a loss that takes groups": couples_rows(settings.loss),
    }
    if not (need := " and ".join(name for name, is_needed in needs.items() if is_needed)):
        return candidates
    kept = [each for each in candidates if each.family is BOOST]
    if not kept:
        raise ValueError(f"Only boosting can honour {need}, but estimators has no boosted model.")
    if settings.estimators is not None and len(kept) < len(candidates):
        names = ", ".join(each.name for each in candidates if each.family is not BOOST)
        warnings.warn(
            f"Only boosting can honour {need}. The blend leaves out {names}.", stacklevel=1
        )
    return kept


def _candidate(entry: Any, task: str | None) -> Candidate:
    if isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], str):
        return _candidate(entry[1], task)._replace(name=entry[0])
    given = {"model": entry} if isinstance(entry, str) else _as_dict(entry, task)
    model = given.pop("model", None)
    if not isinstance(model, str) or model not in BLENDABLE:
        raise ValueError(
            f"A candidate must be one of {', '.join(BLENDABLE)}, not {model or entry!r}."
        )
    family, name = BLENDABLE[model], str(given.pop("name", model))
    pretrainer = given.pop("pretrainer", None) if family is TABNET else None
    if pretrainer is not None and not _is_fitted(pretrainer):
        own = _as_dict(pretrainer, None)
        if own.pop("model", PRETRAINING.name) != PRETRAINING.name:
            raise ValueError(f"pretrainer must be a TabNetPretrainer, not {pretrainer!r}.")
        pretrainer = _checked(own, PretrainSettings)
    return Candidate(name, family, _checked(given, family.tasks[task][0]), pretrainer)


def _as_dict(entry: Any, task: str | None) -> dict[str, Any]:
    if isinstance(entry, Mapping):
        return dict(entry)
    if isinstance(entry, type) or not hasattr(entry, "_family"):
        return {"model": entry}
    if entry._task != task:
        raise ValueError(f"A {type(entry).__name__} is not for {task or 'pretraining'}.")
    pretrainer = {"pretrainer": entry.pretrainer} if entry._family is TABNET else {}
    return {"model": entry._family.name, **_not_at_defaults(entry._settings), **pretrainer}


def _is_fitted(pretrainer: Any) -> bool:
    return getattr(pretrainer, "_family", None) is PRETRAINING and hasattr(pretrainer, "_fitted")


def _not_at_defaults(settings: Any) -> dict[str, Any]:
    values, defaults = values_of(settings), type(settings)()
    return {name: v for name, v in values.items() if not _is_same(v, getattr(defaults, name))}


def _checked(values: dict[str, Any], kind: type) -> dict[str, Any]:
    if unknown := sorted(set(values) - {each.name for each in fields(kind)}):
        raise ValueError(f"This model has no setting {unknown[0]!r}.")
    check(kind(**values))
    # A candidate's seed is never drawn. Without one, it has the blend's.
    return {name: v for name, v in values.items() if name != "random_state" or v is not None}


def _is_same(first: Any, second: Any) -> bool:
    """`==` would compare arrays by element, and splitters by identity."""

    def comparable(value: Any) -> Any:
        if hasattr(value, "items"):
            return dict(value.items())
        if isinstance(value, set | frozenset):
            return value
        if isinstance(value, Iterable) and not isinstance(value, str):
            return list(map(comparable, value))
        return repr(value) if hasattr(value, "split") else value

    return bool(comparable(first) == comparable(second))


def _check_shared(candidate: Candidate, settings: Any) -> None:
    pretraining = candidate.pretrainer if isinstance(candidate.pretrainer, dict) else {}
    for name, value in (pretraining | candidate.changes).items():
        if name not in OF_THE_BLEND or _is_same(value, getattr(settings, name)):
            continue
        message = f"All candidates have the blend's {name}, but {candidate.name} has {value!r}"
        if name not in _FOLD_SIZES:
            raise ValueError(f"{message}. Set it on the blend.")
        warnings.warn(f"{message}, which is ignored.", stacklevel=1)
