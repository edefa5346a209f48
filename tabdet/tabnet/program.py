"""The network as a list of operations on a tape.

A tape has a slot for every number that the network computes for a row. Each operation reads some
slots and writes others; the backward pass runs the list in reverse over a second tape of
gradients, which fixes the order in which gradients meet. The plain-torch specification and the
CPU kernels both run this one program.

There is no normalisation layer, so rows never interact.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tabdet.exact.elementary import inverse_sqrt
from tabdet.exact.sums import product_bits, sum_bits
from tabdet.tabnet.settings import Design

N_PIECES = 24  # of a number's piecewise-linear code
# A numeric column's constants: these four, then each piece's start, 1 / width, and mean.
MEDIAN, SPREAD, MEAN, INVERSE_STD, PIECES = range(5)
COLUMN_CONSTANTS = PIECES + 3 * N_PIECES

(
    FILL,  # target = factor
    CODE,  # each of `groups` numbers to `size` values: scaled, missing flag, pieces
    LOOKUP,  # a category's row in its table; row 0 for missing, unseen and rare levels
    LINEAR,  # each of `groups` runs of `width` values to `size` values
    GATE,  # value * sigmoid(gate) * dropout, added to `other` if there is one
    SPARSEMAX,  # of source * other * factor
    ENTMAX,
    PRIOR,  # other * (factor - source)
    ENTROPY,  # other + factor * entropy of the mask in source
    SELECT,  # each of `groups` runs of `size` values, times factor * its mask in other
    ADD_POSITIVE,  # other + relu(source)
    STANDARDISE,  # (source - constants) * the constants after them
) = range(12)


class Op(NamedTuple):
    kind: int
    target: int
    size: int
    source: int = -1
    other: int = -1
    saved: int = -1  # slots for what the backward pass needs again
    groups: int = 1
    width: int = 0
    layer: int = -1
    weights: int = -1
    bias: int = -1
    constants: int = -1
    bits: int = 0
    factor: float = 0.0


OP = np.dtype([(name, np.float64 if name == "factor" else np.int64) for name in Op._fields])


class Layer(NamedTuple):
    """A matrix (groups, size, width) and its bias, or a table (1, levels + 1, width)."""

    number: int
    start: int
    shape: tuple[int, int, int]
    has_bias: bool

    @property
    def bias(self) -> int:
        return self.start + self.shape[0] * self.shape[1] * self.shape[2]

    @property
    def stop(self) -> int:
        return self.bias + self.has_bias * self.shape[0] * self.shape[1]


class Program:
    """The first slots hold a row's numbers, then its categories, as listed in `columns`.

    A mask has an entry for each group of columns and for each column outside the groups.
    The last columns are derived ones, if there are `sources`. One that is made from a single column
    shares that column's entry.
    """

    def __init__(
        self,
        n_levels: Sequence[int],
        n_outputs: int,
        design: Design,
        sources: Sequence[Sequence[int]] = (),
    ) -> None:
        if design.n_shared + design.n_independent == 0:
            raise ValueError("n_shared and n_independent cannot both be 0.")
        self.design, self.n_levels = design, tuple(n_levels)
        self.numbers = [column for column, n in enumerate(n_levels) if not n]
        self.categories = [column for column, n in enumerate(n_levels) if n]
        self.columns = self.numbers + self.categories
        self.sources, self.n_inputs = [list(own) for own in sources], len(n_levels) - len(sources)
        inputs = [column for column in self.columns if column < self.n_inputs]
        self.mask_entries = entries = _mask_entries(inputs, design.grouped_features or [])
        for first, *others in self.sources:
            entries.append(max(entries) + 1 if others else entries[first])
        self.mask_size = max(self.mask_entries) + 1
        self.ops: list[Op] = []
        self.layers: dict[str, Layer] = {}
        self.n_slots, self.n_weights = len(n_levels), 0
        self.n_constants = len(self.numbers) * COLUMN_CONSTANTS
        # column: constants that rank its levels by frequency, from 1, and negated for rare ones
        self.level_ranks: dict[int, int] = {}
        self.masks: list[int] = []
        self.decisions: list[int] = []

        size = self.mask_size
        embedded = self._embed()
        hidden = self._transform(embedded, None)
        prior = self._add(FILL, size, factor=1.0)
        decision, entropy = self._add(FILL, design.n_d), self._add(FILL, 1)
        for step in range(design.n_steps):
            if step:
                prior = self._add(PRIOR, size, self.masks[-1], prior, factor=design.gamma)
            mask = self._mask(step, hidden + design.n_d, prior)
            hidden = self._transform(self._select(embedded, mask), step)
            decision = self._add(ADD_POSITIVE, design.n_d, hidden, decision)
            spread = {"width": size, "bits": sum_bits(size), "factor": 1 / design.n_steps}
            entropy = self._add(ENTROPY, 1, mask, entropy, **spread)
            self.masks.append(mask)
            self.decisions.append(hidden)
        self.entropy = entropy
        self.standardising = self._constants(2 * design.n_d)
        self.representation = self._add(
            STANDARDISE, design.n_d, decision, constants=self.standardising
        )
        self.outputs = self._linear("head", self.representation, design.n_d, n_outputs)
        self.table = np.array([tuple(op) for op in self.ops], OP)
        self.weighted_ops = [op for op in self.ops if op.layer >= 0]

    def _embed(self) -> int:
        n_numbers, width = len(self.numbers), self.design.numeric_embedding
        self.number_width, self.category_width = width or 1, self.design.category_embedding
        code_size = 2 + N_PIECES if width else 1
        peaks = self._slots(len(self.categories))  # Set aside, to keep the embedding contiguous.
        embedded = self._add(CODE, code_size, 0, groups=n_numbers, constants=0)
        if width and n_numbers:
            embedded = self._linear("numbers", embedded, code_size, width, n_numbers)
        for position, column in enumerate(self.categories):
            levels = self.n_levels[column]
            table = self._layer(f"category{column}", (1, levels + 1, self.category_width), False)
            self.level_ranks[column] = self._constants(levels)
            self._add(
                LOOKUP,
                self.category_width,
                n_numbers + position,
                saved=peaks + position,
                width=levels,
                layer=table.number,
                weights=table.start,
                constants=self.level_ranks[column],
            )
        self.n_embedded = self.n_slots - embedded
        return embedded

    def _transform(self, source: int, step: int | None) -> int:
        """Gated layers. Before the first step (None) only the shared ones run, if there are any."""
        design, size = self.design, self.design.n_d + self.design.n_a
        names = [f"shared{depth}" for depth in range(design.n_shared)]
        if step is not None or not names:
            owner = "start" if step is None else f"step{step}"
            names += [f"{owner}.own{depth}" for depth in range(design.n_independent)]
        for depth, name in enumerate(names):
            both = self._linear(name, source, size if depth else self.n_embedded, 2 * size)
            residual = source if depth else -1
            source = self._add(GATE, size, both, residual, saved=self._slots(2 * size))
        return source

    def _mask(self, step: int, source: int, prior: int) -> int:
        size = self.mask_size
        scores = self._linear(f"step{step}.attention", source, self.design.n_a, size)
        kind = ENTMAX if self.design.mask_type == "entmax" else SPARSEMAX
        terms = {"bits": sum_bits(size), "factor": 3 * inverse_sqrt(float(size))}
        return self._add(kind, size, scores, prior, saved=self._slots(size), **terms)

    def _select(self, embedded: int, mask: int) -> int:
        """Scaled by the mask's size, so that a uniform mask changes nothing."""
        start, factor = self.n_slots, float(self.mask_size)

        def run_of(position: int) -> tuple[int, int]:
            column = self.columns[position]
            width = self.category_width if self.n_levels[column] else self.number_width
            return width, self.mask_entries[column] - position

        # One operation serves neighbours that have one width and consecutive entries.
        for (width, shift), run in groupby(range(len(self.columns)), run_of):
            first, *rest = run
            source, entry = embedded + self.n_slots - start, mask + first + shift
            self._add(SELECT, width, source, entry, groups=1 + len(rest), factor=factor)
        return start

    def _linear(self, name: str, source: int, width: int, size: int, groups: int = 1) -> int:
        layer = self._layer(name, (groups, size, width), True)
        return self._add(
            LINEAR,
            size,
            source,
            saved=self._slots(1),
            groups=groups,
            width=width,
            layer=layer.number,
            weights=layer.start,
            bias=layer.bias,
            bits=product_bits(max(width, size)),
        )

    def _layer(self, name: str, shape: tuple[int, int, int], has_bias: bool) -> Layer:
        if name not in self.layers:
            self.layers[name] = Layer(len(self.layers), self.n_weights, shape, has_bias)
            self.n_weights = self.layers[name].stop
        return self.layers[name]

    def _add(self, kind: int, size: int, source: int = -1, other: int = -1, **terms: Any) -> int:
        op = Op(kind, self.n_slots, size, source, other, **terms)
        if op.groups:
            self.ops.append(op)
        return self._slots(op.groups * size)

    def _slots(self, count: int) -> int:
        self.n_slots += count
        return self.n_slots - count

    def _constants(self, count: int) -> int:
        self.n_constants += count
        return self.n_constants - count


def _mask_entries(columns: list[int], groups: list[list[int]]) -> list[int]:
    """For each column of X, its entry in a mask. Entries are numbered along `columns`."""
    leaders = {column: group[0] for group in groups for column in group}
    if strays := sorted(set(leaders) - set(columns)):
        raise ValueError(
            f"grouped_features holds {strays[0]}, but there are {len(columns)} columns."
        )
    entries: dict[int, int] = {}
    for column in columns:
        entries.setdefault(leaders.get(column, column), len(entries))
    return [entries[leaders.get(column, column)] for column in range(len(columns))]
