"""What `--model` chooses from. The options are the estimators' settings, read from their fields."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import Field, fields
from inspect import Parameter, Signature
from typing import Any, ClassVar

from tabdet import families as registry
from tabdet.cli.parsing import listing
from tabdet.estimators.base import TableEstimator
from tabdet.table.target import CLASSIFICATION, MULTITASK

_PRETRAINER = "The file of an encoder to fine-tune, from `tabdet pretrain`."
_IN_YAML = {"None": "null", "True": "true", "False": "false"}


def _as_yaml(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _described(setting: Field[Any]) -> str:
    """Its purpose, range and default, in YAML's words."""
    text = f"{setting.metadata['description']} It must be {setting.metadata['rule'].wording}."
    text = _PRETRAINER if setting.name == "pretrainer" else text
    text += f" (default: {_as_yaml(setting.default)})"
    return re.sub(r"\b(None|True|False)\b", lambda word: _IN_YAML[word[0]], text)


class _Choice:
    """Holds the settings of a family until the data shows which of its estimators is meant."""

    estimators: ClassVar[dict[str | None, type]]  # by task
    settings: dict[str, Any]

    @classmethod
    def fields(cls) -> dict[str, Field[Any]]:
        """How a fit runs is up to the trainer, so those fields are left out."""
        running = {each.name for each in fields(TableEstimator)}
        found = [each for kind in reversed(cls.estimators.values()) for each in fields(kind)]
        return {each.name: each for each in found if each.name not in running}

    @classmethod
    def help(cls) -> str:
        names = sorted(cls.fields())
        return listing((f"--model.{name}", text) for name in names for text in cls._help_on(name))

    @classmethod
    def _help_on(cls, name: str) -> list[str]:
        """A setting that differs by task, such as `loss`, has several entries."""
        tasks = defaultdict[str, list[str]](list)
        for task, kind in cls.estimators.items():
            for each in [each for each in fields(kind) if each.name == name]:
                tasks[_described(each)].append(str(task))
        if len(tasks) == 1:
            return list(tasks)
        return [f"For {' and '.join(own)}. {text}" for text, own in tasks.items()]


class Family(_Choice):
    pass


def _choice(family: Any) -> Any:
    """jsonargparse chooses among the subclasses of `Family`, which it imports from here."""

    def __init__(self: _Choice, **settings: Any) -> None:
        self.settings = settings

    estimators = {task: family.estimator(task) for task in family.tasks}
    members = {"__init__": __init__, "__doc__": family.summary, "estimators": estimators}
    choice: Any = type(family.name, (_Choice if None in estimators else Family,), members)
    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)] + [
        Parameter(name, Parameter.KEYWORD_ONLY, default=_as_yaml(each.default), annotation=Any)
        for name, each in choice.fields().items()
    ]
    choice.__init__.__signature__ = Signature(parameters)
    globals()[family.name] = choice
    return choice


FAMILIES = {name: _choice(family) for name, family in registry.FAMILIES.items()}
Pretrainer = FAMILIES.pop("Pretrainer")


def build(family: type[_Choice], task: str | None, settings: dict[str, Any]) -> Any:
    if task == MULTITASK and task not in family.estimators:
        task = CLASSIFICATION
    if task not in family.estimators:
        raise ValueError(f"{family.__name__} is not for {task}.")
    kind = family.estimators[task]
    own, known = {each.name for each in fields(kind)}, family.fields()
    for name in [name for name in settings if name not in own]:
        if settings[name] != known[name].default:
            raise ValueError(f"--model.{name} is not for {task}. To change that, pass --data.task.")
    return kind(**{name: value for name, value in settings.items() if name in own})
