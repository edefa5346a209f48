"""Where the CPU kernels keep a program's slots. They need about a third of its two tapes.

A gate's slopes replace its inputs, and a layer's output gradients replace its outputs. The other
gradients are soon used up, so they live in a short tape that serves one block of tiles at a time.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from tabdet.tabnet.program import (
    CODE,
    ENTMAX,
    ENTROPY,
    GATE,
    LINEAR,
    OP,
    SELECT,
    SPARSEMAX,
    Program,
)

_PLACED_OP = np.dtype(
    [
        *OP.descr,
        ("unit", np.int64),  # `target` as the program has it, from which dropout is hashed
        ("deltas", np.int64),  # where a layer's output gradients go on the tape of values
        ("slopes", np.int64),  # those of the mask that a layer's inputs have passed, or -1
        ("d_target", np.int64),  # These three are on the tape of gradients, or -1.
        ("d_source", np.int64),
        ("d_other", np.int64),
    ]
)
_placements: WeakKeyDictionary[Program, Placement] = WeakKeyDictionary()


class Placement:
    """`values` and `gradients` give each of the program's slots its place, or -1."""

    def __init__(self, program: Program) -> None:
        self.values, self.gradients = _value_places(program), _gradient_places(program)
        self.n_values, self.n_gradients = int(self.values.max()) + 1, int(self.gradients.max()) + 1
        self.columns = np.array(program.columns)
        ops, table = program.table, np.zeros(len(program.table), _PLACED_OP)
        for name in OP.names or ():
            table[name] = ops[name]
        for name in ("target", "source", "other"):
            table[name], table["d_" + name] = self.values[ops[name]], self.gradients[ops[name]]
        table["saved"], table["unit"] = self.values[ops["saved"]], ops["target"]
        weighted = np.flatnonzero(ops["layer"] >= 0)
        table["d_source"][weighted[0]] = -1  # Nothing before the first layer learns.

        is_masked = np.append(False, (ops["kind"][1:] == LINEAR) & (ops["kind"][:-1] == SELECT))
        table["slopes"] = -1
        table["slopes"][is_masked] = table["saved"][np.isin(ops["kind"], (SPARSEMAX, ENTMAX))]
        # For each value of the embedding, its entry in a mask.
        widths = np.where(program.n_levels, program.category_width, program.number_width)
        self.entries = np.array(program.mask_entries)[self.columns].repeat(widths[self.columns])

        # The embedding is a layer's input too, so its gradients get slots of their own.
        table["deltas"], self.n_kept = table["target"], self.n_values
        for index in weighted[weighted < np.argmax(ops["kind"] == GATE) - 1]:
            table["deltas"][index] = self.n_kept
            self.n_kept += int(ops["groups"][index] * ops["size"][index])
        self.table, self.table_without_entropy = table, table.copy()
        self.table_without_entropy["width"][ops["kind"] == ENTROPY] = 0

        layers = ops[ops["kind"] == LINEAR]
        longer = np.maximum(layers["width"], layers["size"])
        self.longest_side = int(longer.max())  # of any matrix
        self.most_operands = int((layers["groups"] * longer).max())  # of any layer

    @staticmethod
    def of(program: Program) -> Placement:
        if (found := _placements.get(program)) is None:
            found = _placements[program] = Placement(program)
        return found


def _value_places(program: Program) -> np.ndarray:
    """With a last entry for slot -1, which operations give for an operand that they lack."""
    is_kept = np.append(np.ones(program.n_slots, bool), False)
    for op in program.ops:
        if op.kind == GATE:
            is_kept[op.saved : op.saved + 2 * op.size] = False
    return np.where(is_kept, is_kept.cumsum() - 1, -1)


def _gradient_places(program: Program) -> np.ndarray:
    places, n_places = np.full(program.n_slots + 1, -1), 0
    gated = {op.source for op in program.ops if op.kind == GATE}
    for op in program.ops:
        own = places[op.target : op.target + op.groups * op.size]
        if op.kind == GATE and op.other >= 0:  # A residual's gradient is updated where it is.
            own[:] = places[op.other : op.other + op.size]
        elif op.target not in gated and (op.kind != CODE or op.size == 1):
            own[:] = np.arange(n_places, n_places + len(own))
            n_places += len(own)
    return places
