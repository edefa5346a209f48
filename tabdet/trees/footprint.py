"""The memory that boosting will add to its tables. The factors are measured; sizes are in bytes."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from tabdet.exact.compiler import use_kernels
from tabdet.learning import gpu_memory, row_memory
from tabdet.memory import require_memory
from tabdet.objectives.problem import Problem
from tabdet.parallel import threads, workers
from tabdet.table.quantiles import SAMPLE_ROWS
from tabdet.table.sparse_matrix import SparseMatrix
from tabdet.trees.cuda_grower import workspace_bytes
from tabdet.trees.forest import Forest
from tabdet.trees.training_bins import n_versions
from tabdet.trees.workspace import reads_by_row

_FOR_A_NODE = 500  # most of it while the rounds become a forest
_FOR_AN_ENTRY = 5  # of sparse bins
_TO_REFIT_A_ROW, _TO_WALK_A_ROW = 96, 48
_ADVICE = "Use fewer members, leaves or bins, or fewer rows, columns or classes."


def require_room_for_rows(problem: Problem, device: torch.device) -> None:
    """What is known before there are bins or trials."""
    values = problem.data.table.values
    sample = min(len(values), SAMPLE_ROWS) * values.shape[1] * 2 * getattr(values, "itemsize", 8)
    bins = _for_bins(problem, values.shape[1], 1, device)
    needs = bins + _for_scores(problem), 0 if _n_entries(problem, device) else sample
    require_memory(max(needs), _purpose(problem), _ADVICE)


def require_room(forest: Forest, problem: Problem, n_leaves: int, device: torch.device) -> None:
    data, n_bins = problem.data, forest.binner.n_bins[forest.binner.features.used_by([0])]
    n_trees, n_sets = len(data.folds) * len(problem.start), n_versions(forest, data)
    n_growers = max(n_sets, min(n_trees, threads.available() if workers.alone() else 1))
    histograms = 16 * int(n_bins.sum()) * n_leaves
    if n_entries := _n_entries(problem, device):  # Most leaves have few live columns.
        histograms = histograms // n_leaves * 2 + _FOR_AN_ENTRY * n_entries
        histograms += 24 * len(n_bins) * n_leaves
    growing = _for_bins(problem, len(n_bins), n_sets, device) + n_growers * histograms
    finishing = row_memory.at_the_end(problem.data, problem.target)
    require_memory(_for_scores(problem) + max(growing, finishing), _purpose(problem), _ADVICE)
    estimate = partial(_peak_on_gpu, forest, problem, n_bins, n_leaves)
    gpu_memory.require_room(estimate, _purpose(problem), device)


def require_room_for_trees(n_nodes: int) -> None:
    """How large the trees get shows only once there are some."""
    advice = "Use fewer rounds, members, leaves or classes."
    require_memory(_FOR_A_NODE * n_nodes, f"A forest of {n_nodes:,} nodes", advice)


def _n_entries(problem: Problem, device: torch.device) -> int:
    """0 unless the bins are sparse."""
    values = problem.data.table.values
    return values.csr.nnz + 1 if isinstance(values, SparseMatrix) and use_kernels(device) else 0


def _for_bins(problem: Problem, n_features: int, n_sets: int, device: torch.device) -> int:
    if n_entries := _n_entries(problem, device):
        return _FOR_AN_ENTRY * n_entries * (n_sets + (n_sets > 1))
    n_rows = problem.y.shape[1]
    n_copies = 1 + (reads_by_row(n_rows, n_features) or not use_kernels(device))
    return n_rows * n_features * (n_copies * n_sets + (n_sets > 1))


def _for_scores(problem: Problem) -> int:
    """Each member has scores and derivatives for all rows, and more for those that it watches."""
    n_outputs, n_folds = len(problem.start), len(problem.data.folds)
    watching = row_memory.for_watching(problem.data, n_outputs)
    return problem.y.shape[1] * (16 * n_folds * n_outputs + 2) + watching


def _peak_on_gpu(forest: Forest, problem: Problem, n_bins: Tensor, n_leaves: int) -> int:
    """The bins are dense, and all members' trees of a round grow together."""
    data, (n_targets, n_rows), n_outputs = problem.data, problem.y.shape, len(problem.start)
    n_trees, n_sets = len(data.folds) * n_outputs, n_versions(forest, data)
    bins = 2 * n_sets * len(n_bins) + (n_sets > 1) * len(forest.binner.edges)
    held = n_rows * (bins + 16 + 8 * n_targets + len(data.folds) + 16 * n_trees)
    held += 2 * row_memory.for_watching(data, n_outputs)  # by member, and joined
    growing = workspace_bytes(n_rows, len(n_bins), int(n_bins.sum()), n_leaves, n_trees)
    if problem.objective.leaf_rule != "newton":  # Each row's leaf is kept, and refitted.
        growing += n_rows * (8 * n_trees + 8 * n_outputs + _TO_REFIT_A_ROW)
    # For a softmax, or for the trees of a warm start or a checkpoint.
    passing = n_rows * max(8 * n_trees + 16 * len(data.folds), _TO_WALK_A_ROW)
    scoring = row_memory.while_scoring_on_gpu(data, n_outputs)
    return held + max(growing, passing, scoring + row_memory.for_watching(data, n_outputs))


def _purpose(problem: Problem) -> str:
    n_rows, n_columns = problem.data.table.values.shape
    return f"Boosting {len(problem.data.folds)} member(s) on {n_rows:,} x {n_columns:,}"
