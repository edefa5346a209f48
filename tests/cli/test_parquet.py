"""Parquet is read by its types, from a file, a folder or a pattern."""

import datetime as dt
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabdet.files import columns
from tests.cli.options import FIT
from tests.processes import run_python


def save(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_types_and_names_are_kept(read):
    instant = dt.datetime(2024, 1, 31, 23, 30)
    save(
        "t.parquet",
        record=[{"x": 1, "inner": {"X": [2]}}, None],
        x=pa.array([0.1, None], pa.float32()),
        X=[Decimal("0.12345678901234567891"), None],
        flag=[True, None],
        zoned=pa.array([instant, None], pa.timestamp("us", "Asia/Tokyo")),
        fine=pa.array([1, None], pa.timestamp("ns")),
        day=[instant.date(), None],
        time=[instant.time(), None],
        word=["1,5", ""],
        code=[2**62 + 1, None],
    )
    table = read(path="t.parquet", ignore="record", categorical="code")
    found = table.rows.X.arrays
    assert {name: own[0] for name, own in found.items()} == {
        "x": float(np.float32(0.1)),
        "X": 0.12345678901234567891,
        "flag": 1,
        "zoned": np.datetime64(instant),
        "fine": np.datetime64(1, "ns"),
        "day": np.datetime64("2024-01-31"),
        "time": instant.time(),
        "word": "1,5",
        "code": str(2**62 + 1),
    }
    assert found.pop("word")[1] == ""
    assert all(own[1] is None or np.isnan(own[1]) for own in found.values())


@pytest.mark.parametrize("path", ["a=1/t", "a=1/t/*/*.parquet", "a=1/t/**/part*", "a=1/t/year=*"])
def test_parts(path, read):
    save("a=1/t/year=2023/part.parquet", x=[1], X=[3], word=[None], day=[None], y=[7])
    day = dt.date(2024, 1, 31)
    save("a=1/t/year=2024/part.parquet", y=[8], X=[4], x=[2.5], day=[day], word=["a"])
    save("a=1/t/year=2024/_temporary/x.parquet", x=[9])
    Path("a=1/t/year=2024/_SUCCESS").touch()
    table = read(path=path, target="y")
    found = {name: own.tolist() for name, own in table.rows.X.arrays.items()}
    assert found == {
        "x": [1, 2.5],
        "X": [3, 4],
        "word": [None, "a"],
        "day": [None, dt.datetime(2024, 1, 31)],
        "year": ["2023", "2024"],
    }
    assert table.rows.y.tolist() == [7, 8]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on open files")
@pytest.mark.slow
def test_more_parts_than_a_process_may_open(read):
    import resource

    limits, n_parts = resource.getrlimit(resource.RLIMIT_NOFILE), 100
    for number in range(n_parts):  # The last has another type.
        x = number if number < n_parts - 1 else float(number)
        save(f"alike/{number:03}.parquet", x=[x], X=[-number])
        save(f"unlike/n={number}/part.parquet", x=[x])
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 50, limits[1]))
    try:
        found = read(path="alike").rows.X.arrays
        with pytest.raises(ValueError, match="ulimit -n"):
            read(path="unlike")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert found["x"].tolist() == (-found["X"]).tolist() == list(range(n_parts))


def test_parts_must_be_there_and_agree(read, run):
    save("t/1.parquet", x=[1], churn=[1])
    save("t/2.parquet", z=[1], churn=[1])
    with pytest.raises(ValueError, match=r"Only one of .* has 'x'"):
        read(path="t")
    with pytest.raises(FileNotFoundError, match="no Parquet part"):
        read(path="t/*.csv")
    assert "also an input" in run(f"{FIT} --data.path t --output t/1.parquet", fails=True).err


def test_prediction_in_chunks(run, frame, monkeypatch):
    run(FIT)
    frame.astype({"visits": str}).to_parquet("t.parquet", row_group_size=70)
    expected = run("predict m.tabdet train.csv --keep visits").out
    monkeypatch.setattr(columns, "_CELLS_PER_CHUNK", 35)
    assert run("predict m.tabdet t.parquet --keep visits").out == expected


@pytest.mark.slow
def test_zoned_timestamps_ignore_the_machine(tmp_path, monkeypatch):
    """DuckDB takes its zone and calendar from the environment once, so this needs a process."""
    save(tmp_path / "t.parquet", t=pa.array([0], pa.timestamp("us", "Asia/Tokyo")))
    monkeypatch.setenv("TZ", "America/New_York")
    monkeypatch.setenv("LC_ALL", "th_TH.UTF-8")
    script = """
from tabdet.files.source import opened
with opened("t.parquet") as source:
    found = source.sql.execute("SELECT c0, c0::VARCHAR FROM cells").fetchnumpy()
    print(*(own[0] for own in found.values()))
"""
    found = run_python("-c", script, cwd=tmp_path).stdout
    assert found == "1970-01-01T00:00:00.000000 1970-01-01 00:00:00+00\n"
