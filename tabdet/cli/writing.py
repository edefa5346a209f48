"""Predictions, chunk by chunk, to standard output or to a CSV, TSV or Parquet file."""

from __future__ import annotations

import csv
import glob
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import duckdb
import numpy as np

from tabdet.atomic import check_writable, discard, replacing
from tabdet.files.source import OTHER_SUFFIXES, PARQUET_SUFFIXES, parts_of
from tabdet.table.target import Target

Chunk = dict[str, np.ndarray]
Chunks = Iterable[Chunk]

TABLE_SUFFIXES = ".csv", ".tsv", *PARQUET_SUFFIXES
_FORMULA = re.compile(r"\s*[-+=@]\s*\S|[\t\r]")
_NUMBER = re.compile(r"[-+](\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")


def check_format(output: str) -> None:
    if output.lower().endswith((*OTHER_SUFFIXES, ".gz")):
        raise ValueError(f"--output {output} must be a .csv, .tsv or .parquet file.")


def check_output(output: str, inputs: Sequence[Any]) -> None:
    check_writable(output)
    for each in [path for own in filter(None, inputs) for path in (own, *parts_of(str(own)))]:
        if Path(output).exists() and Path(each).exists() and Path(output).samefile(each):
            raise ValueError(f"--output {output} is also an input, which it would overwrite.")


def class_columns(
    target: Target,
    probabilities: Any,
    names: list[str],
    label_texts: dict[str, dict[str, str]],
    sets: Any = None,
) -> list[Chunk]:
    """For each task, its prediction, probabilities and any set. Labels are as in training."""
    parts, shares = [], probabilities if target.tasks else [probabilities]
    for at, (task, own, name) in enumerate(zip(target.each_task, shares, names, strict=True)):
        written = label_texts.get(name, {})
        classes = zip(task.class_texts(), np.asarray(task.classes), strict=True)
        labels = [written.get(text, str(label)) for text, label in classes]
        parts.append({"prediction": np.array(labels, object)[own.argmax(1)]})
        parts[-1] |= {f"probability_{label}": p for label, p in zip(labels, own.T, strict=True)}
        if sets is not None:
            flags = (sets[at] if target.tasks else sets).T.astype(np.int64)
            parts[-1] |= {f"in_set_{label}": f for label, f in zip(labels, flags, strict=True)}
    return parts


def by_target(names: list[str], parts: list[Chunk]) -> Chunk:
    """With a part for each of several targets, each column's name starts with its target's."""
    if len(parts) == 1:
        return parts[0]
    both = zip(names, parts, strict=True)
    return {f"{name}_{key}": values for name, own in both for key, values in own.items()}


def write(chunks: Chunks, output: str | None) -> int:
    """Gives the number of rows. An existing file stays whole unless all are written."""
    if output is None:
        return _write_text(chunks, sys.stdout, ",")
    suffix = Path(output).suffix.lower()
    with replacing(output) as temporary:
        if suffix in PARQUET_SUFFIXES:
            return _write_parquet(iter(chunks), temporary)
        with temporary.open("w", encoding="utf-8", newline="") as file:
            return _write_text(chunks, file, "\t" if suffix == ".tsv" else ",")


def _write_text(chunks: Chunks, file: TextIO, delimiter: str, *, guards: bool = True) -> int:
    writer, n_rows = csv.writer(file, delimiter=delimiter, lineterminator="\n"), 0
    as_text = _not_a_formula if guards else str
    for chunk in chunks:
        if not n_rows:
            writer.writerow(map(as_text, chunk))
        columns = [
            list(map(as_text, values)) if values.dtype == object else values.tolist()
            for values in chunk.values()
        ]
        writer.writerows(zip(*columns, strict=True))
        n_rows += len(columns[0])
    return n_rows


def _write_parquet(chunks: Iterator[Chunk], path: Path) -> int:
    """By way of a CSV file, from which DuckDB streams."""
    first, staging = next(chunks), path.with_suffix(".csv")
    kinds = {"O": "VARCHAR", "i": "BIGINT"}
    types = {name: kinds.get(own.dtype.kind, "DOUBLE") for name, own in first.items()}
    try:
        staging.touch(0o600)
        with staging.open("w", encoding="utf-8", newline="") as file:
            n_rows = _write_text(chain([first], chunks), file, ",", guards=False)
        with duckdb.connect() as connection:
            table = connection.read_csv(
                glob.escape(str(staging)),
                header=True,
                columns=types,
                auto_detect=False,
                hive_partitioning=False,
            )
            table.write_parquet(str(path))
    except duckdb.Error as error:
        raise ValueError(f"Cannot write Parquet: {str(error).splitlines()[0]}") from None
    finally:
        discard(staging)
    return n_rows


def _not_a_formula(text: str) -> str:
    """A spreadsheet would run =1+1, and shows '=1+1 as text. A number such as -5 is harmless."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
