import datetime as dt
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_array_equal
from scipy import sparse

from tabdet.parallel import workers
from tabdet.parallel.rendezvous import Rendezvous
from tabdet.table.rows import read_weights
from tabdet.table.schema import Schema
from tabdet.table.target import Target

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*case or spacing")

DAY = dt.datetime(1970, 1, 2)


def frame():
    return pd.DataFrame(
        {
            "size": [1.5, nan, 3.0],
            "city": ["b", None, "C"],
            "grade": pd.Categorical([10, 2, None], categories=[99, 10, 2]),
            "paid": [True, False, True],
            "day": [DAY, None, DAY],
            "wait": pd.to_timedelta([1, 2, None], unit="min"),
        }
    )


def test_a_mixed_frame():
    X = frame()
    schema, values = Schema.infer(X)
    assert schema.names == tuple(X.columns)
    assert schema.kinds == ("number", "category", "category", "number", "datetime", "duration")
    assert schema.levels == ((), ("C", "b"), ("10", "2"), (), (), ())
    assert schema.n_levels == (0, 2, 2, 0, 0, 0)
    expected = [[1.5, 1, 0, 1, 86400, 60], [nan, nan, 1, 0, nan, 120], [3, 0, nan, 1, 86400, nan]]
    assert_array_equal(values, np.array(expected), strict=True)
    assert values.flags.carray
    assert_array_equal(schema.encode(X), expected)
    assert_array_equal(schema.encode(X.to_numpy()), expected)
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema
    pd.testing.assert_frame_equal(X, frame())


ROWS = st.lists(
    st.tuples(
        st.none() | st.floats(allow_nan=False, allow_infinity=False),
        st.none() | st.text("aB1é \0", max_size=2),
        st.none() | st.booleans(),
        st.none() | st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2200, 1, 1)),
        st.none() | st.integers(-(2**63), 2**63 - 1),
    ),
    min_size=1,
    max_size=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(ROWS, st.data())
def test_container_and_row_order_leave_no_trace(rows, data):
    schema, values = Schema.infer(rows, categorical_features=[4])
    order = data.draw(st.permutations(range(len(rows))))
    shuffled = [rows[row] for row in order]
    types = [pa.float64(), pa.string(), pa.bool_(), pa.timestamp("ns"), pa.int64()]
    columns = zip(zip(*shuffled, strict=True), types, strict=True)
    arrow = pa.table([pa.array(*column) for column in columns], names=list("abcde"))
    for X in (
        np.array(shuffled, object),
        arrow,
        pl.from_arrow(arrow),
        arrow.to_pandas(integer_object_nulls=True),
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
    ):
        other, other_values = Schema.infer(X, categorical_features=[4])
        assert (other.kinds, other.levels) == (schema.kinds, schema.levels)
        assert other_values.tobytes() == schema.encode(X).tobytes() == values[order].tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_plain_floats_are_not_copied(dtype):
    X = np.array([[1, nan], [3, 4]], dtype)
    schema, values = Schema.infer(X)
    assert schema == Schema(None, ("number", "number"), ((), ()))
    assert values is X
    assert schema.encode(X) is X


def test_other_arrays_become_writeable_c_ordered_float64():
    X = np.array([[1.0, 0.0], [3.0, 4.0]])
    frozen = X.copy()
    frozen.flags.writeable = False
    for other in (frozen, np.asfortranarray(X), X.astype(int), sparse.csc_array(X)):
        values = Schema.infer(other)[1]
        assert values.flags.carray
        assert_array_equal(values, X, strict=True)


def test_dropped_rows_are_as_if_absent():
    rows = [[1, "a", DAY], ["oops", "z", 3], [np.inf, {}, None], [2, "b", None]]
    keep = np.array([True, False, False, True])
    schema, values = Schema.infer(rows, keep)
    assert schema == Schema(None, ("number", "category", "datetime"), ((), ("a", "b"), ()))
    assert_array_equal(values, [[1, 0, 86400], [2, 1, nan]])
    assert_array_equal(schema.encode(rows, keep), values)
    assert_array_equal(Schema.infer(np.array([[1], [np.inf], [0], [2]]), keep)[1], [[1], [2]])
    nullable = pl.DataFrame({"a": [None, "z", None, "b"]})
    assert_array_equal(Schema.infer(nullable, keep)[1], [[nan], [0]])


@pytest.mark.parametrize("features", [["b"], [1], np.array([1]), [False, True], pd.Index(["b"])])
def test_categorical_features(features):
    schema, values = Schema.infer(pd.DataFrame({"a": [1, 2], "b": [7.0, 10.0]}), None, features)
    assert schema.levels == ((), ("10", "7"))
    assert values.tolist() == [[1, 1], [2, 0]]


@pytest.mark.parametrize("features", [["c"], [2], [-1], [True], [0, True], [0.5], "a", 1])
def test_bad_categorical_features(features):
    with pytest.raises(ValueError, match="categorical_features"):
        Schema.infer(pd.DataFrame({"a": [1], "b": [2]}), categorical_features=features)


