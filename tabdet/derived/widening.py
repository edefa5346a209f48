"""The tables of a fit with derived columns added."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from tabdet.derived.base import Derivation, TextDerivation
from tabdet.derived.text_column import TextColumn
from tabdet.objectives.problem import Added, Data
from tabdet.table import matrix
from tabdet.table.table import Table


def widened(
    data: Data,
    steps: Sequence[Derivation],
    seen: Mapping[Derivation, list[Tensor]],
    texts: Mapping[int, TextColumn] | None = None,
) -> Data:
    """`steps` must read only columns that `data` has already.

    `seen` holds what `learn` returned for the steps that have learnt from these very rows.
    """
    if not steps:
        return data

    def chunks_of(step: Derivation, table: Table) -> Iterator[Tensor]:
        rows = list(matrix.spans(len(table), sum(each.width for each in steps)))
        if step in seen and table is data.table:
            return map(_held_out_view(seen[step], data).__getitem__, rows)
        if isinstance(step, TextDerivation):
            assert texts is not None
            return map(step.read(texts[int(step.columns)].tokens(table)).__getitem__, rows)
        return (step(table.values[own, step.columns].double()) for own in rows)

    def widen(table: Table) -> Table:
        by_rows = zip(*(chunks_of(step, table) for step in steps), strict=True)
        chunks = (torch.cat(parts, 1) for parts in by_rows)
        return replace(table, values=matrix.beside(table.values, chunks))

    table, *eval_sets = map(widen, data.tables)
    return replace(
        data,
        table=table,
        eval_sets=dict(zip(data.eval_sets, eval_sets, strict=True)),
        added=_added(data, steps, seen),
    )


def _added(
    data: Data, steps: Sequence[Derivation], seen: Mapping[Derivation, list[Tensor]]
) -> Added:
    sources, varying, by_member = data.sources, data.added.varying, data.added.by_member
    for step in steps:
        if len(by_fold := seen.get(step, [])) > 1:
            varying += tuple(range(len(sources), len(sources) + step.width))
            if by_member:
                by_fold = [torch.cat(both, 1) for both in zip(by_member, by_fold, strict=True)]
            by_member = tuple(by_fold)
        sources += step.sources(sources)
    n_of_text = sum(step.width for step in steps if isinstance(step, TextDerivation))
    return Added(
        tuple(sources[data.n_columns :]), data.added.n_of_text + n_of_text, varying, by_member
    )


def _held_out_view(seen: list[Tensor], data: Data) -> Tensor:
    """Each row as a member that validates on it sees it, and else as the last member does."""
    result = seen[-1].clone()
    for own, fold in zip(seen, data.folds, strict=False):
        if fold.valid is not None:
            result[fold.valid] = own[fold.valid]
    return result
