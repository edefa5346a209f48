"""What pretraining reconstructs: each scaled number, and the label of each category.

Both are fixed before training. A learnt embedding as the target could shrink to nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tabdet.exact.elementary import inverse_sqrt
from tabdet.exact.primitives import Values, maximum, where
from tabdet.objectives.base import Derivatives, Pointwise
from tabdet.objectives.classification import MulticlassLogLoss
from tabdet.objectives.composite import Composite, Part
from tabdet.table.table import Table
from tabdet.tabnet import program as ops
from tabdet.tabnet import reference
from tabdet.tabnet.network import TabNet

_MOST_LABELS = 255  # A column's most frequent levels. Any other is not reconstructed.
_SCORES_PER_CHUNK = 2**22


def n_labels(n_levels: Sequence[int]) -> list[int]:
    """For each category column."""
    return [min(n, _MOST_LABELS) for n in n_levels if n]


def n_scores(n_levels: Sequence[int]) -> int:
    return list(n_levels).count(0) + sum(n_labels(n_levels))


class Targets:
    """Encoded rows to (columns, rows), numbers first. NaN is a cell with nothing to reconstruct."""

    def __init__(self, network: TabNet) -> None:
        program, self._constants = network._program, network.constants[0]
        self._numbers, self._categories, self._starts = (
            torch.tensor(each, dtype=torch.int64, device=self._constants.device)
            for each in (program.numbers, program.categories, [*program.level_ranks.values()])
        )

    def __call__(self, X: Tensor) -> Tensor:
        numbers, levels = X.T[self._numbers], X.T[self._categories]
        scaled = reference.encode_numbers(numbers, self._constants, 1)[:, 0]
        labels = _labels_of(levels, self._constants, self._starts[:, None])
        return torch.cat([torch.where(numbers == numbers, scaled, torch.nan), labels]).contiguous()


def start(network: TabNet, table: Table) -> Tensor:
    """(scores,): the best constants."""
    program = network._program
    parts = [torch.zeros(len(program.numbers), dtype=torch.float64)]
    for column, n in zip(program.categories, n_labels(program.n_levels), strict=True):
        y = _labels_of(table.values[:, column], network.constants[0], program.level_ranks[column])
        parts.append(reconstruction_loss(0, [n]).start(y[None], table.weight))
    return torch.cat(parts)


def reconstruct(network: TabNet, X: Tensor) -> Tensor:
    """The network's estimate of every cell of encoded X."""
    chunks = X.split(max(1, _SCORES_PER_CHUNK // len(network.center)))
    return torch.cat([_decode(network, network(chunk)) for chunk in chunks])


def _labels(network: TabNet, column: int) -> Tensor:
    """(levels,): 0 for the most frequent level, and so on."""
    program = network._program
    return network.constants[0, program.level_ranks[column] :][: program.n_levels[column]].abs() - 1


def _labels_of(levels: Tensor, constants: Tensor, ranks_at: Tensor | int) -> Tensor:
    present = levels == levels
    labels = constants[torch.where(present, levels, 0.0).long() + ranks_at].abs() - 1
    return torch.where(present & (labels < _MOST_LABELS), labels, torch.nan)


def _decode(network: TabNet, scores: Tensor) -> Tensor:
    program = network._program
    numbers, *categories = scores.split([len(program.numbers), *n_labels(program.n_levels)], 1)
    cells = scores.new_empty(len(scores), len(program.columns))
    cells[:, program.numbers] = _unscaled(numbers, network.constants[0])
    for column, own in zip(program.categories, categories, strict=True):
        cells[:, column] = _labels(network, column).argsort(stable=True)[own.argmax(1)].double()
    return cells[:, : program.n_inputs]


def _unscaled(z: Tensor, constants: Tensor) -> Tensor:
    """The inverse of the numbers' scaling, within about the range of the training rows."""
    table = constants[: z.shape[1] * ops.COLUMN_CONSTANTS].view(-1, ops.COLUMN_CONSTANTS).T
    start, inverse_width, _ = table[ops.PIECES :].chunk(3)
    ends = torch.where(inverse_width > 0, start + inverse_width.reciprocal(), start[0])
    z = torch.minimum(torch.maximum(z, start[0]), ends.amax(0))
    inverse_std = table[ops.INVERSE_STD]
    clipped = torch.where(inverse_std > 0, z / inverse_std + table[ops.MEAN], 0.0)
    stretch = inverse_sqrt(maximum(1.0 - clipped * clipped * (1 / 9), 1e-12))
    return table[ops.MEDIAN] + clipped * stretch * table[ops.SPREAD]


def reconstruction_loss(
    n_numbers: int, n_labels: Sequence[int], device: torch.device | None = None
) -> Composite:
    """Squared error on the numbers, then log loss on each category. NaN targets do not count."""
    parts = [Part(_Numbers(), n_numbers, n_numbers, None)] if n_numbers else []
    for n in n_labels:
        class_weights = torch.ones(n, dtype=torch.float64, device=device)
        parts.append(Part(MulticlassLogLoss(n), n, 1, class_weights))
    return Composite(parts)


class _Numbers(Pointwise):
    @staticmethod
    def loss(raw: Values, y: Values, shape: float, size: Values) -> Values:
        return where(y == y, (raw - y) * (raw - y) * 0.5, 0.0)

    @staticmethod
    def derivatives(raw: Values, y: Values, shape: float, size: Values) -> Derivatives:
        return where(y == y, raw - y, 0.0), 1.0

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return torch.zeros(len(y), dtype=torch.float64)
