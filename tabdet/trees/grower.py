"""Best-first growth in plain torch: the specification, and the grower for any device."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import workers
from tabdet.trees import growth as rules
from tabdet.trees.growth import N_BINS, NODE, Growth, Tree

_CELLS_PER_CHUNK = 2**22


class BinnedRows(NamedTuple):
    bins: Tensor  # (rows, columns), uint8
    by_column: Tensor  # (columns, rows): the same cells, for splitting rows by one column
    keys: Tensor  # (rows,)
    n_bins: Tensor  # (columns,)
    is_category: Tensor  # (columns,)
    direction: Tensor  # (columns,), float64: 1 or -1 if a monotone constraint holds, else 0


class TorchGrower:
    def __init__(self, data: BinnedRows) -> None:
        self.data = data

    def grow(self, derivatives: Tensor, trains: Tensor, growth: Growth, raw: Tensor) -> Tree:
        """Fit a tree to `derivatives` (2, rows) where `trains`, and add it to all of `raw`."""
        gradient, hessian = rules.quantise(derivatives[0].double(), derivatives[1].double(), growth)
        cells = torch.stack([gradient, hessian + (1 << growth.count_shift)], 1)  # (rows, 2)
        bagged = trains & rules.in_bag(self.data.keys, growth)

        def histogram_of(rows: Tensor) -> Tensor:
            return workers.total(histogram(self.data.bins, cells, rows[bagged[rows]]))

        nodes = np.zeros(2 * growth.max_leaves - 1, NODE)
        rows = {0: torch.arange(len(raw), device=raw.device)}
        histograms = {0: histogram_of(rows[0])}
        total_gradient, total_mass = histograms[0][0].sum(0).tolist()
        rules.start_leaf(nodes, 0, total_gradient, total_mass, 0)
        category_splits: dict[int, np.ndarray] = {}
        n_nodes = 1
        while n_nodes < len(nodes):
            for new in range(max(0, n_nodes - 2), n_nodes):
                find_split(nodes, new, histograms[new], self.data, growth)
            parent = rules.best_leaf(nodes[:n_nodes])
            if parent < 0:
                break
            left, right = n_nodes, n_nodes + 1
            column = int(nodes[parent]["column"])
            rules.add_children(nodes, parent, left, self.data.direction[column].item(), growth)
            is_category = self.data.is_category[column]
            sides = _sides(nodes[parent], histograms[parent][column], is_category, growth)
            if is_category:
                category_splits[parent] = sides.numpy(force=True)
            parent_rows = rows.pop(parent)
            goes_right = sides[self.data.by_column[column, parent_rows].long()]
            rows[left], rows[right] = parent_rows[~goes_right], parent_rows[goes_right]
            small, large = sorted((left, right), key=lambda child: nodes[child]["mass"])
            histograms[small] = histogram_of(rows[small])
            histograms[large] = histograms.pop(parent) - histograms[small]
            n_nodes += 2
        for leaf, leaf_rows in rows.items():
            raw[leaf_rows] += rules.leaf_value(*_state(nodes[leaf]), growth)
        tables = [category_splits[node] for node in sorted(category_splits)]
        return Tree(nodes[:n_nodes].copy(), np.array(tables, bool).reshape(-1, N_BINS), growth)


def histogram(bins: Tensor, cells: Tensor, rows: Tensor) -> Tensor:
    """(columns, N_BINS, 2): for each column and bin, the sum of the given rows' cells."""
    n_columns = bins.shape[1]
    sums = cells.new_zeros(n_columns * N_BINS, 2)
    first_bin = torch.arange(n_columns, device=bins.device) * N_BINS
    for chunk in rows.split(max(1, _CELLS_PER_CHUNK // n_columns)):
        sums.index_add_(
            0, (bins[chunk] + first_bin).flatten(), cells[chunk].repeat_interleave(n_columns, 0)
        )
    return sums.view(n_columns, N_BINS, 2)


def find_split(
    nodes: np.ndarray, index: int, histogram: Tensor, data: BinnedRows, growth: Growth
) -> None:
    """Record a node's best split. Ties go to the lowest column, then bin, then missing left."""
    node = nodes[index]
    gradient, mass, lowest, highest = _state(node)
    if not rules.can_split(mass, int(node["depth"]), growth):
        return
    ranks = _bins(histogram)
    if growth.draws_thresholds:
        cuts = _random_cuts(histogram, index, growth)
        ranks = (ranks > 0).long() + (ranks > cuts[:, None])
    ranks = torch.where(data.is_category[:, None], _ranks(histogram, mass, growth), ranks)
    ordered = torch.zeros_like(histogram)
    ordered.scatter_add_(1, ranks[..., None].expand_as(histogram), histogram)
    with_missing = ordered.cumsum(1)
    lefts = torch.stack([with_missing, with_missing - ordered[:, :1]], 2)  # (columns, bins, 2, 2)
    sums = lefts[..., 0], lefts[..., 1], gradient, mass
    if growth.is_constrained:
        directions = data.direction[:, None, None]
        scores = rules.constrained_score(*sums, lowest, highest, directions, growth)
    else:
        scores = rules.split_score(*sums, growth)
    drawn = np.empty(len(histogram), bool)
    rules.draw_columns(index, growth, drawn)
    scores = torch.where(torch.from_numpy(drawn).to(scores.device)[:, None, None], scores, -np.inf)
    column, last, missing_right = map(int, np.unravel_index(int(scores.argmax()), scores.shape))
    gain = scores[column, last, missing_right].item() - rules.score_to_beat(*_state(node), growth)
    if gain <= 0:
        return
    left_gradient, left_mass = lefts[column, last, missing_right].tolist()
    masses = ordered[column, :, 1].tolist()
    if not masses[0]:  # Missing values that come later go with the majority.
        missing_right = mass - left_mass > left_mass
    following = next((b for b in range(last + 1, N_BINS) if masses[b]), None)
    if following is None:
        last = N_BINS - 1
    elif last and growth.draws_thresholds and not data.is_category[column]:
        last = int(cuts[column])
    elif last:  # Bins that hold none of this node's rows are shared between the two sides.
        last = (last + following - 1) // 2
    node["gain"], node["column"], node["threshold"] = gain, column, last
    node["missing_right"] = missing_right
    node["left_gradient"], node["left_mass"] = left_gradient, left_mass


def _state(node: np.void) -> tuple[int, int, float, float]:
    return int(node["gradient"]), int(node["mass"]), float(node["lowest"]), float(node["highest"])


def _random_cuts(histogram: Tensor, node: int, growth: Growth) -> Tensor:
    """(columns,): a threshold within the bins that hold the node's values."""
    bins, columns = _bins(histogram), torch.arange(len(histogram), device=histogram.device)
    occupied = (histogram[..., 1] > 0) & (bins > 0)
    highest = (bins * occupied).amax(1)
    lowest = torch.where(occupied, bins, highest[:, None]).amin(1)
    return rules.random_threshold(node, columns, lowest, highest, growth)


def _bins(histogram: Tensor) -> Tensor:
    return torch.arange(N_BINS, device=histogram.device)


def _ranks(histogram: Tensor, mass: int, growth: Growth) -> Tensor:
    """(..., N_BINS): where each category stands among the node's, from 1; 0 if it is unranked."""
    ranked = rules.is_ranked(histogram[..., 1], growth) & (_bins(histogram) > 0)
    pull = rules.category_pull(histogram[..., 0], histogram[..., 1], mass, growth)
    order = torch.where(ranked, pull, torch.inf).argsort(dim=-1, stable=True)
    return (order.argsort(dim=-1, stable=True) + 1) * ranked


def _sides(node: np.void, histogram: Tensor, is_category: Tensor, growth: Growth) -> Tensor:
    """(N_BINS,): whether each bin goes right."""
    ranks = _ranks(histogram, int(node["mass"]), growth) if is_category else _bins(histogram)
    return torch.where(ranks == 0, bool(node["missing_right"]), ranks > int(node["threshold"]))
