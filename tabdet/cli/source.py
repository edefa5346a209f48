"""A path that the user gave, as something that can be read more than once."""

from __future__ import annotations

import glob
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

PARQUET_SUFFIXES = ".parquet", ".pq", ".parq"
OTHER_SUFFIXES = ".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".feather", ".tabdet"


class Source(NamedTuple):
    label: str
    paths: list[Path]
    is_parquet: bool


@contextmanager
def opened(label: str) -> Iterator[Source]:
    if label.lower().endswith(OTHER_SUFFIXES):
        raise ValueError(f"{label} is not a CSV, TSV or Parquet file: save its table as one.")
    path = Path(label)
    if path.is_file():
        yield Source(label, [path], label.lower().endswith(PARQUET_SUFFIXES))
    elif path.exists() and not path.is_dir():  # a pipe
        with tempfile.TemporaryDirectory(prefix="tabdet-") as folder:
            with path.open("rb") as pipe, Path(folder, path.name).open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
            yield Source(label, [Path(copy.name)], False)
    elif found := parts_of(label):
        yield Source(label, found, True)
    else:
        raise FileNotFoundError(f"There is no file {label}, and no Parquet part in or matching it.")


def parts_of(label: str) -> list[Path]:
    """The Parquet files in a folder, or those that match a pattern, in order of name."""
    found = []
    for match in [label] if Path(label).exists() else glob.glob(label, recursive=True):
        # Writers keep unfinished parts under names that start with _ or a point.
        within = glob.glob("**", root_dir=match, recursive=True) if Path(match).is_dir() else [""]
        found += [Path(match, each) for each in within if "/_" not in f"/{Path(each).as_posix()}"]
    return sorted({p for p in found if p.suffix.lower() in PARQUET_SUFFIXES and p.is_file()})
