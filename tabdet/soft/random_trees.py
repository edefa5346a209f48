"""Complete trees with random splits, from which a layer starts."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.elementary import inverse_sqrt
from tabdet.memory import require_memory
from tabdet.settings import integer, require
from tabdet.trees import categories
from tabdet.trees.binning import Binner
from tabdet.trees.features import Features
from tabdet.trees.forest import Forest
from tabdet.trees.growth_rules import N_BINS


def random_forest(
    X: Tensor, n_levels: Sequence[int] | None, n_outputs: int, n_trees: int, depth: int, seed: int
) -> Forest:
    forest, size, n_all = Forest(), 2 ** (depth + 1) - 1, n_trees * n_outputs
    binner = forest.binner = _binner(X, n_levels)
    n_edges, is_category = binner.n_bins - 2, binner.features.is_category
    # A number of two values has no density, so its gates would stay hard.
    usable = torch.where(is_category, n_edges > 0, n_edges > 1).nonzero()[:, 0]
    if not len(usable):
        raise ValueError("X needs a column with at least three numbers or two categories.")
    for_a_node = 240 + 700 * int(is_category[usable].sum()) // len(usable)  # measured, in bytes
    trees = f"{n_all:,} trees of depth {depth}"
    require_memory(for_a_node * size * n_all, trees, "Use fewer trees, or a lower depth.")
    nodes = torch.arange(n_all * size)

    def uniform(purpose: str) -> Tensor:
        return rng.uniform(rng.stream(seed, purpose), nodes)

    place = nodes % size
    is_split = place < size // 2
    feature = usable[(uniform("features") * len(usable)).long()] * is_split
    by_category = is_split & is_category[feature]
    by_number = is_split & ~by_category
    missing_right = by_number & (uniform("missing") < 0.5)
    edge = ((uniform("thresholds") * 0.6 + 0.2) * n_edges[feature]).long()
    sets = rng.draw(rng.stream(seed, "sets"), torch.arange(int(by_category.sum()) * N_BINS // 8))
    forest._extend(
        start=torch.zeros(n_outputs),
        center=torch.zeros(n_outputs),
        unit=torch.ones(n_outputs),
        root=torch.arange(n_all) * size,
        member=torch.zeros(n_all),
        output=torch.arange(n_all) % n_outputs,
        left=nodes + (place + 1) * is_split,
        feature=feature,
        missing_right=missing_right,
        threshold=torch.where(by_number, edge + 1 - missing_right.long(), 255),
        category_set=by_category.cumsum(0) * by_category,
        category_sets=(sets & 255).view(-1, N_BINS // 8),
        value=(uniform("values") - 0.5) * inverse_sqrt(float(n_trees)) * ~is_split,
        gain=torch.zeros(len(nodes)),
        count=torch.zeros(len(nodes)),
    )
    return forest


def _binner(X: Tensor, n_levels: Sequence[int] | None) -> Binner:
    if not isinstance(X, Tensor) or X.ndim != 2 or not X.numel() or X.isinf().any():
        raise ValueError("X must be a tensor (rows, columns) without infinities, and not empty.")
    X, n_levels = X.detach().cpu().double(), [0] * X.shape[1] if n_levels is None else n_levels
    require("n_levels", n_levels, integer(0).listed())
    if len(n_levels) != X.shape[1]:
        raise ValueError(f"n_levels has {len(n_levels)} entries, but X has {X.shape[1]} columns.")
    numbers = [column for column, n in enumerate(n_levels) if not n]
    lookups = [categories.ranks(X[:, c], c, n, N_BINS - 1) for c, n in enumerate(n_levels) if n]
    binner = Binner(Features(len(n_levels), numbers, lookups))
    binner.learn(X.T.contiguous().numpy(), N_BINS - 1)
    return binner
