import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from tabdet.table.target import Target

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def classify(y, keep=None):
    return Target.infer(y, "classification", len(y), keep)


def reloaded(target):
    return Target.from_json(json.loads(json.dumps(target.to_json())))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-1, 2, 10], np.int8),
        np.array([1, 2**64 - 1], np.uint64),
        np.array([0.1, 2.5], np.float32),
        np.array([False, True]),
        np.array(["only"]),
        np.array(["10", "2", "B", "a"], object),
        np.array(["2020-01-01", "2021-01-01T00:00:00.000000001"], "M8[ns]"),
        np.array([2, 10], "m8[h]"),
        np.array([2, 2**70], object),
        np.array(["a", 2, 10], object),
        np.array([b"a", b"b\xff"], object),
        np.array([Decimal("2.50"), Decimal(10)]),
        np.array([dt.date(999, 1, 1), dt.date(2020, 1, 1)]),
        np.array([dt.datetime(2020, 1, 1, tzinfo=dt.UTC)]),
        np.array([pd.Timestamp(1), pd.Timestamp(2)]),
        np.array([dt.time(2), dt.time(10)]),
        np.array([dt.timedelta(-1), dt.timedelta(2, 3, 4)]),
    ],
    ids=str,
)
def test_labels_keep_their_values_and_dtype(classes):
    indices = np.tile(np.arange(len(classes))[::-1], 2)
    target, encoded = classify(classes[indices])
    assert_array_equal(encoded, indices[:, None].astype(float), strict=True)
    for each in (target, reloaded(target)):
        assert_array_equal(each.classes, classes, strict=True)
        assert (each.task, each.n_outputs, each.flat) == ("classification", len(classes), True)
        assert_array_equal(each.encode(classes[indices], len(indices)), encoded)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    st.one_of(
        st.lists(labels, min_size=1, max_size=8)
        for labels in (st.integers(-20, 20), st.text("aB1é", max_size=2), st.booleans())
    )
)
def test_container_and_row_order_leave_no_trace(y):
    classes = sorted(set(y))
    backwards = pd.Categorical(y, categories=classes[::-1], ordered=True)
    for other in (y, np.array(y), pd.Series(y), pd.Series(backwards), pl.Series(y), pa.array(y)):
        target, encoded = classify(other)
        assert target.classes.tolist() == classes
        assert target.classes.dtype.kind in {int: "i", str: "OU", bool: "b"}[type(y[0])]
        assert encoded.ravel().tolist() == [classes.index(label) for label in y]
    assert classify(y[::-1])[0].to_json() == classify(y)[0].to_json()


def test_equal_labels_of_different_types_agree():
    for y in ([0, 1], [-0.0, 1.0], [False, True], [0, True, 1.0]):
        assert classify(y)[0].class_texts() == ["0", "1"]
    assert classify([1, True, "a"])[0].to_json() == classify(["a", True, 1])[0].to_json()


def test_intervals_are_labels_and_are_saved_as_text():
    y = pd.cut(pd.Series([1, 7, 2]), [0, 5, 9])
    target, encoded = classify(y)
    assert target.classes.tolist() == [pd.Interval(0, 5), pd.Interval(5, 9)]
    assert reloaded(target).classes.tolist() == ["(0, 5]", "(5, 9]"]
    assert reloaded(target).encode(y, 3).tolist() == encoded.tolist() == [[0], [1], [0]]


def test_dropped_rows_bring_no_class_and_no_error():
    target, encoded = classify(["b", None, "z", "a"], np.array([True, False, False, True]))
    assert target.classes.tolist() == ["a", "b"]
    assert encoded.tolist() == [[1], [0]]
    with pytest.raises(ValueError, match="did not: 'z'"):
        target.encode(["a", "z"], 2)


def test_a_column_of_labels_warns():
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed"):
        assert classify(pd.DataFrame({"y": [5, 3]}))[1].tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("y", "expected", "flat"),
    [
        ([1, True], [[1.0], [1.0]], True),
        (np.array([[1], [2]], np.float32), [[1.0], [2.0]], False),
        (np.array([[1.0, 2.0], [3.0, 4.0]]).T, [[1.0, 3.0], [2.0, 4.0]], False),
        (pl.DataFrame({"a": [1, 2], "b": [0.5, 4.0]}), [[1.0, 0.5], [2.0, 4.0]], False),
    ],
)
def test_regression(y, expected, flat):
    target, encoded = Target.infer(y, "regression", 2)
    assert_array_equal(encoded, np.array(expected), strict=True)
    assert encoded.flags.carray
    target = reloaded(target)
    assert (target.classes, target.n_outputs, target.flat) == (None, len(expected[0]), flat)
    assert target.class_texts() == []
    assert target.encode(y, 2, np.array([False, True])).tolist() == expected[1:]
    with pytest.raises(ValueError, match="3 target"):
        target.encode(np.ones((2, 3)), 2)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed, but the target y is None"),
        ([1, None], "1 missing"),
        (np.array([1, np.nan]), "NaN"),
        (np.array([1, np.inf]), "infinity in y"),
        (np.array([1, 1j]), "Complex data not supported"),
        ([1, 2, 3], "inconsistent numbers of samples: 2 and 3"),
        (np.ones((2, 1, 1)), "shape"),
        (1, "shape"),
    ],
)
def test_bad_targets(task, y, message):
    with pytest.raises(ValueError, match=message):
        Target.infer(y, task, 2)


def test_a_target_for_the_other_task():
    for y in ([0.5, 1.5], np.tile(np.arange(50) / 4, 10)):
        with pytest.raises(ValueError, match="Unknown label type: continuous"):
            classify(y)
    with pytest.raises(ValueError, match=r"y has 2 target.*had 1"):
        Target.infer([0, 1], "classification", 2)[0].encode(np.eye(2), 2)
    with pytest.raises(ValueError, match="must be numbers, but y holds 'high'"):
        Target.infer([1, "high"], "regression", 2)
