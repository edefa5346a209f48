"""A short table is encoded cell by cell. Nothing may differ from reading it column by column."""

import copy
import datetime as dt
import pickle
import random
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tabdet.table import cell_encoders, levels
from tabdet.table.columns import Columns
from tabdet.table.schema import Schema

BIG = 2**53 + 1
OSLO = "Europe/Oslo"
MOMENTS = [dt.datetime(2024, 3, 31, 1, 30, 0, 7), dt.datetime(1969, 12, 31, 23, 59, 59, 250_000)]
TICKS = [1_700_000_000_123_456_789, -1_500_000_001, 0]
WORDS = [
    "Ayr",
    "",
    "1",
    "0.5",
    "2024-02-29",
    "new",
    "rare",
    "Ayr\0",
    "2024-02-29T08:30:00.123456789Z",
]
HASHED = levels._hashed(["rare"])[0]
LEVELS = "Ayr", "", "0", "1", "0.5", "007", str(BIG), str(BIG - 1), "2024-02-29", HASHED
# The kind that a model would expect, some values, and Arrow's types for them.
SOURCES = [
    ("number", [0.5, -0.0, 0.1, -np.nan, 1e30], [pa.float64(), pa.float32()]),
    ("number", [0.5, 1.0, np.inf, -np.inf], [pa.float64(), pa.float16()]),
    ("number", [0, 1, 7], [pa.int8(), pa.uint16(), pa.int64()]),
    ("number", [1, BIG, 2**63 - 1], [pa.int64(), pa.uint64()]),
    ("number", [True, False], [pa.bool_()]),
    ("number", [Decimal("0.50"), Decimal("1.00")], [pa.decimal128(5, 2)]),
    ("number", [None], [pa.null(), pa.float64(), pa.string()]),
    ("category", WORDS[:4], [pa.string(), pa.large_string()]),
    ("category", WORDS, [pa.string(), pa.binary()]),
    ("category", [0, 1, BIG], [pa.int64()]),
    ("datetime", [WORDS[4], WORDS[-1], "", "2023-02-29"], [pa.string()]),
    ("datetime", MOMENTS, [pa.timestamp("us"), pa.timestamp("us", OSLO)]),
    ("datetime", TICKS, [pa.timestamp("ns"), pa.timestamp("ns", OSLO)]),
    ("datetime", [10**15, -(10**14), 1], [pa.timestamp("ms"), pa.timestamp("ms", OSLO)]),
    ("datetime", [dt.date(2024, 2, 29), dt.date(1, 1, 1)], [pa.date32(), pa.date64()]),
    ("duration", TICKS, [pa.duration("ns")]),
    ("duration", [dt.time(8, 30), dt.time(0)], [pa.time64("us")]),
]
ODD_CELLS = [
    *(pd.NA, pd.NaT, np.datetime64("NaT", "s"), np.float32("nan"), Decimal("NaN"), np.ma.masked),
    *(10**400, 1j, np.longdouble(0.1), np.uint64(2**64 - 1), np.float32(0.1), np.True_, "text"),
    *(np.str_("Ayr"), pd.Period("2024-02"), dt.datetime.min.replace(tzinfo=dt.timezone.max)),
    *(dt.timedelta(days=1), np.datetime64("2024"), np.timedelta64(3, "h"), [1]),
]
NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
NULLABLE |= {pa.float32(): pd.Float32Dtype(), pa.string(): pd.StringDtype("python")}


def as_series(column, draw):
    if pa.types.is_dictionary(column.type) and draw.random() < 0.7:
        return column.to_pandas()
    mapper = draw.choice([None, NULLABLE.get, pd.ArrowDtype])
    return pa.chunked_array([column]).to_pandas(types_mapper=mapper)


def as_objects(column, draw):
    is_far = pa.types.is_timestamp(column.type) and column.type.unit == "ms"
    cells = list(column.to_numpy(zero_copy_only=False)) if is_far else column.to_pylist()
    return [draw.choice(ODD_CELLS) if draw.random() < 0.1 else cell for cell in cells]


def as_pandas(names, columns, draw):
    parts = [
        as_series(own, draw)
        if draw.random() < 0.85
        else pd.Series(as_objects(own, draw), dtype="O")
        for own in columns
    ]
    keys = [int(name) if name.isdigit() else name for name in names]
    return pd.concat(parts, axis=1).set_axis(keys, axis=1)


