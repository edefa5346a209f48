"""A program in plain torch: the specification, and what runs on any device.

Each operation serves all members: tapes are (members, slots, rows), and weights and constants
(members, any). A linear layer's `saved` slot holds each row's largest input on the tape of values,
and its largest output gradient on the tape of gradients.
"""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from tabdet.cuda.elementwise import evaluate
from tabdet.exact.elementary import SQRT_HALF, sigmoid
from tabdet.exact.loops import scan
from tabdet.exact.primitives import Values, indicator, maximum, where
from tabdet.exact.scatters import add_at
from tabdet.exact.sums import rounder, snap
from tabdet.tabnet import formulas
from tabdet.tabnet import program as ops
from tabdet.tabnet.formulas import Dropout
from tabdet.tabnet.program import Op, Program

_USUAL_NEWTON_STEPS = 12
_THRESHOLD_STEPS = {
    is_entmax: partial(formulas.threshold_step, is_entmax=is_entmax) for is_entmax in (False, True)
}


def round_weights(program: Program, weights: Tensor) -> Tensor:
    """Put each matrix on its grid. `weights` is (members, weights)."""
    rounded = weights.clone()
    for op in program.weighted_ops:
        if op.kind == ops.LINEAR:
            rounded[:, op.weights : op.bias] = _on_grid(weights[:, op.weights : op.bias], op.bits)
    return rounded


def encode_numbers(x: Tensor, constants: Tensor, size: int) -> Tensor:
    """(columns, rows) to (columns, size, rows). Members may come first, as then in `constants`."""
    shape = x.shape[-2], ops.COLUMN_CONSTANTS, 1
    table = constants[..., : shape[0] * shape[1]].unflatten(-1, shape)
    median, spread, center, inverse_std = table[..., : ops.PIECES, :].split(1, -2)
    x = x[..., None, :]
    z, present = (formulas.soft_clip(x, median, spread) - center) * inverse_std, x == x
    if size == 1:
        return where(present, z, 0.0)
    start, inverse_width, mean = table[..., ops.PIECES :, :].chunk(3, -2)
    pieces = where(present, formulas.piece(z, start, inverse_width) - mean, 0.0)
    return torch.cat([where(present, z, 0.0), indicator(~present), pieces], z.ndim - 2)


def table_rows(levels: Tensor, ranks: Tensor) -> Tensor:
    """For `levels` (members, 1, rows). Level i has row i + 1 of a member's table if that member's
    `ranks[i]` is positive. All else has row 0."""
    in_range = (levels >= 0) & (levels < ranks.shape[1])
    index = torch.where(in_range, levels, 0.0).long()
    return (index + 1) * (in_range & (ranks[_members(ranks), index] > 0))


def forward(
    program: Program,
    weights: Tensor,
    constants: Tensor,
    inputs: Tensor,
    noise: Tensor,
    dropout: Dropout,
    unconverged: Tensor | None = None,
) -> Tensor:
    """The tape of values, for rounded weights, `inputs` (members or 1, columns, rows) in the tape's
    order, and `noise` (members or 1, rows).

    Given the flag `unconverged`, nothing waits for the device: masks take a fixed number of steps,
    and set the flag if they needed more.
    """
    tape = inputs.new_zeros(len(weights), program.n_slots, inputs.shape[2])
    tape[:, : inputs.shape[1]] = inputs
    fill(program, tape, weights, constants, noise, dropout, unconverged)
    return tape


def fill(
    program: Program,
    tape: Tensor,
    weights: Tensor,
    constants: Tensor,
    noise: Tensor,
    dropout: Dropout,
    unconverged: Tensor | None = None,
) -> None:
    """Complete a tape of values that holds the inputs."""
    for op in program.ops:
        result = _apply(op, tape, weights, constants, noise, dropout, unconverged)
        tape[:, op.target : op.target + op.groups * op.size] = result


def backward(
    program: Program, weights: Tensor, constants: Tensor, tape: Tensor, gradients: Tensor
) -> None:
    """Complete a tape of gradients that holds those of the outputs."""
    for op in reversed(program.ops):
        if op.kind == ops.LOOKUP or op is program.weighted_ops[0]:  # Nothing before these learns.
            gradients[:, op.saved] = _at(gradients, op.target, op.groups * op.size).abs().amax(1)
        else:
            _propagate(op, tape, gradients, weights, constants)


