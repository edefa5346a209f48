"""What `--model` chooses from. The options are the estimators' settings, read from their fields."""

from __future__ import annotations

import inspect
from dataclasses import Field, fields
from typing import Any, ClassVar

import tabdet
from tabdet.cli.parsing import listing
from tabdet.estimators.base import TableEstimator

_PRETRAINER = "The file of an encoder to fine-tune, from `tabdet pretrain`."


def _as_yaml(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


class _Choice:
    """Holds the settings of a family until the data shows which of its estimators is meant."""

    estimators: ClassVar[dict[str | None, type]] = {}  # by task
    settings: dict[str, Any]

    def __init_subclass__(cls) -> None:
        def __init__(self: _Choice, **settings: Any) -> None:
            self.settings = settings

        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        for name, each in cls.fields().items():
            parameters.append(
                inspect.Parameter(name, keyword, default=_as_yaml(each.default), annotation=Any)
            )
        vars(__init__)["__signature__"] = inspect.Signature(parameters)
        cls.__init__ = __init__  # type: ignore[method-assign, assignment]

    @classmethod
    def fields(cls) -> dict[str, Field[Any]]:
        """How a fit runs is up to the trainer, so those fields are left out."""
        running = {each.name for each in fields(TableEstimator)}
        found = [each for kind in reversed(cls.estimators.values()) for each in fields(kind)]
        return {each.name: each for each in found if each.name not in running}

    @classmethod
    def help(cls) -> str:
        rows = []
        for name, each in sorted(cls.fields().items()):
            description = _PRETRAINER if name == "pretrainer" else each.metadata["description"]
            default = "null" if each.default is None else _as_yaml(each.default)
            rows.append((f"--model.{name}", f"{description} (default: {default})"))
        return listing(rows)


class Family(_Choice):
    pass


class Boost(Family):
    """Gradient-boosted trees."""

    estimators: ClassVar = {
        "classification": tabdet.BoostClassifier,
        "regression": tabdet.BoostRegressor,
    }


class TabNet(Family):
    """A TabNet, from scratch or from a pretrained encoder."""

    estimators: ClassVar = {
        "classification": tabdet.TabNetClassifier,
        "regression": tabdet.TabNetRegressor,
        "multitask": tabdet.TabNetMultiTaskClassifier,
    }


class SoftForest(Family):
    """Boosted trees, softened and trained on by gradient descent."""

    estimators: ClassVar = {
        "classification": tabdet.SoftForestClassifier,
        "regression": tabdet.SoftForestRegressor,
    }


class Pretrainer(_Choice):
    """A TabNet encoder."""

    estimators: ClassVar = {None: tabdet.TabNetPretrainer}


FAMILIES: dict[str, type[Family]] = {each.__name__: each for each in (Boost, TabNet, SoftForest)}


def build(family: type[_Choice], task: str | None, settings: dict[str, Any]) -> Any:
    if task not in family.estimators:
        raise ValueError(
            f"{family.__name__} predicts one column of classes. For several, use TabNet."
        )
    kind = family.estimators[task]
    own, known = {each.name for each in fields(kind)}, family.fields()
    for name in [name for name in settings if name not in own]:
        if settings[name] != known[name].default:
            raise ValueError(f"--model.{name} is not for {task}. To change that, pass --data.task.")
    return kind(**{name: value for name, value in settings.items() if name in own})
