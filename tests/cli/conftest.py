import re
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from tabdet.cli.main import main
from tabdet.files import tables
from tabdet.files.options import DataOptions
from tabdet.files.source import opened
from tests import cases


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def fingerprint(self):
        return re.search("Fingerprint (.*)", self.out)[1]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and expects it to succeed unless told otherwise."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        result = Result(status, *capsys.readouterr())
        assert bool(status) == fails, result
        return result

    return run


@pytest.fixture
def frame(tmp_path):
    """Also saved as train.csv."""
    X, signal, _ = cases.table(200)
    X["town"] = X["town"].replace({"Ayr": "Zürich", "Bath": "Cork, IE"})
    X["size"] = (X["size"] * 100).round() / 8
    X = X.assign(visits=np.arange(200) * 37 % 4000, churn=np.where(signal > 0.8, "yes", "no"))
    X.to_csv(tmp_path / "train.csv", index=False)
    return pd.DataFrame(X)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads a file, or a file's text, as training does."""
    monkeypatch.chdir(tmp_path)

    def read(content=None, path="t.csv", categorical=None, **options):
        if content is not None:
            Path(path).write_bytes(content.encode())
        with opened(path) as source:
            lists = {} if categorical is None else {"categorical_features": categorical}
            return tables.read_training(source, DataOptions(**options), lists, None)

    return read
