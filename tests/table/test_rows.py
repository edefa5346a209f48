import hashlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tabdet.table.rows import read_groups, read_weights

CONTAINERS = [list, np.array, pd.Series, pl.Series, pa.array]


def test_none_stays_none():
    assert read_weights(None, 3) is None
    assert read_groups(None, 3) is None


@pytest.mark.parametrize("make", CONTAINERS)
def test_weights(make):
    assert_array_equal(read_weights(make([2, 0, 1]), 3), np.array([2.0, 0, 1]), strict=True)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "negative"),
        ([1, np.nan], "NaN"),
        ([1, np.inf], "infinity"),
        ([0, 0], "weight.*zero"),
        (["1", "2"], "numbers"),
        ([1, 1, 1], "shape"),
        (np.ones((2, 2)), "shape"),
        (2.0, "shape"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message) as error:
        read_weights(weights, 2)
    assert "sample_weight" in str(error.value)


@pytest.mark.parametrize("make", CONTAINERS)
@pytest.mark.parametrize("labels", [[7, 1, 7], [7.0, 1.0, 7.0], ["7", "1", "7"]])
def test_a_group_is_a_hash_of_its_text_alone(make, labels):
    digests = [hashlib.blake2b(text, digest_size=8).digest() for text in (b"7", b"1", b"7")]
    expected = np.array([int.from_bytes(digest, "little", signed=True) for digest in digests])
    assert_array_equal(read_groups(make(labels), 3), expected, strict=True)
    assert_array_equal(read_groups(make(labels[1:]), 2), expected[1:])


def test_only_kept_rows_need_a_group():
    groups = ["a", None, "b"]
    kept = read_groups(groups, 3, np.array([True, False, True]))
    assert_array_equal(kept, read_groups(["a", "b"], 2))
    with pytest.raises(ValueError, match=r"missing .* in groups"):
        read_groups(groups, 3)
    with pytest.raises(ValueError, match="groups must have one value per row"):
        read_groups(groups, 4)
