"""`tabdet predict` and `tabdet test`: a saved model on a file, read as the model expects it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

import tabdet
from tabdet.cli import reports, writing
from tabdet.cli.options import (
    CELL_FORMAT,
    LAYOUT,
    add_data_options,
    add_times,
    as_gathered,
    as_typed,
    times_of,
)
from tabdet.cli.parsing import Parser, described
from tabdet.estimators import placement
from tabdet.estimators.base import fitted_of, listed_numbers, runtime_of
from tabdet.files import columns, tables
from tabdet.files.columns import Arrays, Reader, Readers
from tabdet.files.notices import say
from tabdet.files.options import DataOptions, entries
from tabdet.files.source import opened
from tabdet.files.table_file import TableFile
from tabdet.learning.baseline import Baseline
from tabdet.learning.fitted import Fitted, Inputs
from tabdet.learning.uncertainty import CRPS_LEVELS, mean_crps
from tabdet.objectives import gaps
from tabdet.settings import number
from tabdet.table import labels
from tabdet.table.findings import expecting_unseen
from tabdet.table.target import RANKING

_INHERITED = "Unless given, the cell formats, target, offset and groups are those of training."


class _Job(NamedTuple):
    model: Any
    fitted: Fitted
    record: dict[str, Any]  # what `tabdet fit` kept; empty for a model from Python
    options: DataOptions
    file: TableFile

    def with_inputs(self, readers: Readers) -> Readers:
        taken = {each.position for own in readers.values() for each in own.values()}
        taken |= set(self.file.find_all(self.options.ignore, "--data.ignore"))
        free = [at for at in self.file.possible_inputs if at not in taken]
        schema, text = self.fitted.encoding.columns, reports.text_columns(self.fitted)
        return readers | {"X": tables.model_readers(self.file, schema, free, text)}


def predict(arguments: Sequence[str]) -> None:
    parser = _parser("predict", ("ignore", "offset"))
    parser.add_argument(
        "--output", type=str | None, help="A .csv, .tsv or .parquet file; by default, print CSV."
    )
    parser.add_argument("--keep", type=as_gathered, help="Columns to copy to the output, as a,b.")
    parser.add_argument(
        "--coverage",
        type=float | None,
        help="Of a regressor's intervals, by default 0.9; or of a classifier's prediction sets.",
    )
    add_times(parser)
    config = parser.read(arguments)
    times = times_of(parser, config)
    if config.coverage is not None and not number("(0, 1)").accepts(config.coverage):
        parser.error("--coverage must lie between 0 and 1")
    if config.output is not None:
        writing.check_format(config.output)
        writing.check_output(config.output, [config.model, config.file])
    with _opened_job(config, streams=True) as job:
        if times and job.fitted.baseline is None:
            parser.error("--times is for survival models")
        if config.coverage and job.fitted.target.task == RANKING:
            parser.error("A ranker has no intervals, so it takes no --coverage")
        readers = tables.extra_readers(job.file, job.options, ("offset",))
        kept = job.file.find_all(config.keep, "--keep")
        readers["kept"] = {job.file.names[at]: Reader(at, "kept") for at in kept}
        chunks = columns.read_chunks(job.file, job.with_inputs(readers))
        outputs = (_output(job, each, config.coverage, times) for each in chunks)
        n_rows = writing.write(outputs, config.output)
    if config.output is not None:
        print(f"Wrote {n_rows:,} rows to {config.output}")


def test(arguments: Sequence[str]) -> None:
    roles = "target", "ignore", "weight", "offset", "groups", "drop_unlabelled"
    with _opened_job(_parser("test", roles).read(arguments)) as job:
        file, target = job.file, job.fitted.target
        if job.options.target is None:
            raise ValueError("This model was trained in Python: pass --data.target.")
        if (ranks := target.task == RANKING) and not job.options.groups:
            raise ValueError("This ranker was trained in Python: pass --data.groups.")
        readers = tables.extra_readers(file, job.options, ("weight", "offset", *["groups"] * ranks))
        positions = file.find_all(job.options.target, "--data.target")
        levels = [task.class_texts() for task in target.each_task]
        levels = levels if target.has_classes else [[]] * target.n_columns
        if len(positions) != len(levels):
            raise ValueError(f"The model has {len(levels)} target(s), not {len(positions)}.")
        readers["y"] = {
            file.names[at]: Reader(at, "category" if own else "number", tuple(own))
            for at, own in zip(positions, levels, strict=True)
        }
        options = replace(job.options, task=target.each_task[0].task)
        rows = tables.as_rows(tables.labelled(file, job.with_inputs(readers), options)[0])
        scores = _scores(job.model, rows)
    print(f"Scores on {rows.X.shape[0]:,} rows of {file.label}\n{reports.scores(scores)}")


def _scores(model: Any, rows: Any) -> dict[str, Any]:
    fitted = fitted_of(model)
    table = fitted.read(rows, "the model")
    predictions = fitted.predictions(table, runtime_of(model))
    scores: dict[str, Any] = fitted.usual_scores(table, predictions)
    if fitted.uncertainty is not None:
        levels = predictions.new_tensor([*CRPS_LEVELS, *fitted.spread.interval_levels(0.9)])
        quantiles = fitted.quantiles(table, levels, runtime_of(model), predictions).numpy()
        scores["crps"], ends = mean_crps(quantiles[..., :-2], table), quantiles[..., -2:]
        inside = (ends[..., 0] <= table.target.numpy()) & (table.target.numpy() <= ends[..., 1])
        scores["in 90% interval"] = gaps.mean(inside, table)
    return scores


def _parser(command: str, roles: tuple[str, ...]) -> Parser:
    parser = Parser(**described(command, "MODEL FILE [options]", _INHERITED))
    parser.add_argument("model", type=as_typed, help="A model file.")
    parser.add_argument("file", type=as_typed, help="CSV, TSV, Parquet, or a folder of Parquet.")
    parser.add_argument("--device", type=str, default="auto", help="cpu or cuda.")
    add_data_options(parser, (*roles, *LAYOUT, *CELL_FORMAT))
    return parser


@contextmanager
def _opened_job(config: Any, streams: bool = False) -> Iterator[_Job]:
    model = tabdet.load(config.model)
    if isinstance(model, tabdet.TabNetPretrainer):
        raise ValueError(
            f"{config.model} is an encoder, and has no target. Fine-tune it with `tabdet fit "
            f"--model TabNet --model.pretrainer {config.model}`."
        )
    placement.require(config.device)
    fitted = fitted_of(model.set_params(device=config.device))
    record = fitted.origin.get("command_line", {})
    options = _inherit(DataOptions.of(config.data.as_dict()), record)
    # The reader reports unseen categories once for the file. The model would for every chunk.
    with opened(config.file, streams) as source, expecting_unseen(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Reading values in .* as unseen categories")
        file = tables.file_for_model(source, options, fitted.encoding.columns, record)
        yield _Job(model, fitted, record, options, file)


def _inherit(options: DataOptions, record: dict[str, Any]) -> DataOptions:
    if not record:
        return options
    roles, used = record["roles"], record["config"]["data"]
    names = [name for name in CELL_FORMAT if used[name] and getattr(options, name) is None]
    if options.missing and used["missing"]:
        options = replace(options, missing=entries(options.missing) + entries(used["missing"]))
    if options.decimal or options.thousands:  # The two only make sense together.
        names = [name for name in names if name not in ("decimal", "thousands")]
    if names:
        flags = " ".join(f"--data.{name} {used[name]!r}" for name in names)
        say(f"reading with {flags}, as in training.")
    return replace(
        options,
        target=options.target or roles["y"],
        offset=options.offset or roles["offset"],
        groups=options.groups or roles.get("groups"),
        **{name: used[name] for name in names},
    )


def _output(
    job: _Job, arrays: Arrays, coverage: float | None, times: dict[str, float]
) -> dict[str, np.ndarray]:
    rows, target = tables.as_rows(arrays), job.fitted.target
    names = job.record.get("roles", {}).get("y") or list(map(str, range(target.n_columns)))
    inputs = job.fitted.inputs(rows.X, rows.offset, type(job.model).__name__)
    predictions = job.fitted.predictions(inputs, runtime_of(job.model))
    if target.has_classes:
        parts = _classes(job, predictions, coverage, names)
    elif job.fitted.baseline is not None:
        parts = [_curves(job.fitted.baseline, predictions, coverage, times)]
    else:
        parts = _values(job, inputs, predictions, coverage)
    found = writing.by_target(names, parts)
    if clash := [name for name in arrays["kept"] if name.lower() in map(str.lower, found)]:
        raise ValueError(f"--keep {clash[0]} has the name of a column that the model writes.")
    return arrays["kept"] | found


def _values(
    job: _Job, inputs: Inputs, predictions: Tensor, coverage: float | None
) -> list[dict[str, np.ndarray]]:
    parts = [{"prediction": own} for own in predictions.numpy().T]
    if coverage is not None or job.fitted.uncertainty is not None:
        levels = predictions.new_tensor(job.fitted.spread.interval_levels(coverage or 0.9))
        ends = job.fitted.quantiles(inputs, levels, runtime_of(job.model), predictions)
        for own, (lower, upper) in zip(parts, ends.numpy().transpose(1, 2, 0), strict=True):
            own |= {"lower": lower, "upper": upper}
    return parts


def _curves(
    baseline: Baseline, risks: Tensor, coverage: float | None, times: dict[str, float]
) -> dict[str, np.ndarray]:
    levels = {"median": 0.5}
    if coverage is not None:
        levels |= {"lower": (1 - coverage) / 2, "upper": (1 + coverage) / 2}
    quantiles = baseline.quantiles(risks, risks.new_tensor(list(levels.values())))
    curves = baseline(risks, listed_numbers("--times", [*times.values()], "[0, inf)"))
    names = "prediction", *levels, *(f"survival_{text}" for text in times)
    return dict(zip(names, np.hstack([risks, quantiles, curves]).T, strict=True))


def _classes(
    job: _Job, probabilities: Tensor, coverage: float | None, names: list[str]
) -> list[dict[str, np.ndarray]]:
    def by_task(by_class: Tensor) -> Any:
        return labels.by_task(job.fitted.target.classes_by_task, by_class.numpy())

    sets = by_task(probabilities >= job.fitted.set_thresholds(coverage)) if coverage else None
    spellings = job.record.get("spellings", {})
    return writing.class_columns(job.fitted.target, by_task(probabilities), names, spellings, sets)
