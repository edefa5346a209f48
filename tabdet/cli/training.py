"""`tabdet fit`, `tabdet pretrain` and `tabdet cv`."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from lightning.fabric.utilities.exceptions import MisconfigurationException

import tabdet
from tabdet.cli import families, reports, writing
from tabdet.cli.lightning_cli import TrainingCLI
from tabdet.cli.options import COLUMN_LISTS, COLUMN_SETTINGS, as_interactions
from tabdet.estimators.base import fitted_of, run_with
from tabdet.files import tables
from tabdet.files.file_rows import FileRows
from tabdet.files.options import as_list, entries, task_option
from tabdet.files.source import opened
from tabdet.files.table_file import folded
from tabdet.files.tables import TrainingTable
from tabdet.objectives.losses import LOSSES
from tabdet.parallel.process_group import WorkerError
from tabdet.settings import check
from tabdet.table import levels
from tabdet.table.coded import Coded
from tabdet.table.columns import Frame
from tabdet.table.labels import of_both_flags
from tabdet.table.stored_matrix import StoredColumn
from tabdet.table.target import CLASSIFICATION, MULTITASK, OF_NUMBERS, RANKING, Target
from tabdet.training.progress import showing_passes
from tabdet.training.trainer import Trainer

_PLACES = "accelerator", "devices", "num_nodes", "checkpoint_dir", "checkpoint_interval"


def fit(arguments: Sequence[str], command: str = "fit") -> None:
    cli = TrainingCLI(command, arguments)
    output, data = cli.config["output"], cli.data
    if output is None:
        cli.parser.error("Pass --output, the model file to write")
    _check_output(cli)
    table, model, finish_description = _prepare(cli)
    eval_set = None
    if data.valid_path is not None:
        with opened(data.valid_path) as source:
            eval_set = tuple(tables.read_like(table, source, data))
    rows = table.rows._asdict()
    if table.task is None:
        del rows["offset"]
    if isinstance(table.rows.X.arrays[next(iter(table.readers["X"]))], StoredColumn | Coded):
        # Other workers cannot open the temporary file, and read their own rows.
        files = FileRows(data, inputs=table.readers["X"], already_read=table.rows)
        rows = {"X": files, "y": None}
    with _lightning_refusals():
        model.fit(**rows, eval_set=eval_set)
    if not _is_first_worker(cli):
        return
    finish_description(model)
    model.set_params(callbacks=None, logger=None, verbose=1).save(output)
    if hasattr(model, "leaderboard_"):
        print(f"\n{reports.leaderboard(model)}")
    if model.validation_scores_:
        source_of_rows = data.valid_path or "held-out training rows"
        print(f"\nValidation on {source_of_rows}, as the mean of {len(model.n_iter_)} member(s)")
        print(reports.scores(model.validation_scores_))
    print(f"\nFingerprint {model.fingerprint_}\nSaved {output}")


def pretrain(arguments: Sequence[str]) -> None:
    fit(arguments, "pretrain")


def cv(arguments: Sequence[str]) -> None:
    cli = TrainingCLI("cv", arguments)
    if cli.config["folds"] < 2:
        cli.parser.error("--folds must be at least 2")
    if cli.data.valid_path is not None:
        cli.parser.error("cv validates within each fold, so it takes no --data.valid_path")
    output = cli.config["output"]
    if output is not None and not output.lower().endswith(writing.TABLE_SUFFIXES):
        # The config of a fit names its model file, which must not be overwritten.
        warnings.warn(f"cv writes only .csv, .tsv or .parquet, so not {output}.", stacklevel=1)
        output = None
    if output is not None:
        _check_output(cli)
    table, model, finish_description = _prepare(cli)
    rows = table.rows
    if table.task in OF_NUMBERS and isinstance(rows.y, Frame):  # Scorers need an array.
        rows = rows._replace(y=np.column_stack(list(rows.y.arrays.values())))
    with _lightning_refusals():
        result = tabdet.cross_validate(
            model,
            **rows._asdict(),
            cv=cli.config["folds"],
            scoring=as_list(cli.config["scoring"]) or None,
            random_state=cli.config["seed"],
        )
    if _is_first_worker(cli):
        finish_description(result.models[0])
        print(f"\n{result}")
        if output is not None:
            writing.write([_out_of_fold(table, result)], output)
            print(f"\nWrote the out-of-fold predictions to {output}")


def _out_of_fold(table: TrainingTable, result: Any) -> dict[str, np.ndarray]:
    """With each row's number among the file's data rows, and its fold; both count from 1."""
    row_numbers = np.flatnonzero(table.is_kept) + 1
    folds = np.zeros(len(row_numbers), np.int64)
    for number, (_, test) in enumerate(result.splits, 1):
        folds[test] = number
    names = list(table.readers["y"])
    is_list = isinstance(result.oof_probabilities, list)
    task = CLASSIFICATION if table.task == MULTITASK and not is_list else table.task
    target = Target.infer(table.rows.y, task or "", len(folds))[0]
    if not target.has_classes:
        parts = [{"prediction": own} for own in result.oof_predictions.reshape(len(folds), -1).T]
    else:
        shares = result.oof_probabilities
        shares = list(map(of_both_flags, shares.T)) if target.is_multilabel else shares
        parts = writing.class_columns(target, shares, names, table.label_texts)
    found = {"row": row_numbers, "fold": folds} | writing.by_target(names, parts)
    return {name: values[folds > 0] for name, values in found.items()}


def _check_output(cli: TrainingCLI) -> None:
    inputs = cli.data.path, cli.data.valid_path, cli.settings.get("pretrainer")
    writing.check_output(cli.config["output"], [*inputs, *map(str, cli.config["config"] or ())])


def _prepare(cli: TrainingCLI) -> tuple[TrainingTable, Any, Callable[[Any], None]]:
    """Settings are checked before the data is read, and what was read is printed. Where only a fit
    can tell that, the returned function prints it, given the fitted model."""
    data = cli.data
    for name in ["path"] + ["target"] * (cli.family is not families.Pretrainer):
        if not as_list(getattr(data, name)):
            cli.parser.error(f"Pass --data.{name}")
    settings = _as_in_python(cli.settings)
    running, trainer_options = _split_trainer_options(cli.trainer_options)
    if data.task == "auto" and str(settings.get("loss")) in LOSSES:
        data = replace(data, task=LOSSES[settings["loss"]].task)
    if data.task == RANKING and not as_list(data.groups):
        cli.parser.error("For ranking, pass --data.groups, the column with each row's query")
    of_columns = *COLUMN_SETTINGS, *COLUMN_LISTS, "interaction_cst"
    _check_settings(cli.family, {k: v for k, v in settings.items() if k not in of_columns})
    lists = {}
    for name in COLUMN_LISTS:  # The parser gathers even these words into a list.
        word = settings[name] if isinstance(settings[name], list) else [settings[name]]
        if word in ([None], ["null"]) or (word == ["auto"] and name != "categorical_features"):
            settings[name] = "auto" if word == ["auto"] else None
        else:
            lists[name] = settings[name]

    schema = settings.get("pretrainer") and fitted_of(settings["pretrainer"]).encoding.schema
    with showing_passes(running["verbose"] > 0), opened(data.path) as source:
        table = tables.read_training(source, data, lists, schema, in_memory=cli.command == "cv")
    settings |= table.listed
    for name in set(COLUMN_SETTINGS) & set(settings):
        settings[name] = _as_columns(settings[name], list(table.readers["X"]))
    if "interaction_cst" in settings:
        as_columns = partial(_as_columns, names=list(table.readers["X"]))
        settings["interaction_cst"] = as_interactions(settings["interaction_cst"], as_columns)
    model = families.build(cli.family, table.task, settings).set_params(**running)
    run_with(model, trainer_options, command_line=_record(cli, table))
    describe = partial(reports.training_table, table, data.task == "auto")
    if _may_choose_text(table, model):
        return table, model, lambda fitted: print(describe(reports.text_columns(fitted_of(fitted))))
    if _is_first_worker(cli):
        print(describe(), flush=True)
    return table, model, lambda fitted: None


def _as_in_python(given: dict[str, Any]) -> dict[str, Any]:
    """The settings, with the pretrainer in place of its path, and lists in place of `a,b`."""
    settings = dict(given)
    if settings.get("pretrainer") is not None:
        path = str(settings["pretrainer"])
        settings["pretrainer"] = tabdet.load(path)
        if not isinstance(settings["pretrainer"], tabdet.TabNetPretrainer):
            raise ValueError(f"{path} is a trained model, not an encoder from `tabdet pretrain`.")
    weights = settings.get("class_weight")
    if isinstance(weights, dict) and any(isinstance(label, bool) for label in weights):
        warnings.warn(
            "In --model.class_weight, a bare yes or no is read as true or false: "
            "quote it if it is a word.",
            stacklevel=1,
        )
    if settings.get("metrics") is not None:
        settings["metrics"] = as_list(settings["metrics"])
    if isinstance(settings.get("estimators"), str):
        settings["estimators"] = as_list(settings["estimators"])
    return settings


def _may_choose_text(table: TrainingTable, model: Any) -> bool:
    """Whether only the fit can tell which columns are read as text."""
    inputs = [own for own in table.rows.X.arrays.values() if own.dtype == object]
    counts = map(tables.text_counts, inputs)
    is_inherited = getattr(model, "pretrainer", None) is not None
    return is_inherited or (model.text_features == "auto" and any(map(levels.is_open, counts)))


def _as_columns(value: Any, names: list[str]) -> Any:
    """A word is an input's name if it can be. Else it is a position among the inputs, or null."""
    known: dict[str, Any] = {"null": None} | {str(at): at for at in range(len(names))}
    known |= {folded(name): name for name in names}
    found = []
    for entry in entries(value):
        words = as_list(entry, names) if isinstance(entry, str) else []
        found += [w if w in names else known.get(folded(w), w) for w in words] or [entry]
    return found if len(found) > 1 else next(iter(found), None)


