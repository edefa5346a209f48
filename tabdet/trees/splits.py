"""The best splits of many nodes at once, in plain torch."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.trees import growth_rules as rules
from tabdet.trees.growth_rules import N_BINS, Growth, Sums


def find_splits(
    nodes: np.ndarray,
    histograms: Tensor,
    by_category: np.ndarray,
    directions: Tensor,
    growth: Growth,
) -> np.ndarray:
    """Record each node's best split, and return (nodes, N_BINS): whether a bin goes right.

    `histograms` is (nodes, columns, bins, words). Ties go to the lowest column, then bin, then to
    missing values on the left. It syncs with the device only once.
    """
    device, (n_nodes, n_columns, n_bins, _) = histograms.device, histograms.shape
    states = rules.states_of(nodes)
    gradient, hessian, count, lowest, highest = (
        state.to(device)[:, None, None, None] for state in (*states[0], *states[1:])
    )
    whole = gradient, hessian, count
    bins = torch.arange(n_bins, device=device)
    # What is compared with a threshold: a bin, its side of a random cut, or a category's rank.
    ranks, cuts = bins.expand(n_nodes, n_columns, -1), bins.new_zeros(n_nodes, n_columns)
    if growth.draws_thresholds:
        cuts = _random_cuts(histograms, torch.from_numpy(nodes["key"].copy()).to(device))
        ranks = (bins > 0).long() + (bins > cuts[..., None])
    if by_category.any():
        is_category = torch.from_numpy(by_category).to(device)
        ranks = torch.where(is_category[:, None], _ranks(histograms, whole, growth), ranks)
        cuts = cuts * ~is_category
    ordered = histograms
    if growth.draws_thresholds or by_category.any():
        index = ranks[..., None].expand_as(histograms)
        ordered = torch.zeros_like(histograms).scatter_add_(2, index, histograms)
    with_missing = ordered.cumsum(2)
    lefts = torch.stack([with_missing, with_missing - ordered[:, :, :1]], 3)
    sums = _unpacked(lefts, growth), whole  # (nodes, columns, bins, 2)
    if growth.is_constrained:
        scores = rules.constrained_score(*sums, lowest, highest, directions[:, None, None], growth)
    else:
        scores = rules.split_score(*sums, growth)
    drawn = torch.from_numpy(_drawn_columns(nodes, n_columns, growth)).to(device)
    scores = torch.where(drawn[..., None, None], scores, -np.inf).flatten(1)

    best, each = scores.argmax(1), torch.arange(n_nodes, device=device)
    column = best // (2 * n_bins)
    singles = best, scores[each, best].view(torch.int64), cuts[each, column]
    left = _unpacked(lefts.flatten(1, 3)[each, best], growth)
    parts = ordered[each, column, :, 1], ranks[each, column]
    found = torch.cat([torch.stack([*singles, *left], 1), *parts], 1).cpu()
    gains = found[:, 1].view(torch.float64) - rules.score_to_beat(*states, growth)
    sides = np.zeros((n_nodes, N_BINS), bool)
    for node, gain, own, words in zip(nodes, gains.tolist(), sides, found.numpy(), strict=True):
        if gain > 0 and rules.can_split(int(node["count"]), int(node["depth"]), growth):
            node["gain"] = gain
            node["left_gradient"], node["left_hessian"], node["left_count"] = words[3:6]
            occupied, own_ranks = words[6:].reshape(2, n_bins)
            _place_threshold(node, int(words[0]), int(words[2]), occupied)
            positions = np.arange(N_BINS)
            if by_category[node["column"]]:
                positions = np.pad(own_ranks, (0, N_BINS - n_bins))
            own[:] = np.where(positions == 0, node["missing_right"], positions > node["threshold"])
    return sides


def _unpacked(cells: Tensor, growth: Growth) -> Sums:
    return rules.unpack(cells[..., 0], cells[..., 1], cells[..., -1], growth)


def _place_threshold(node: np.void, best: int, cut: int, occupied: np.ndarray) -> None:
    column, last, missing_right = best // (2 * len(occupied)), best // 2 % len(occupied), best % 2
    if not occupied[0]:  # None seen in training: missing values follow the larger child.
        missing_right = node["count"] > 2 * node["left_count"]
    following = np.flatnonzero(occupied[last + 1 :])
    if not len(following):
        last = N_BINS - 1
    elif last:  # Bins that hold none of this node's rows are shared between the two sides.
        last = cut or last + int(following[0]) // 2
    node["column"], node["threshold"], node["missing_right"] = column, last, missing_right


def _drawn_columns(nodes: np.ndarray, n_columns: int, growth: Growth) -> np.ndarray:
    drawn = np.ones((len(nodes), n_columns), bool)
    if growth.n_drawn_columns < n_columns:
        keys = nodes["key"].copy()
        wanted = np.full(len(nodes), growth.n_drawn_columns)
        for column in range(n_columns):
            drawn[:, column] = rules.is_drawn(keys, column, n_columns, wanted)
            wanted -= drawn[:, column]
    return drawn


def _random_cuts(histograms: Tensor, keys: Tensor) -> Tensor:
    """(nodes, columns): a threshold within the bins that hold the node's values."""
    columns, bins = (torch.arange(n, device=keys.device) for n in histograms.shape[1:3])
    occupied = (histograms[..., 1] > 0) & (bins > 0)
    highest = (bins * occupied).amax(2)
    lowest = torch.where(occupied, bins, highest[..., None]).amin(2)
    return rules.random_threshold(keys[:, None], columns, lowest, highest)


def _ranks(histograms: Tensor, whole: Sums, growth: Growth) -> Tensor:
    """Where each category stands among the node's, from 1; 0 if it is unranked."""
    bins = torch.arange(histograms.shape[2], device=histograms.device)
    levels = _unpacked(histograms, growth)
    ranked = rules.is_ranked(levels, growth) & (bins > 0)
    keys = rules.category_key(levels, (whole[0][..., 0], whole[1][..., 0], whole[2][..., 0]))
    order = torch.where(ranked, keys, torch.inf).argsort(dim=-1, stable=True)
    return (order.argsort(dim=-1, stable=True) + 1) * ranked
