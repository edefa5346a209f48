"""What `--model` chooses from. The options are the estimators' settings, read from their fields."""

from __future__ import annotations

import inspect
from dataclasses import Field, fields
from typing import Any, ClassVar

from tabdet import families as registry
from tabdet.cli.parsing import listing
from tabdet.estimators.base import TableEstimator
from tabdet.table.target import MULTITASK

_PRETRAINER = "The file of an encoder to fine-tune, from `tabdet pretrain`."


def _as_yaml(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


class _Choice:
    """Holds the settings of a family until the data shows which of its estimators is meant."""

    estimators: ClassVar[dict[str | None, type]]  # by task
    settings: dict[str, Any]

    def __init_subclass__(cls, family: Any = None) -> None:
        if family is None:
            return
        cls.__doc__, cls.estimators = family.summary, {t: family.estimator(t) for t in family.tasks}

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


def _choice(family: Any) -> Any:
    """jsonargparse chooses among the subclasses of `Family`, which it imports from here."""
    base = _Choice if None in family.tasks else Family
    globals()[family.name] = type(family.name, (base,), {"__module__": __name__}, family=family)
    return globals()[family.name]


FAMILIES = {name: _choice(family) for name, family in registry.FAMILIES.items()}
Pretrainer = FAMILIES.pop("Pretrainer")


def build(family: type[_Choice], task: str | None, settings: dict[str, Any]) -> Any:
    if task not in family.estimators:
        several = "predicts one column of classes. For several, use TabNet"
        raise ValueError(
            f"{family.__name__} {several if task == MULTITASK else f'is not for {task}'}."
        )
    kind = family.estimators[task]
    own, known = {each.name for each in fields(kind)}, family.fields()
    for name in [name for name in settings if name not in own]:
        if settings[name] != known[name].default:
            raise ValueError(f"--model.{name} is not for {task}. To change that, pass --data.task.")
    return kind(**{name: value for name, value in settings.items() if name in own})
