import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, TimeSeriesSplit

from tabdet.table import folds, quantiles
from tabdet.table.encoding import learn_encoding
from tabdet.table.table import Rows


def encode(X, y, **extras):
    return learn_encoding(Rows(X, y, **extras), "classification")[1]


def test_keys_follow_rows_and_tell_copies_apart(kernels):
    X = np.array([[1.0, 2], [2, 1], [0, np.nan], [-0.0, -np.nan], [1, 2], [1, 2]])
    y = np.array([0, 0, 0, 0, 1, 0])
    keys = encode(X, y).keys.tolist()
    backwards = encode(X[::-1], y[::-1]).keys.flip(0).tolist()
    assert len(set(keys)) == 6
    assert (keys[1], keys[4]) == (backwards[1], backwards[4])
    assert {keys[2], keys[3]} == {backwards[2], backwards[3]}
    assert set(keys[2:4]) == set(encode(np.array([[0, np.nan]] * 2), [0, 0]).keys.tolist())


def test_members_hold_out_disjoint_stratified_slices():
    y = np.repeat([0, 1, 2], [150, 50, 1])
    table = encode(np.arange(len(y))[:, None], y)
    held_out = torch.stack([fold.valid for fold in folds.by_keys(table, 0, 5, 0.2, True)]).numpy()
    assert held_out.sum(0).tolist() == [1] * 200 + [0]  # A lone row of a class always trains.
    assert {tuple(np.bincount(y[mask])) for mask in held_out} == {(30, 10)}


def test_groups_stay_whole():
    groups = np.arange(200) % 13
    table = encode(np.arange(200)[:, None], groups % 2, groups=groups)
    for train, valid in folds.by_keys(table, 0, 5, 0.2, True):
        assert valid.any() and not set(groups[train]) & set(groups[valid])
    with pytest.raises(ValueError, match="single group"):
        folds.by_keys(encode(np.arange(200)[:, None], groups, groups=groups * 0), 0, 5, 0.2, True)


def test_splitters_give_their_last_or_fullest_splits():
    rows = Rows(np.arange(60)[:, None], np.arange(60) % 2)
    table = encode(rows.X, rows.y)
    ((train, valid),) = folds.by_splitter(TimeSeriesSplit(5, gap=2), table, rows, None)
    assert train.nonzero().max() == 47 and valid.nonzero().min() == 50
    assert len(folds.by_splitter(KFold(4), table, rows, None)) == 4
    with pytest.raises(ValueError, match="n_members is 5"):
        folds.by_splitter(KFold(4), table, rows, 5)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=200), st.integers(2, 20))
def test_bins_never_cut_equal_values(values, n_bins):
    ordered = np.sort(np.array(values, float))
    ends = quantiles.bin_ends(ordered, n_bins)
    assert len(ends) < n_bins and (np.diff(ends) > 0).all()
    assert (ordered[ends] < ordered[ends + 1]).all()
    if len(set(values)) <= n_bins:
        assert len(ends) == len(set(values)) - 1


def test_a_common_value_uses_up_one_bin():
    ordered = np.concatenate([np.zeros(9100), np.arange(1, 901)])
    sizes = np.diff(quantiles.bin_ends(ordered, 10), prepend=-1, append=len(ordered) - 1)
    assert sizes.tolist() == [9100] + [100] * 9


def test_a_row_keeps_its_key_when_the_table_grows():
    X = np.array([["b", 1], ["c", 2], ["a", 3]], object)
    before = encode(X[:2], [0, 1], sample_weight=[1, 2]).keys
    assert torch.equal(encode(X, [0, 1, 0], sample_weight=[1, 2, 9]).keys[:2], before)


def test_slices_that_do_not_fit_side_by_side_overlap_evenly():
    table = encode(np.arange(300)[:, None], np.zeros(300))
    held_out = torch.stack([fold.valid for fold in folds.by_keys(table, 0, 6, 0.2, False)])
    assert held_out.sum(1).tolist() == [60] * 6 and held_out.sum(0).bincount().tolist() == [
        0,
        240,
        60,
    ]
