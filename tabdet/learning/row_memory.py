"""The memory that a fit takes for its rows, beside the table itself.

The factors are measured. Sizes are in bytes.
"""

from __future__ import annotations

from tabdet.learning.class_calibration import MOST_ROWS, MOST_SCORES
from tabdet.learning.early_stopping import WATCHED_TRAINING_ROWS
from tabdet.learning.prepare import Setup
from tabdet.objectives.problem import Data
from tabdet.table.target import Target

_FOR_A_ROW = 8
_FOR_A_ROW_AND_MEMBER = 16  # its places among the member's rows, and in this epoch
_TO_SORT_A_ROW = 44


def while_training(setup: Setup, n_scores: int) -> int:
    """For gradient descent."""
    data, n_targets = setup.data, setup.data.table.target.shape[1]
    each = _FOR_A_ROW + _FOR_A_ROW_AND_MEMBER * len(data.folds) + 16 * max(0, n_targets - 1)
    return len(data.table) * each + for_watching(data, n_scores)


def for_watching(data: Data, n_scores: int) -> int:
    """Each member keeps `n_scores` for a watched row, from its latest and its best state."""
    return data.n_members * n_watched(data) * 16 * (1 + data.table.target.shape[1] + n_scores)


def n_watched(data: Data) -> int:
    """By one member."""
    n_later = sum(map(len, data.eval_sets.values()))
    return min(len(data.table), WATCHED_TRAINING_ROWS) + _n_valid(data) + n_later


def while_scoring_on_gpu(data: Data, n_scores: int) -> int:
    """What plain torch adds for a moment, for one member's predictions and metrics."""
    return n_watched(data) * (128 + 96 * n_scores)


def while_shuffling(setup: Setup) -> int:
    """What making folds, or an epoch's batches, adds for a moment."""
    return len(setup.data.table) * (_TO_SORT_A_ROW + 8 * len(setup.data.folds))


def at_the_end(data: Data, target: Target | None) -> int:
    """What a calibration or a spread adds, with its tables of all rows' held-out scores."""
    if target is None or data.stop_set is None:
        return 0
    n_rows = len(data.eval_sets.get(data.stop_set, data.table))
    n_outputs = target.n_scores
    if not target.has_classes:
        return 24 * n_rows * n_outputs
    n_held_out = n_rows if data.eval_sets else min(n_rows, data.n_members * _n_valid(data))
    n_sampled = min(min(n_held_out, MOST_ROWS) * n_outputs, MOST_SCORES)
    return 40 * n_rows * n_outputs + 80 * n_sampled


def _n_valid(data: Data) -> int:
    valid = data.folds[0].valid
    return 0 if valid is None else int(valid.count_nonzero())
