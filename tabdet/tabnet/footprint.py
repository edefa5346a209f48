"""The peak memory of a TabNet's fit, estimated before anything large is allocated."""

from __future__ import annotations

from functools import partial
from typing import Any

from tabdet.exact.compiler import use_kernels
from tabdet.learning import gpu_memory, row_memory
from tabdet.learning.chunks import rows_per_chunk
from tabdet.learning.prepare import Setup
from tabdet.memory import require_memory
from tabdet.tabnet import kernel_pass
from tabdet.tabnet.program import Program
from tabdet.tabnet.trainable import ROWS_FOR_IMPORTANCES

_SMALL_ARRAYS = 12 * 2**20  # chunks of rows, and what the allocator holds back
_WEIGHTS_ON_GPU, _TAPES = 22, 5  # copies for a member, with the temporaries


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
    estimate = partial(_peak_on_gpu, setup, settings, program, n_outputs)
    gpu_memory.require_room(estimate, f"Training {networks}", setup.hardware.device)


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


def _peak_on_gpu(setup: Setup, settings: Any, program: Program, n_outputs: int) -> int:
    """All members' tapes of values and of gradients are there at once, and a CUDA graph keeps
    its own beside those of a plain pass."""
    data, pretrains = setup.data, setup.recipe.task is None
    n_rows, n_columns = sum(map(len, data.tables)), data.table.values.shape[1]
    n_members, size = len(data.folds), min(int(settings.batch_size), len(data.table))
    tables = n_rows * n_columns * max(getattr(own.values, "itemsize", 8) for own in data.tables)
    tables += tables * bool(data.eval_sets) + sum(own.nbytes for own in data.added.by_member)
    rows = n_rows * (24 + 8 * data.table.target.shape[1] + 8 * pretrains + 34 * n_members)
    weights = 8 * program.n_weights * (_WEIGHTS_ON_GPU * n_members + 4)
    n_slots = program.n_slots * (1 if settings.arithmetic == "native" else _TAPES)
    step = 8 * n_members * size * (n_slots + 8 * n_columns + 10 * n_outputs)
    passing = sum(
        24 * width * min(row_memory.n_watched(data), rows_per_chunk(width, setup.hardware.device))
        for width in (n_columns + n_outputs, program.n_slots)
    )
    n_scores = 1 if pretrains else n_outputs
    held = tables + rows + row_memory.for_watching(data, n_scores) + weights + step
    scoring = row_memory.while_scoring_on_gpu(data, n_scores)
    return held + max(passing, scoring, row_memory.while_shuffling(setup))
