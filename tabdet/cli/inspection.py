"""`tabdet inspect`: what a model file holds, and why two fingerprints differ."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import yaml

import tabdet
from tabdet.cli import reports
from tabdet.cli.options import as_typed
from tabdet.cli.parsing import Parser, described
from tabdet.estimators.base import TableEstimator, fitted_of
from tabdet.files.columns import NOUNS
from tabdet.table import levels
from tabdet.table.cells import show

# These and callbacks stop a fit early. Lightning's other options are refused, or change no bit.
_LIMITS = "max_epochs", "max_steps", "max_time", "limit_train_batches", "fast_dev_run"
_STARTS = {"pretrainer": "pretrainer", "warm_start": "model that the fit continued"}


def inspect(arguments: Sequence[str]) -> None:
    parser = Parser(**described("inspect", "MODEL [OTHER] [--print_config]"), print_config=None)
    parser.add_argument("model", type=as_typed, help="A model file.")
    parser.add_argument("other", type=as_typed, nargs="?", help="Another, to compare it with.")
    parser.add_argument(
        "--print_config",
        dest="prints_config",
        action="store_true",
        help="Print only the config that trained the model, for the --config of fit or pretrain.",
    )
    config = parser.parse_args(arguments)
    model = tabdet.load(config.model)
    if config.prints_config:
        if not (record := fitted_of(model).origin.get("command_line")):
            raise ValueError(f"{config.model} was trained in Python, so it holds no config.")
        settings = record["config"]["model"]  # Its seed may be null, so fill in the one used.
        settings.get("init_args", settings)["random_state"] = model.settings_["random_state"]
        print(yaml.safe_dump(record["config"], sort_keys=False, allow_unicode=True), end="")
    elif config.other is None:
        print("\n\n".join(_sections(model)))
    else:
        print(_comparison(config.model, model, config.other, tabdet.load(config.other)))


def _sections(model: Any) -> Iterator[str]:
    fitted = fitted_of(model)
    origin, schema, target = fitted.origin, fitted.encoding.columns, fitted.encoding.target
    record = origin.get("command_line")
    facts = [
        ("fingerprint", model.fingerprint_),
        ("training data", f"{origin['data']} ({origin['n_rows']:,} rows)"),
        *(("validation data", digest) for digest in origin["eval_sets"]),
        *((name, origin[name]) for name in _STARTS if origin[name]),
        ("versions", ", ".join(f"{name} {number}" for name, number in origin["versions"].items())),
    ]
    if not hasattr(model, "leaderboard_"):
        facts.append(("kept", f"{', '.join(map(str, fitted.n_iter))} rounds or epochs, by member"))
    if record:
        facts.append(("file", record["config"]["data"]["path"]))
        facts += [("target", name) for name in record["roles"]["y"]]
    for task in target.each_task if target else ():
        if task.classes is not None:
            facts.append(("classes", show(list(map(str, task.classes)), 10)))
    yield f"{type(model).__name__}\n{reports.aligned(facts)}"
    if hasattr(model, "leaderboard_"):
        yield reports.leaderboard(model)
    if fitted.scores:
        yield f"Validation\n{reports.scores(fitted.scores)}"
    rows, importances = [("column", "read as", "importance", "")], model.feature_importances_
    for at, (noun, kept) in enumerate(zip(_nouns(model), schema.levels, strict=True)):
        name, share = schema.names[at] if schema.names else str(at), importances[at]
        examples = f"{len(kept):,}: {show(levels.named(kept), 3)}" if kept else ""
        rows.append((name, noun, f"{share:.3f}", examples.removesuffix(": ")))
    yield f"Columns\n{reports.aligned(rows)}"
    given = model.get_params(deep=False)
    settings = [
        (name, f"{value!r}" + " (auto)" * (given[name] == "auto" != value))
        for name, value in sorted(fitted.settings.items())
        if name != "estimators"
    ]
    yield f"Settings\n{reports.aligned(settings)}"
    for entry in fitted.settings.get("estimators", ()):
        settings = [(name, repr(value)) for name, value in sorted(entry.items()) if name != "name"]
        yield f"Settings of {entry['name']}\n{reports.aligned(settings)}"


def _nouns(model: Any) -> list[str]:
    """What each column is read as."""
    fitted = fitted_of(model)
    kinds, text = fitted.encoding.columns.kinds, reports.text_columns(fitted)
    return [NOUNS["text" if at in text else kind] for at, kind in enumerate(kinds)]


def _comparison(path: str, first: Any, other_path: str, second: Any) -> str:
    heading = reports.aligned([(path, first.fingerprint_), (other_path, second.fingerprint_)])
    if first.fingerprint_ == second.fingerprint_:
        return f"{heading}\n\nThe fingerprints are equal, and so are all predictions."
    reasons = list(_differences(first, second)) or list(_outside_the_promise(first))
    if not reasons:
        reasons = [
            "something that the files do not record: their data, settings and release agree.",
            "A callback, a trainer's limit or an edit of the module may have changed one.",
            "If not, run `tabdet verify` on both machines.",
        ]
    return "\n  ".join([f"{heading}\n\nThe fingerprints differ because of", *reasons])


def _differences(first: Any, second: Any) -> Iterator[str]:
    a, b = _facts(first), _facts(second)
    for name in [name for name in a if name in b and a[name] != b[name]]:
        yield f"{name}: {a[name]} against {b[name]}"
    schemas = [fitted_of(model).encoding.columns for model in (first, second)]
    if len(schemas[0].kinds) == len(schemas[1].kinds):
        names = [schema.names or range(len(schema.kinds)) for schema in schemas]
        if names[0] != names[1] and set(names[0]) == set(names[1]):
            yield "the order of the columns"
        else:
            nouns = _nouns(first), _nouns(second)
            for at, name in enumerate(map(str, names[0])):
                kinds = [own[at] for own in nouns]
                if kinds[0] != kinds[1]:
                    yield f"how {name!r} was read: {kinds[0]} against {kinds[1]}"
                elif schemas[0].levels[at] != schemas[1].levels[at]:
                    yield f"the categories of {name!r}"
    # A setting that both left at "auto" only reflects another difference, so it is not listed.
    asked = [model.get_params(deep=False) for model in (first, second)]
    for name, value in sorted(first.settings_.items()):
        other = second.settings_.get(name, value)
        if name == "estimators":
            if repr(asked[0][name]) != repr(asked[1].get(name, asked[0][name])):
                yield f"the estimators: {asked[0][name]!r} against {asked[1][name]!r}"
        elif value != other and not all(own[name] == "auto" for own in asked):
            yield f"the setting {name}: {value!r} against {other!r}"


def _facts(model: Any) -> dict[str, Any]:
    fitted = fitted_of(model)
    origin, target = fitted.origin, fitted.encoding.target
    spread = fitted.uncertainty or fitted.sets
    trainer = origin.get("command_line", {}).get("config", {}).get("trainer", {})
    callbacks = re.findall(r"'class_path': '.*?(\w+)'", str(trainer.get("callbacks")))
    return {
        "the kind of model": type(model).__name__,
        "the release": origin["versions"]["tabdet"],
        "the training data": f"{origin['data']} ({origin['n_rows']:,} rows)",
        "the number of columns": model.n_features_in_,
        "the classes": target and target.class_texts(),
        "the validation data": ", ".join(origin["eval_sets"]) or None,
        **{f"the {noun}": origin[name] and origin[name][:16] for name, noun in _STARTS.items()},
        "calibration on fresh rows": bool(spread and spread.is_conformal),
        **{f"--trainer.{name}": trainer.get(name) for name in _LIMITS},
        "--trainer.callbacks": callbacks,
    }


def _outside_the_promise(model: Any) -> Iterator[str]:
    settings = model.settings_
    if any(
        own.get("arithmetic") == "native" for own in (settings, *settings.get("estimators", ()))
    ):
        yield 'arithmetic="native", which differs between machines'
    running = {each.name for each in fields(TableEstimator)} | {"pretrainer"}
    for each in fields(model):
        if each.name not in (*model.settings_, *running):
            yield f"perhaps {each.name}, which was an object that no model file holds"