def by_name(convert):
    return lambda names, columns, draw: {
        name: convert(own, draw) for name, own in zip(names, columns, strict=True)
    }


CONTAINERS = {
    "pandas": as_pandas,
    "polars": lambda *parts: pl.DataFrame(by_name(lambda own, _: pl.from_arrow(own))(*parts)),
    "arrow": lambda names, columns, _: pa.table(columns, names),
    "batch": lambda names, columns, _: pa.record_batch(columns, names),
    "lists": by_name(as_objects),
    "arrays": by_name(lambda own, _: own.to_numpy(zero_copy_only=False)),
    "series": by_name(as_series),
    "objects": lambda *parts: pd.DataFrame(by_name(as_objects)(*parts), dtype=object).to_numpy(),
}


def case(container, seed):
    """A schema, and a table that mostly suits it."""
    draw = random.Random(seed)
    n_rows, kinds, columns = draw.choice([1, 1, 2, 5]), [], []
    for _ in range(draw.randint(1, 5)):
        kind, values, types = draw.choice(SOURCES)
        cells = [None if draw.random() < 0.2 else draw.choice(values) for _ in range(n_rows)]
        column = pa.array(cells, draw.choice(types))
        if column.type in (pa.string(), pa.int64(), pa.timestamp("ns")) and draw.random() < 0.3:
            column = column.dictionary_encode()
        columns.append(column)
        kinds.append(draw.choice([kind] * 14 + ["category"] * 4 + ["number", "datetime"]))
    names = [draw.choice([f"c{at}", str(at)]) for at in range(len(kinds))]
    blank, text_dates = (
        tuple(at for at, own in enumerate(kinds) if own == kind and draw.random() < 0.3)
        for kind in ("number", "datetime")
    )
    known = tuple(LEVELS[: draw.choice([-1, None])] * (kind == "category") for kind in kinds)
    schema = Schema(tuple(names), tuple(kinds), known, blank, text_dates=text_dates)
    if container != "objects" and draw.random() < 0.4:
        names.append(draw.choice(["extra"] * 4 + names[:1]))
        columns.append(pa.array(draw.choice([[np.inf], [[1]], ["x"]]) * n_rows))
        order = draw.sample(range(len(names)), len(names) - (draw.random() < 0.1))
        names, columns = [names[at] for at in order], [columns[at] for at in order]
    return schema, CONTAINERS[container](names, columns, draw)


def outcome(schema, X):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            values = schema.encode(X, expect_new=[0])
            assert values.flags.carray
            result = values.dtype, values.shape, values.tobytes()
        except (ValueError, TypeError, OverflowError) as error:
            result = type(error), str(error)
    return result, [str(each.message) for each in caught]


@pytest.mark.parametrize("container", CONTAINERS)
def test_cells_give_what_columns_give(container, monkeypatch):
    tables = [case(container, f"{container} {seed}") for seed in range(100)]
    found = [outcome(*each) for each in tables]
    monkeypatch.setattr(cell_encoders, "MOST_ROWS", 0)
    for each, own in zip(tables, found, strict=True):
        assert own == outcome(*each), each
    n_errors = sum(len(result) == 2 for result, _ in found)
    assert 5 < n_errors < 70 and any(said for _, said in found)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, dict])
def test_usual_columns_are_not_read_one_by_one(convert, monkeypatch):
    X = pd.DataFrame({"x": [0.5, None], "n": [1, 2], "flag": [True, False], "town": ["Ayr", None]})
    X = X.assign(shop=pd.Categorical([7, 8]), day=pd.to_datetime([None, "2024-02-29"], utc=True))
    X = X.assign(count=pd.array([None, 3], "Int64"), written=["2024-02-29", None])
    schema, expected = Schema.infer(X)
    given = X.to_dict("list") if convert is dict else convert(X.assign(extra=[[1], [2]]))
    monkeypatch.delattr(Columns, "read")
    assert schema.encode(given).tobytes() == expected.tobytes()


def test_what_a_schema_caches_stays_out_of_its_copies():
    schema, _ = Schema.infer({"town": ["Ayr", "Bath"], "x": [1, 2]})
    before = pickle.dumps(schema)
    with pytest.warns(UserWarning, match="never saw"):
        schema.encode({"town": "Cork", "x": 1}, expect_new=[])
    assert pickle.dumps(schema) == before
    assert copy.deepcopy(schema).encode({"town": "Bath", "x": 5}).tolist() == [[1, 5]]