def test_frames_match_by_name():
    X = pd.DataFrame([[1, 2, 3]], columns=[7, ("a", 1), "^.*$"])
    schema, _ = Schema.infer(X)
    extras = pd.DataFrame([[{}, np.inf]], columns=["extra", "extra"])
    wider = pd.concat([extras, X.iloc[:, ::-1]], axis=1)
    assert schema.encode(wider).tolist() == [[1, 2, 3]]
    assert schema.encode(pl.DataFrame({"^.*$": 3, "7": 1, "('a', 1)": 2})).tolist() == [[1, 2, 3]]
    with pytest.raises(ValueError, match="not fitted on: 'extra'"):
        schema.encode(wider, allow_extra=False)
    with pytest.raises(ValueError, match=r"missing columns .* '7'"):
        schema.encode(X.iloc[:, 1:])
    with pytest.raises(ValueError, match="duplicate column names: '7'"):
        schema.encode(X.iloc[:, [0, 0, 1, 2]])
    with pytest.raises(ValueError, match="duplicate column names: 'a'"):
        Schema.infer(pa.table([[1], [2]], names=["a", "a"]))
    with pytest.raises(ValueError, match="X has 1 features, but Net is expecting 3 features as"):
        schema.encode(np.ones((1, 1)), owner="Net")


@pytest.mark.parametrize(
    ("name", "cell"), [("size", "1.5"), ("size", DAY), ("day", 3), ("wait", DAY), ("size", np.inf)]
)
def test_a_column_of_the_wrong_kind_is_named(name, cell):
    with pytest.raises(ValueError, match=f"column '{name}'"):
        Schema.infer(frame())[0].encode(frame().assign(**{name: cell}))


def test_infinity_is_found_beyond_the_first_block():
    X = np.zeros((50_000, 3), np.float32)
    X[-1, 2] = -np.inf
    with pytest.raises(ValueError, match="infinity in column 2 of X"):
        Schema.infer(X)


@pytest.mark.parametrize("dtype", [None, pl.Float64, pl.String, pl.Categorical, pl.Date])
def test_columns_without_values_fit_any_kind(dtype):
    empty = pl.DataFrame({name: pl.Series([None], dtype=dtype) for name in frame()})
    assert_array_equal(Schema.infer(frame())[0].encode(empty), np.full((1, 6), nan))
    schema, values = Schema.infer(empty)
    assert schema.kinds == ("number",) * 6
    assert schema.blank == Schema.infer(values)[0].blank == tuple(range(6))
    assert np.isnan(schema.encode(frame())[:, [1, 4, 5]]).all()


def test_categories_match_by_value_and_new_ones_are_quietly_unseen():
    schema, _ = Schema.infer([["1", "a"], ["2", "b"]])
    assert_array_equal(schema.encode([[2.0, "c"], [True, "a"]]), [[1, nan], [0, 0]])
    assert_array_equal(schema.encode([[3, "c"]]), [[nan, nan]])


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        (["a", "b"], [0, 1]),
        (["True", "False"], [True]),
        ([1, 2], ["1.0"]),
        (["07", "10"], [7, 10]),
        (["4 May"], [DAY]),
    ],
)
def test_a_category_that_changes_type_warns(fitted, later):
    schema, _ = Schema.infer(pd.DataFrame({"code": fitted}), categorical_features=["code"])
    with pytest.warns(UserWarning, match="'code'.*changed type"):
        assert np.isnan(schema.encode(pd.DataFrame({"code": later}))[0, 0])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"u{i}" for i in range(50)], "identifiers.*'u0'"),
        ([*map(str, range(12)), "n/a"] * 4, "stray words.*'n/a'"),
        ([*np.arange(12) / 4, "?"], r"stray words.*'\?'"),
        ([f"{i}.5" for i in range(25)] * 4, "stored as text.*'0.5'"),
    ],
)
def test_suspect_text_warns_unless_declared(cells, message):
    X = pd.DataFrame({"odd": cells})
    with pytest.warns(UserWarning, match=f"'odd'.*{message}"):
        Schema.infer(X)
    Schema.infer(X, categorical_features=["odd"])
    Schema.infer(X.astype("category"))
    Schema.infer(X, keep=np.arange(len(X)) < 5)


def test_workers_with_different_rows_agree(monkeypatch):
    shares = [
        (np.array([[1, nan, nan], [2, nan, nan]]), [3, 3], [1, 1]),
        ([["x", DAY, "b"], [1, None, "a"]], [1.0, 2.0], [1, 1]),
        ([["y", 0, "c"]], ["dropped"], [0]),
    ]
    barrier, posted, local = threading.Barrier(3, timeout=10), [None] * 3, threading.local()

    def gather(value):
        posted[local.rank] = value
        barrier.wait()
        values = list(posted)
        barrier.wait()
        return values

    def work(rank):
        local.rank = rank
        X, y, weights = shares[rank]
        keep = read_weights(weights, len(y)) > 0
        return *Schema.infer(X, keep), *Target.infer(y, "classification", len(y), keep)

    whole, expected = Schema.infer([*shares[0][0], *shares[1][0]])
    monkeypatch.setattr(workers, "gather", gather)
    with ThreadPoolExecutor(3) as pool:
        schemas, values, targets, indices = zip(*pool.map(work, range(3)), strict=True)
    assert set(schemas) == {whole}
    assert_array_equal(np.concatenate(values), expected)
    assert [target.classes.tolist() for target in targets] == [[1, 2, 3]] * 3
    assert np.concatenate(indices).ravel().tolist() == [2, 2, 0, 1]


@pytest.mark.parametrize("other", [{"b": [1.0]}, np.ones((1, 2))], ids=["names", "width"])
def test_workers_must_hold_the_same_columns(other, tmp_path):
    tables = {"a": [1.0]} if isinstance(other, dict) else np.ones((1, 1)), other
    rendezvous = Rendezvous(2, str(tmp_path / "store"))

    def on_worker(rank):
        refused = pytest.raises(ValueError, match="must hold the same columns")
        with rendezvous.joined(rank) as group, workers.joined(group), refused:
            Schema.infer(tables[rank])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(on_worker, range(2)))
