"""The peak memory of a TabNet's fit, estimated before anything large is allocated."""

from __future__ import annotations

from typing import Any

from tabdet.exact.compiler import use_kernels
from tabdet.learning import row_memory
from tabdet.learning.prepare import Setup
from tabdet.memory import require_memory
from tabdet.tabnet import kernel_pass
from tabdet.tabnet.program import Program
from tabdet.tabnet.trainable import ROWS_FOR_IMPORTANCES

_SMALL_ARRAYS = 12 * 2**20  # chunks of rows, and what the allocator holds back


def require_room(setup: Setup, settings: Any, n_outputs: int) -> None:
    """`settings` must be resolved."""
    data = setup.data
    program = Program(setup.n_levels, n_outputs, settings.design(), data.added.sources)
    networks = f"{len(data.folds)} network(s) of {program.n_weights:,} weights"
    advice = "Use fewer columns, categories, members or units"
    # The weights come first, as even laying out the tape of an absurd network would not fit.
    require_memory(_for_weights(setup, settings, program), f"Training {networks}", f"{advice}.")
    require_memory(
        _peak(setup, settings, program, n_outputs),
        f"Training {networks} on {len(data.table):,} rows",
        f"{advice}, a smaller batch_size, or fewer rows or classes.",
    )


def _for_weights(setup: Setup, settings: Any, program: Program) -> int:
    """A member has its weights, two moments, their average and their best state, and first a
    gradient and then the finished model. Two sets of update factors serve all members."""
    n_copies = 6 + (setup.recipe.pretrained is not None) + 2 * callable(settings.optimizer)
    if setup.hardware.device.type != "cpu":
        n_copies = 2
    return 8 * program.n_weights * (n_copies * len(setup.data.folds) + 3)


def _peak(setup: Setup, settings: Any, program: Program, n_outputs: int) -> int:
    data, pretrains = setup.data, setup.recipe.task is None
    n_rows, n_columns = data.table.values.shape
    n_members, size = len(data.folds), min(int(settings.batch_size), n_rows)
    step = 0
    if setup.hardware.device.type == "cpu":
        step = n_members * size * ((80 if pretrains else 16) * n_columns + 40 * n_outputs)
        if settings.arithmetic == "native":
            step += 8 * n_members * size * program.n_slots
        elif use_kernels(setup.hardware.device):
            step += kernel_pass.training_bytes(program, n_members, size)
        else:
            step += 16 * n_members * size * program.n_slots
    importances = 16 * min(n_rows, ROWS_FOR_IMPORTANCES) * n_columns
    end = row_memory.at_the_end(setup.data, setup.encoding.target)
    rows = row_memory.while_training(setup, 1 if pretrains else n_outputs)
    rows += 16 * n_rows * pretrains  # the noise that corrupts them for validation
    other = max(importances, row_memory.while_shuffling(setup), end)
    passing = max(step, other) + min(step, other) // 2  # Not all that is freed can be used again.
    return _for_weights(setup, settings, program) + rows + passing + _SMALL_ARRAYS
