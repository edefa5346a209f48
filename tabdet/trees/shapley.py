"""Exact SHAP values of a forest, by input column.

The game is TreeSHAP's path-dependent one. A split follows the row if all columns of its feature
are known, and otherwise sends it both ways in proportion to the training rows. So a leaf's
contribution is a product of `terms`, one for each set of columns on its path. If the columns are
known, the factor is `agrees`: whether the row follows all of the term's splits (a fraction, for
soft splits). If not, it is `shares`: the fraction of training rows that do.

Most columns multiply out as a polynomial in the number of known ones. The few that are `paired`,
in a feature of several columns, are enumerated. Each row's sums run in a fixed order, on the CPU.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.compiler import kernel, routine
from tabdet.parallel import threads
from tabdet.trees.forest import Forest
from tabdet.trees.partition import count_ones
from tabdet.trees.predict_kernels import Nodes, child_for, span_of

_BLOCK = 4096
_MOST_OPENINGS = 2**21
# With up to this many terms, a leaf's results are cached by the pattern of `agrees`.
_MOST_TERMS_TO_CACHE = 10


class _Inputs(NamedTuple):
    bins: np.ndarray  # (features, rows)
    openings: np.ndarray  # (nodes, rows of the block), or empty for hard splits
    nodes: Nodes
    parent: np.ndarray  # (nodes,): -1 for a root
    n_rows: np.ndarray  # (nodes,): training rows
    source: np.ndarray  # (features,): its row of `columns`
    columns: np.ndarray  # (sets of columns, most): each set, with its last column repeated


class _Path(NamedTuple):
    """Scratch space for one leaf."""

    players: np.ndarray  # (columns on the path,), those in pairs first
    sources: np.ndarray  # (terms,): as `_Inputs.source`
    terms: np.ndarray  # (terms, 2): its first column among the players, and its paired ones as bits
    shares: np.ndarray  # (terms,)
    agrees: np.ndarray  # (terms, rows)
    pattern: np.ndarray  # (terms,): `agrees` of one row
    weights: np.ndarray  # (players,): Shapley's, by the number of others that are known
    polynomials: np.ndarray  # (3, players + 1)
    subsets: np.ndarray  # (2**paired players,)
    results: np.ndarray  # (patterns + 1, players): the last is for patterns that are not cached
    is_ready: np.ndarray


def expected_value(forest: Forest) -> Tensor:
    """(outputs,): the mean raw score over the training rows, SHAP's base value."""
    n_outputs, tree = len(forest.start), forest._trees_of_nodes()
    terms = forest.value * forest.count / forest.count[forest.root][tree].clamp(min=1)
    totals = [sums.total(terms[forest.output[tree] == k], 0) for k in range(n_outputs)]
    raw = torch.stack(totals) * (1 / forest.n_members) + forest.start
    return forest.center + forest.unit * raw


