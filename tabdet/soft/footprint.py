"""The peak memory of a soft forest's fit. The factors are measured, and sizes are in bytes."""

from __future__ import annotations

from math import comb

from tabdet.learning import row_memory
from tabdet.learning.prepare import Setup
from tabdet.memory import require_memory
from tabdet.soft.settings import SoftSettings
from tabdet.table.quantiles import SAMPLE_ROWS
from tabdet.trees.initial_forest import MOST_OUTPUTS_FOR_STATISTICS
from tabdet.trees.pairs import MOST_SCREENED_COLUMNS
from tabdet.trees.settings import suits_trials

_FOR_A_NODE = 600  # the forest and its copies, the layout, and the optimiser's state
_SMALL_ARRAYS = 20 * 2**20


def require_room(setup: Setup, settings: SoftSettings, n_outputs: int, n_nodes: int = 0) -> None:
    """Asked before boosting, and again once the number of nodes is known. Each booster asks for
    its histograms itself."""
    (n_rows, n_columns), n_members = setup.data.table.values.shape, len(setup.data.folds)
    n_statistics = n_members * n_outputs * sum(n > _subset_levels(settings) for n in setup.n_levels)
    n_statistics *= n_outputs <= MOST_OUTPUTS_FOR_STATISTICS
    n_pairs = _n_screened_pairs(setup, settings)
    binning = min(n_rows, SAMPLE_ROWS) * (8 * n_columns + 8 * n_statistics + 8 * n_pairs)
    boosting = n_rows * (16 * n_members * n_outputs + 2 * (n_columns + n_statistics))
    tuning = _FOR_A_NODE * n_nodes + 4 * n_rows * n_statistics
    tuning += row_memory.at_the_end(setup.data, setup.encoding.target)
    rows = row_memory.while_training(setup, n_outputs)
    require_memory(
        rows + max(binning, boosting, tuning, row_memory.while_shuffling(setup)) + _SMALL_ARRAYS,
        f"Training {n_members} soft forest(s) on {n_rows:,} rows",
        "Use fewer members, trees or leaves, or fewer rows, columns or classes.",
    )


def _n_screened_pairs(setup: Setup, settings: SoftSettings) -> int:
    has_trials = setup.data.stop_set is not None and suits_trials(len(setup.data.table))
    n_numbers = min(setup.n_levels.count(0), MOST_SCREENED_COLUMNS)
    is_screened = has_trials if settings.n_pairs == "auto" else settings.n_pairs
    return 3 * comb(n_numbers, 2) if is_screened else 0


def _subset_levels(settings: SoftSettings) -> int:
    """A category with more levels is replaced by statistics. Trials choose where it is "auto"."""
    return settings.max_subset_levels if isinstance(settings.max_subset_levels, int) else 8
