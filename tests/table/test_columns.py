import datetime as dt
import enum
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse

from tabdet.table.cells import canonical_text
from tabdet.table.columns import Columns, count_rows, take_rows

NUMBERS = np.array([[1.0, 0.0], [0.0, 2.5], [-3.0, 4.0]])


class OnlyArray:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data


TABLES = {
    "array": np.array,
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(">f8"),
    "float16": lambda a: a.astype(np.float16),
    "object": lambda a: a.astype(object),
    "matrix": lambda a: a.view(np.matrix),
    "masked": np.ma.array,
    "lists": np.ndarray.tolist,
    "arrays": list,
    "tuples": lambda a: tuple(map(tuple, a)),
    "protocol": OnlyArray,
    "tensor": lambda a: torch.tensor(a, requires_grad=True),
    "bfloat16": lambda a: torch.tensor(a, dtype=torch.bfloat16),
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
    "dok": sparse.dok_array,
    "pandas": lambda a: pd.DataFrame(a, index=[2, 0, 1]),
    "pandas-sparse": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 0.0)),
    "polars": lambda a: pl.DataFrame(a, orient="row"),
    "arrow": lambda a: pa.table({"a": a[:, 0], "b": a[:, 1]}),
    "batch": lambda a: pa.record_batch({"a": a[:, 0], "b": a[:, 1]}),
}


def numbers(data):
    table = Columns(data, "X")
    return np.column_stack([table.read(j).numbers() for j in range(table.shape[1])])


@pytest.mark.parametrize("container", TABLES)
def test_every_table_is_read_counted_and_subset(container):
    X = TABLES[container](NUMBERS)
    assert count_rows(X) == 3
    assert_array_equal(numbers(X), NUMBERS)
    subset = take_rows(X, np.array([2, 0]))
    assert type(subset) is (np.ndarray if container == "protocol" else type(X))
    assert_array_equal(numbers(subset), NUMBERS[[2, 0]])


@pytest.mark.parametrize(
    "make",
    [list, np.array, pd.Series, pd.Index, pd.Categorical, pl.Series, pa.array, torch.tensor],
)
def test_every_series_is_read_and_subset(make):
    series = make([5, 6, 7])
    subset = take_rows(series, np.array([2, 0]))
    assert type(subset) is type(series)
    assert Columns(subset, "y").read().numbers().tolist() == [7, 5]


@pytest.mark.parametrize(
    "series",
    [
        [1, None, 0],
        [True, pd.NA, False],
        [Decimal(1), Decimal("NaN"), 0.0],
        [1, pd.NaT, np.float32(0)],
        np.ma.array([1, np.inf, 0], mask=[0, 1, 0]),
        pd.Series([1, None, 0], dtype="Int8"),
        pd.Series([1, None, 0], dtype="Float32"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1, None, 0], dtype="int64[pyarrow]"),
        pd.Series([1, None, 0], dtype="category"),
        pl.Series([True, None, False]),
        pl.Series([1, None, 0], dtype=pl.Int128),
        pl.Series([1.0, np.nan, 0.0]),
        pl.Series([Decimal(1), None, Decimal(0)]),
        pa.chunked_array([[1], [None, 0]]),
        pa.array([Decimal(1), None, Decimal(0)]),
        pa.array([1, None, 0]).dictionary_encode(),
        pa.array([1, None, 0]).dictionary_encode(null_encoding="encode"),
    ],
)
def test_missing_values(series):
    column = Columns(series, "y").read()
    assert column.kinds == {"number"}
    assert_array_equal(column.numbers(), [1, np.nan, 0])


@pytest.mark.parametrize(
    "series",
    [
        ["é", None, "a"],
        ["é".encode(), np.nan, b"a"],
        np.array(["é", None, "a"], np.dtypes.StringDType(na_object=None)),
        np.ma.array(["é", "b", "a"], mask=[0, 1, 0]),
        pd.Series(["é", None, "a"], dtype="string"),
        pd.Series(["é", None, "a"], dtype=pd.ArrowDtype(pa.string())),
        pl.Series(["é", None, "a"], dtype=pl.Enum(["z", "é", "a"])),
        pl.Series(["é", None, "a"], dtype=pl.Categorical),
        pa.array(["é", None, "a"], pa.large_string()),
        pa.array(["é", None, "a"], pa.string_view()),
        pa.array(["é", None, "a"], pa.string_view()).dictionary_encode(),
    ],
)
def test_text(series):
    column = Columns(series, "y").read()
    texts, codes = column.factorize()
    assert [texts[code] for code in codes] == ["é", "a"]
    assert column.present.tolist() == [True, False, True]


