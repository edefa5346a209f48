"""The best splits of many nodes at once, in plain torch."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.primitives import Values
from tabdet.exact.scatters import in_any_order, put_at
from tabdet.exact.transfers import sent
from tabdet.trees import growth_rules as rules
from tabdet.trees.drawn_columns import draw_for_nodes
from tabdet.trees.growth_rules import N_BINS, Growth, Sums


def find_splits(
    nodes: np.ndarray,
    histograms: Tensor,
    by_category: np.ndarray,
    directions: Tensor,
    allowed: np.ndarray,
    growth: Growth,
) -> np.ndarray:
    """Record each node's best split, and return (nodes, N_BINS): whether a bin goes right.

    `histograms` is (nodes, words, columns, bins), and `allowed` (columns, nodes). In `growth`,
    `l2`, `l1` and `min_gain` are tensors (nodes,).
    Ties go to the lowest column, then bin, then to missing values on the left.
    """
    device, (n_nodes, _, _, n_bins) = histograms.device, histograms.shape
    # From here on a line is one of a node's drawn columns.
    drawn = draw_for_nodes(nodes["key"].copy(), allowed, growth.n_drawn_columns)
    owners = np.arange(n_nodes).repeat(drawn.shape[1])
    owner, column = sent(torch.from_numpy(np.stack([owners, drawn.ravel()])), device)
    states = rules.states_of(nodes)
    whole = sent(torch.stack([*states[0], torch.from_numpy(nodes["key"].copy())]), device)[:, owner]
    cells = histograms.transpose(0, 1)[:, owner, column]  # (words, lines, bins)
    categories = sent(torch.from_numpy(np.flatnonzero(by_category[drawn.ravel()])), device)
    ordered, ranks, cuts = _in_order_of_rank(cells, whole, column, categories, growth)

    # A threshold after an empty bin would only tie with an earlier one.
    occupied = ordered[1] != 0
    choices = torch.stack([occupied, occupied & occupied[:, :1]], 2).flatten().nonzero()[:, 0]
    line, running = choices // (2 * n_bins), ordered.cumsum(2)

    def left_of(choice: Tensor, line: Tensor) -> Sums:
        missing_right = choice & 1
        words = [own.take(choice >> 1) - own[:, 0].take(line) * missing_right for own in running]
        return rules.unpack(words[0], words[1], words[-1], growth)

    by_node: list[Values] = [growth.l2, growth.l1, *states[1:]]
    l2, l1, lowest, highest = sent(torch.stack(by_node), device)[:, owner]
    sums = left_of(choices, line), (whole[0].take(line), whole[1].take(line), whole[2].take(line))
    own_growth = growth._replace(l2=l2.take(line))
    if growth.is_constrained:
        limits = lowest.take(line), highest.take(line), directions.take(column).take(line)
        found = rules.constrained_score(*sums, *limits, own_growth._replace(l1=l1.take(line)))
    else:
        found = rules.split_score(*sums, own_growth)
    scores = found.new_full((2 * occupied.numel(),), -np.inf)
    with in_any_order(scores):
        scores.scatter_(0, choices, found)

    width = 2 * n_bins * drawn.shape[1]
    best = scores.view(n_nodes, width).argmax(1) + torch.arange(n_nodes, device=device) * width
    line = best // (2 * n_bins)
    singles = best, scores[best].view(torch.int64), cuts[line], *left_of(best, line)
    words = torch.cat([torch.stack(singles, 1), occupied[line], ranks[line]], 1).cpu()
    peaks, beaten = words[:, 1].view(torch.float64), rules.score_to_beat(*states, growth)
    gains = torch.where(peaks > beaten + growth.min_gain, peaks - beaten, 0.0).numpy()
    return _record(nodes, gains, words.numpy(), drawn.ravel(), by_category, growth)


def _record(
    nodes: np.ndarray,
    gains: np.ndarray,
    words: np.ndarray,
    columns: np.ndarray,
    by_category: np.ndarray,
    growth: Growth,
) -> np.ndarray:
    """`words` has a node's choice, score, cut and left sums, then its bins' occupancy and ranks."""
    occupied, ranks = np.split(words[:, 6:], 2, axis=1)
    (choice, _, cut), n_bins = words[:, :3].T, ranks.shape[1]
    column, last = columns[choice // (2 * n_bins)], choice // 2 % n_bins
    # If no value was missing in training, missing values follow the larger child.
    missing_right = np.where(occupied[:, 0], choice % 2, nodes["count"] > 2 * words[:, 5])
    # Bins that hold none of this node's rows are shared between the two sides.
    following = (occupied > 0) & (np.arange(n_bins) > last[:, None])
    shared = np.where(cut > 0, cut, last + (following.argmax(1) - last - 1) // 2) * (last > 0)
    threshold = np.where(following.any(1), shared, N_BINS - 1)
    splits = (gains > 0) & rules.can_split(nodes["count"], nodes["depth"], growth)
    found = {
        "gain": gains,
        "column": column,
        "threshold": threshold,
        "missing_right": missing_right,
    }
    found |= zip(("left_gradient", "left_hessian", "left_count"), words[:, 3:6].T, strict=True)
    for name, values in found.items():
        nodes[name][splits] = values[splits]
    positions = np.zeros((len(nodes), N_BINS), np.int64)
    positions[:, :n_bins] = ranks
    positions[~by_category[column]] = np.arange(N_BINS)
    return np.where(positions == 0, missing_right[:, None] > 0, positions > threshold[:, None])


def _in_order_of_rank(
    cells: Tensor, whole: Tensor, column: Tensor, categories: Tensor, growth: Growth
) -> tuple[Tensor, Tensor, Tensor]:
    """The cells added up by rank, the bins' ranks, and each line's random cut or 0.

    A rank is what a threshold is compared with: a bin, its side of a random cut, or a category's
    place. `whole` (4, lines) has the node's sums and key.
    """
    bins = torch.arange(cells.shape[2], device=cells.device)
    ranks, cuts = bins.expand_as(cells[0]), torch.zeros_like(column)
    if not (growth.draws_thresholds or len(categories)):
        return cells, ranks, cuts
    if growth.draws_thresholds:
        cuts = _random_cuts(cells[1] != 0, whole[3], column).index_fill_(0, categories, 0)
        ranks = (bins > 0).long() + (bins > cuts[:, None])
    if len(categories):
        own = _ranks(cells[:, categories], whole[:, categories, None], growth)
        ranks = put_at(ranks.clone(), categories, own)
    with in_any_order(cells):
        return torch.zeros_like(cells).scatter_add_(2, ranks.expand_as(cells), cells), ranks, cuts


def _random_cuts(occupied: Tensor, keys: Tensor, columns: Tensor) -> Tensor:
    """(lines,): a threshold within the bins that hold the node's values."""
    bins = torch.arange(occupied.shape[1], device=keys.device, dtype=torch.int16)
    occupied = occupied & (bins > 0)
    highest = (bins * occupied).amax(1)
    lowest = torch.where(occupied, bins, highest[:, None]).amin(1)
    return rules.random_threshold(keys, columns, lowest.long(), highest.long())


def _ranks(cells: Tensor, whole: Tensor, growth: Growth) -> Tensor:
    """Where each category stands among the node's, from 1; 0 if it is unranked."""
    bins = torch.arange(cells.shape[2], device=cells.device)
    levels = rules.unpack(cells[0], cells[1], cells[-1], growth)
    ranked = rules.is_ranked(levels, growth) & (bins > 0)
    keys = rules.category_key(levels, (whole[0], whole[1], whole[2]))
    order = torch.where(ranked, keys, torch.inf).argsort(dim=-1, stable=True)
    return (order.argsort(dim=-1, stable=True) + 1) * ranked