def explain(
    forest: Forest, X: Tensor, openings_of: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """(rows, columns, outputs).

    For soft splits, `openings_of(rows)` gives (nodes, rows): how much of a row goes right.
    """
    block = _BLOCK if openings_of is None else min(_BLOCK, _MOST_OPENINGS // len(forest.left) + 1)
    bins, nodes = forest._bins(X).numpy(), forest._nodes()
    splits = np.flatnonzero(nodes.left != np.arange(len(nodes.left)))
    parent = np.full(len(nodes.left), -1)
    parent[nodes.left[splits]] = parent[nodes.left[splits] + 1] = splits
    sources = forest._sources()
    sets = {own: at for at, own in enumerate(dict.fromkeys(sources))}
    width, n_paired = max(2, *map(len, sets)), len({c for own in sets if own[1:] for c in own})
    columns = np.array([own + own[-1:] * (width - len(own)) for own in sets])
    structure = nodes, parent, forest.count.numpy(), np.array([sets[s] for s in sources]), columns
    out = np.zeros((len(forest.start), len(X), int(forest.derived.n_columns or X.shape[1])))
    most_nodes = int(np.diff(nodes.root, append=len(parent)).max(initial=1))
    most_terms = min(len(sets), most_nodes // 2 + 1)
    most_players = most_terms + n_paired

    def run(start: int, stop: int) -> None:
        path = _Path(
            players=np.empty(most_players, np.int64),
            sources=np.empty(most_terms, np.int64),
            terms=np.empty((most_terms, 2), np.int64),
            shares=np.empty(most_terms),
            agrees=np.empty((most_terms, block)),
            pattern=np.empty(most_terms),
            weights=np.empty(most_players),
            polynomials=np.empty((3, most_players + 1)),
            subsets=np.empty(2**n_paired),
            results=np.empty((2**_MOST_TERMS_TO_CACHE + 1, most_players)),
            is_ready=np.zeros(2**_MOST_TERMS_TO_CACHE + 1, bool),
        )
        for first in range(start, stop, block):
            end = min(first + block, stop)
            openings = openings_of(X[first:end]).numpy() if openings_of else np.empty((0, 0))
            _explain_kernel(_Inputs(bins, openings, *structure), path, out, first, end)

    threads.over_ranges(run, len(X), 16)
    scale = forest.unit * (1 / forest.n_members)
    return (torch.from_numpy(out).permute(1, 2, 0) * scale + 0.0).contiguous()


@kernel
def _explain_kernel(inputs: _Inputs, path: _Path, out: np.ndarray, start: int, stop: int) -> None:
    nodes = inputs.nodes
    for tree in range(len(nodes.root)):
        root, end = span_of(nodes, tree)
        for leaf in range(root + 1, end):
            if nodes.left[leaf] != leaf:
                continue
            n_terms = _trace(inputs, path, leaf, start, stop)
            n_paired, n_players = _list_players(inputs.columns, path, n_terms)
            n_slots = 1 << n_terms if n_terms <= _MOST_TERMS_TO_CACHE else 0
            for slot in range(n_slots):
                path.is_ready[slot] = False
            for row in range(start, stop):
                slot, is_cacheable = 0, n_slots > 0
                for term in range(n_terms):
                    agrees = path.pattern[term] = path.agrees[term, row - start]
                    slot = 2 * slot + (agrees > 0.0) if n_slots else 0
                    is_cacheable &= (agrees == 0.0) | (agrees == 1.0)
                slot = slot if is_cacheable else -1
                results = path.results[slot]
                if not path.is_ready[slot]:
                    _leaf_shapley(path, n_terms, n_paired, n_players, results)
                    path.is_ready[slot] = is_cacheable
                values = out[nodes.output[tree], row]
                for player in range(n_players):
                    values[path.players[player]] += results[player] * nodes.value[leaf]


@routine
def _trace(inputs: _Inputs, path: _Path, node: int, start: int, stop: int) -> int:
    """Fill in the terms of the path up from a leaf, and count them."""
    bins, openings, nodes, parent, count, source, _ = inputs
    n_terms = 0
    while parent[node] >= 0:
        split = parent[node]
        feature, term = nodes.feature[split], 0
        while term < n_terms and path.sources[term] != source[feature]:
            term += 1
        agrees, is_new = path.agrees[term], term == n_terms
        if is_new:
            path.sources[term], path.shares[term] = source[feature], 1.0
            n_terms += 1
        path.shares[term] *= count[node] / count[split]
        for i in range(stop - start):
            if len(openings):
                share = openings[split, i] if node > nodes.left[split] else 1.0 - openings[split, i]
            else:
                share = 1.0 * (child_for(nodes, split, bins[feature, start + i]) == node)
            agrees[i] = share if is_new else agrees[i] * share
        node = split
    return n_terms


@routine
def _list_players(columns: np.ndarray, path: _Path, n_terms: int) -> tuple[int, int]:
    """List the path's columns and Shapley's weights. Returns how many are in pairs, and in all."""
    n_players = n_paired = 0
    for in_pairs in (True, False):
        for term in range(n_terms):
            own = columns[path.sources[term]]
            if (own[0] != own[1]) == in_pairs:
                for column in own:
                    if _position(path.players, n_players, column) == n_players:
                        path.players[n_players] = column
                        n_players += 1
        n_paired = n_players if in_pairs else n_paired
    for term in range(n_terms):
        own = columns[path.sources[term]]
        path.terms[term, 0], path.terms[term, 1] = _position(path.players, n_players, own[0]), 0
        if path.terms[term, 0] < n_paired:
            for column in own:
                path.terms[term, 1] |= 1 << _position(path.players, n_players, column)
    path.weights[0] = 1.0 / n_players
    for known in range(1, n_players):  # known! (n - known - 1)! / n!
        path.weights[known] = path.weights[known - 1] * known / (n_players - known)
    return n_paired, n_players


@routine
def _position(players: np.ndarray, n_players: int, column: int) -> int:
    position = 0
    while position < n_players and players[position] != column:
        position += 1
    return position


@routine
def _leaf_shapley(
    path: _Path, n_terms: int, n_paired: int, n_players: int, results: np.ndarray
) -> None:
    """Each player's Shapley value in the game of one leaf of value 1, for `path.pattern`."""
    by_size, product, mixed = path.polynomials[0], path.polynomials[1], path.polynomials[2]
    for size in range(n_paired + 1):
        by_size[size] = 0.0
    for subset in range(1 << n_paired):
        worth = 1.0
        for term in range(n_terms):
            first, needed = path.terms[term, 0], path.terms[term, 1]
            if first < n_paired:
                is_known = subset & needed == needed
                worth *= path.pattern[term] if is_known else path.shares[term]
        path.subsets[subset] = worth
        by_size[count_ones(subset)] += worth

    for term in range(n_terms):
        if path.terms[term, 0] >= n_paired:
            for size in range(n_paired + 1):
                product[size] = by_size[size]
            _multiply_out(path, n_terms, n_paired, term, product, n_paired)
            total = 0.0
            for known in range(n_players):
                total += product[known] * path.weights[known]
            results[path.terms[term, 0]] = total * (path.pattern[term] - path.shares[term])

    product[0] = 1.0
    _multiply_out(path, n_terms, n_paired, -1, product, 0)
    for size in range(n_paired):  # the weight of joining so many paired players
        mixed[size], results[size] = 0.0, 0.0
        for known in range(n_players - n_paired + 1):
            mixed[size] += product[known] * path.weights[size + known]
    for subset in range((1 << n_paired) - 1):
        weight = mixed[count_ones(subset)]
        for player in range(n_paired):
            results[player] += (path.subsets[subset | 1 << player] - path.subsets[subset]) * weight


@routine
def _multiply_out(
    path: _Path, n_terms: int, n_paired: int, skipped: int, product: np.ndarray, degree: int
) -> None:
    """Multiply a polynomial by (share + agrees * x) for each unpaired term but one."""
    for term in range(n_terms):
        if term != skipped and path.terms[term, 0] >= n_paired:
            degree += 1
            product[degree] = 0.0
            share, agrees = path.shares[term], path.pattern[term]
            for power in range(degree, 0, -1):
                product[power] = product[power] * share + product[power - 1] * agrees
            product[0] *= share