def weight_gradient(
    program: Program, constants: Tensor, tape: Tensor, gradients: Tensor, grids: Tensor
) -> Tensor:
    """Exact, once `grids` (members, layers, 2) has rounded each layer's inputs and output
    gradients."""
    result = tape.new_zeros(len(tape), program.n_weights)
    for op in program.weighted_ops:
        input_grid, delta_grid = grids[:, op.layer, :, None].split(1, 1)
        delta = snap(_at(gradients, op.target, op.groups * op.size), delta_grid)
        if op.kind == ops.LOOKUP:
            first = _members(result) * program.n_weights + op.weights
            cells = first + _table_cells(op, tape, constants)
            add_at(result.view(-1), cells.flatten(), delta.flatten())
        else:
            x = snap(_at(tape, op.source, op.groups * op.width), input_grid)
            _matrix(result, op).add_(_grouped(delta, op) @ _grouped(x, op).mT)
            _at(result, op.bias, op.groups * op.size).add_(delta.sum(2))
    return result


def _at(tape: Tensor, start: int, count: int) -> Tensor:
    return tape[:, start : start + count]


def _members(x: Tensor) -> Tensor:
    return torch.arange(len(x), device=x.device)[:, None, None]


def _grouped(x: Tensor, op: Op) -> Tensor:
    return x.unflatten(1, (op.groups, -1))


def _matrix(weights: Tensor, op: Op) -> Tensor:
    return weights[:, op.weights : op.bias].view(-1, op.groups, op.size, op.width)


def _table_cells(op: Op, tape: Tensor, constants: Tensor) -> Tensor:
    """(members, size, rows): where each row's embedding is in the member's flat table."""
    rows = table_rows(_at(tape, op.source, 1), _at(constants, op.constants, op.width))
    return rows * op.size + torch.arange(op.size, device=constants.device)[:, None]


def _over_slots(x: Tensor) -> Tensor:
    return x.sum(1, keepdim=True)


def _round_rows(x: Tensor, tape: Tensor, op: Op) -> Tensor:
    tape[:, op.saved : op.saved + 1] = peaks = x.abs().amax(1, keepdim=True)
    return _grouped(evaluate(_snapped, x, peaks, op.bits), op)


def _on_grid(x: Tensor, bits: int) -> Tensor:
    return evaluate(_snapped, x, x.abs().amax(1, keepdim=True), bits)


def _snapped(x: Values, peak: Values, bits: Values) -> Values:
    return snap(x, rounder(peak, bits))


def _kept(noise: Values, slot: Values, *dropout: Values) -> Values:
    return formulas.kept(noise, slot, Dropout(*dropout))


def _apply(
    op: Op,
    tape: Tensor,
    weights: Tensor,
    constants: Tensor,
    noise: Tensor,
    dropout: Dropout,
    unconverged: Tensor | None,
) -> Tensor | float:
    source, other = _at(tape, op.source, op.size), _at(tape, op.other, op.size)
    match op.kind:
        case ops.FILL:
            return op.factor
        case ops.CODE:
            return encode_numbers(_at(tape, op.source, op.groups), constants, op.size).flatten(1, 2)
        case ops.LOOKUP:
            table = _at(weights, op.weights, (op.width + 1) * op.size)
            return table[_members(table), _table_cells(op, tape, constants)]
        case ops.LINEAR:
            x = _round_rows(_at(tape, op.source, op.groups * op.width), tape, op)
            bias = _at(weights, op.bias, op.groups * op.size)
            return bias[..., None] + (_matrix(weights, op) @ x).flatten(1, 2)
        case ops.GATE:
            slots = torch.arange(op.target, op.target + op.size, device=noise.device)[:, None]
            keep = evaluate(_kept, noise[:, None], slots, *dropout) if dropout.threshold else 1.0
            opening = evaluate(sigmoid, _at(tape, op.source + op.size, op.size))
            output, *slopes = formulas.gated(source, opening, keep)
            tape[:, op.saved : op.saved + 2 * op.size] = torch.cat(slopes, 1)
            return output if op.other < 0 else (other + output) * SQRT_HALF
        case ops.SPARSEMAX | ops.ENTMAX:
            mask, mask_slopes = _mask(source * other * op.factor, op, unconverged)
            tape[:, op.saved : op.saved + op.size] = mask_slopes
            return mask
        case ops.PRIOR:
            return other * (op.factor - source)
        case ops.ENTROPY:
            terms = evaluate(formulas.entropy_term, _at(tape, op.source, op.width))
            return other + _over_slots(snap(terms, rounder(1.0, op.bits))) * op.factor
        case ops.SELECT:
            scale = _at(tape, op.other, op.groups)[:, :, None] * op.factor
            return (_grouped(_at(tape, op.source, op.groups * op.size), op) * scale).flatten(1, 2)
        case ops.ADD_POSITIVE:
            return other + maximum(source, 0.0)
        case _:  # STANDARDISE
            center, scale = _at(constants, op.constants, 2 * op.size)[..., None].chunk(2, 1)
            return (source - center) * scale