MOMENT = dt.datetime(2021, 3, 4, 5, 6, 7, 123000)
AWARE = MOMENT.replace(tzinfo=dt.UTC).astimezone(dt.timezone(dt.timedelta(hours=9)))


@pytest.mark.parametrize(
    "series",
    [
        [MOMENT, None],
        [AWARE, pd.NaT],
        [pd.Timestamp(AWARE), None],
        [np.datetime64(MOMENT, "ns"), np.datetime64("NaT", "ns")],
        *(np.array([MOMENT, None], f"M8[{unit}]") for unit in ("ms", "us", "ns")),
        pd.Series([AWARE, None]).dt.tz_convert("America/New_York"),
        pd.Series([AWARE, None], dtype=pd.ArrowDtype(pa.timestamp("ns", "Asia/Tokyo"))),
        pl.Series([AWARE, None]).dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ms"),
        pa.array([AWARE, None], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([AWARE, None]),
    ],
)
def test_datetimes_have_the_same_bits_in_any_unit_and_zone(series, monkeypatch):
    monkeypatch.setattr("pyarrow.compute.local_timestamp", None)  # Windows may lack its zones.
    column = Columns(series, "y").read()
    assert column.kinds == {"datetime"}
    assert_array_equal(column.numbers(), [1614834367.123, np.nan])
    assert column.factorize()[0] == ["2021-03-04T05:06:07.123"]


@pytest.mark.parametrize(
    ("cell", "kind", "expected"),
    [
        (dt.date(1969, 12, 30), "datetime", -172800),
        (dt.date(9999, 1, 1), "datetime", 253370764800),
        (dt.timedelta(microseconds=-1), "duration", -1e-6),
        (dt.time(1, 2, 3, 500000), "duration", 3723.5),
    ],
)
@pytest.mark.parametrize("make", [list, pd.Series, pl.Series, pa.array])
def test_dates_durations_and_times_of_day(make, cell, kind, expected):
    column = Columns(make([cell, None]), "y").read()
    assert column.kinds == {kind}
    assert_array_equal(column.numbers(), [expected, np.nan])


def test_rows_of_nanosecond_dates_stay_dates():
    assert_array_equal(numbers(list(np.array([["1970-01-02"]], "M8[ns]"))), [[86400]])


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        *((one, "1") for one in (1, 1.0, True, np.True_, np.float32(1), Decimal("1.00"), "1")),
        (-0.0, "0"),
        (Decimal("0.10"), "0.1"),
        (2**70 + 1, "1180591620717411303425"),
        (np.datetime64("2020-02"), "2020-02-01"),
        (dt.datetime(2020, 2, 1), "2020-02-01"),
        (pd.Period("2020-02"), "2020-02-01"),
        (np.timedelta64(2, "m"), "120s"),
        (enum.Enum("Colour", {"RED": "red"}, type=str).RED, "red"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ],
)
def test_canonical_text(cell, text):
    assert Columns([cell], "y").read().factorize()[0] == [text] == [canonical_text(cell)]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (pd.Series([1, 2]), "Reshape your data"),
        (np.ones((2, 2, 2)), r"shape \(2, 2, 2\)"),
        ([[1, 2], [3]], "equally long rows"),
        (pl.LazyFrame({"a": [1]}), "LazyFrame"),
        (None, "NoneType"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (np.ones((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
    ],
)
def test_bad_shapes(X, message):
    with pytest.raises(ValueError, match=message):
        count_rows(X)


@pytest.mark.parametrize(
    "series", [[{"a": 1}, 2], [object()], [len], pl.Series([[1], [2]]), pa.array([{"a": 1}])]
)
def test_cells_with_no_meaning(series):
    with pytest.raises(TypeError, match=r"argument must be .* string.* number"):
        Columns(series, "y").read()


@pytest.mark.parametrize(
    ("series", "message"),
    [
        (np.array([1j]), "Complex data not supported"),
        ([1, 1j], "Complex data not supported"),
        (["a", -np.inf], "infinity in y"),
        ([Decimal("Infinity")], "infinity in y"),
        ([10**400], "too large"),
        ([Decimal("1e400")], "too large"),
    ],
)
def test_bad_numbers(series, message):
    with pytest.raises(ValueError, match=message):
        Columns(series, "y").read().numbers()