def _is_first_worker(cli: TrainingCLI) -> bool:
    """Under torchrun, or on several machines, the others run this command too."""
    has_workers = not {"devices", "num_nodes"}.isdisjoint(cli.trainer_options)
    return not has_workers or os.environ.get("RANK", os.environ.get("NODE_RANK", "0")) == "0"


def _check_settings(family: Any, settings: dict[str, Any]) -> None:
    """A value is wrong if none of the family's estimators takes it."""
    for name, value in settings.items():
        errors = []
        kinds = [kind for kind in family.estimators.values() if name in kind.__dataclass_fields__]
        for kind in kinds:
            try:
                check(kind(**{name: value}))
            except ValueError as error:
                errors.append(error)
        if len(errors) == len(kinds):
            raise ValueError(f"--model.{errors[0]}")


def _split_trainer_options(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that estimators have arguments for, so that each fold gets its copy; and the rest."""
    options = dict(given)
    shows_bar = options.pop("enable_progress_bar", None)
    accelerator = options.pop("accelerator", "auto")
    if accelerator not in ("auto", "cpu", "gpu", "cuda", "mps"):
        raise ValueError(
            f"--trainer.accelerator must be auto, cpu, gpu or mps, not {accelerator!r}."
        )
    running = {
        "device": "cuda" if accelerator == "gpu" else accelerator,
        "verbose": int(sys.stderr.isatty() if shows_bar is None else shows_bar),
        "n_jobs": options.pop("n_jobs", None),
        "callbacks": options.pop("callbacks", None),
    }
    if not isinstance(options.get("logger"), bool):
        running["logger"] = options.pop("logger", None)
    try:
        is_on_gpu = running["device"] == "cuda"  # Whether there are enough shows at the fit.
        Trainer(**options | {"devices": 1, "num_nodes": 1} if is_on_gpu else options)
    except (MisconfigurationException, RuntimeError, TypeError, ImportError) as error:
        raise ValueError(f"In the --trainer options: {error}") from error
    return running, options


@contextmanager
def _lightning_refusals() -> Iterator[None]:
    try:
        yield
    except MisconfigurationException as error:
        raise ValueError(str(error)) from error
    except RuntimeError as error:
        if "Early stopping conditioned on" not in str(error) and not isinstance(error, WorkerError):
            raise
        raise ValueError(str(error)) from error


def _record(cli: TrainingCLI, table: TrainingTable) -> dict[str, Any]:
    """What a model keeps of this command: to read new files alike, and to repeat the fit."""
    config = cli.resolved
    # Lightning's defaults are left out, as its next release may not have their options.
    # So is where the fit ran, which has no bearing on the model.
    kept = [name for name in cli.trainer_options if name not in _PLACES]
    config["trainer"] = {name: config["trainer"][name] for name in kept}
    if table.task is not None:
        config["data"]["task"] = task_option(table.task)
    return {
        "command": cli.command,
        "config": config,
        **table.file.as_record(),
        "roles": {role: list(readers) for role, readers in table.readers.items() if role != "X"},
        "spellings": table.label_texts,
    }