def _mask(scores: Tensor, op: Op, unconverged: Tensor | None) -> tuple[Tensor, Tensor]:
    is_entmax, grid = op.kind == ops.ENTMAX, rounder(1.0, op.bits)
    scores = (scores - scores.amax(1, keepdim=True)) * (0.5 if is_entmax else 1.0)

    def newton_step(count: float, threshold: Tensor) -> tuple[Tensor | bool, Tensor, tuple[Tensor]]:
        shares, slopes = formulas.mask_terms(scores, threshold, is_entmax)
        totals = _over_slots(snap(shares, grid)), _over_slots(snap(slopes, grid))
        step = evaluate(_THRESHOLD_STEPS[is_entmax], *totals)
        return unconverged is not None or (step > 0).any(), step, (threshold + step,)

    most = formulas.MOST_NEWTON_STEPS if unconverged is None else _USUAL_NEWTON_STEPS
    steps, (threshold,) = scan(newton_step, (torch.full_like(scores[:, :1], -1.0),), most)
    if unconverged is not None:
        unconverged |= (steps[-1] > 0).any()
    return formulas.mask_terms(scores, threshold, is_entmax)


def _propagate(op: Op, tape: Tensor, gradients: Tensor, weights: Tensor, constants: Tensor) -> None:
    g = _at(gradients, op.target, op.groups * op.size)
    source, other = _at(tape, op.source, op.size), _at(tape, op.other, op.size)

    def add(slot: int, gradient: Tensor) -> None:
        _at(gradients, slot, gradient.shape[1]).add_(gradient)

    match op.kind:
        case ops.LINEAR:
            product = _matrix(weights, op).mT @ _round_rows(g, gradients, op)
            add(op.source, product.flatten(1, 2))
        case ops.GATE:
            if op.other >= 0:
                g = g * SQRT_HALF
                add(op.other, g)
            add(op.source, torch.cat([g, g], 1) * _at(tape, op.saved, 2 * op.size))
        case ops.SPARSEMAX | ops.ENTMAX:
            slopes = _at(tape, op.saved, op.size)
            total_slope = _over_slots(snap(slopes, rounder(1.0, op.bits)))
            mean = _over_slots(_on_grid(g * slopes, op.bits)) / total_slope
            g = (g - mean) * slopes * op.factor
            add(op.source, g * other)
            add(op.other, g * source)
        case ops.PRIOR:
            add(op.source, 0.0 - g * other)
            add(op.other, g * (op.factor - source))
        case ops.ENTROPY:
            slopes = evaluate(formulas.entropy_slope, _at(tape, op.source, op.width))
            add(op.source, slopes * (g * op.factor))
            add(op.other, g)
        case ops.SELECT:
            scale = _at(tape, op.other, op.groups)[:, :, None] * op.factor
            add(op.source, (_grouped(g, op) * scale).flatten(1, 2))
            terms = _grouped(g * _at(tape, op.source, g.shape[1]), op).unbind(2)
            add(op.other, sum(terms[1:], terms[0]) * op.factor)
        case ops.ADD_POSITIVE:
            add(op.source, where(source > 0.0, g, 0.0))
            add(op.other, g)
        case ops.STANDARDISE:
            add(op.source, g * _at(constants, op.constants + op.size, op.size)[..., None])
