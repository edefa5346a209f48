"""Whether a ranking or survival model can learn from these rows, and which of them teach it."""

from __future__ import annotations

import warnings

from torch import Tensor

from tabdet.objectives import gaps
from tabdet.objectives.problem import Data
from tabdet.objectives.queries import Queries
from tabdet.parallel import workers
from tabdet.table import copies
from tabdet.table.outcomes import NO_QUERIES
from tabdet.table.table import Table
from tabdet.table.target import RANKING, SURVIVAL

_INFORMATIVE = {RANKING: "queries whose rows differ in relevance", SURVIVAL: "events"}
_FEWEST_TO_VALIDATE = 3
_WIDEST_OFFSETS = 40.0  # The sums over the rows at risk resolve hazards down to about exp(-60).


def check_tables(data: Data, task: str | None) -> None:
    if task == RANKING:
        if data.table.groups is None:
            raise ValueError(NO_QUERIES)
        for name, table in data.eval_sets.items():
            if table.groups is None:
                raise ValueError(
                    f"eval_set {name!r} does not name its queries. For ranking it is "
                    "(X, y, weight, offset, groups), where the weight and the offset may be None."
                )
    if task == SURVIVAL:
        _check_offsets(data.tables)
    _check_target(data.table, task, "y")
    if data.eval_sets:
        _check_target(data.tables[-1], task, f"the y of eval_set {data.stop_set!r}")


def check_folds(data: Data, task: str | None) -> None:
    table, informative = data.table, informative_rows(data.table, task)
    if informative is None or data.folds[0].valid is None:
        return
    folds = [(train, valid) for train, valid in data.folds if valid is not None]
    masks = (mask for fold in folds for mask in fold)
    if task == RANKING and any(copies.n_shared(table.units, mask, ~mask) for mask in masks):
        raise ValueError("For ranking, inner_cv must keep each query whole, as GroupKFold does.")
    units, noun = table.units if task == RANKING else table.originals, _INFORMATIVE[str(task)]
    counts = [[copies.n_distinct(units[informative & mask]) for mask in fold] for fold in folds]
    n_trained, n_held_out = map(min, zip(*counts, strict=True))
    if not n_trained or not n_held_out:
        raise ValueError(
            f"There are too few {noun}: a member has none among its "
            f"{'validation' if n_trained else 'training'} rows. Pass an eval_set, or "
            "validation_fraction=None and a small n_estimators."
        )
    if n_held_out < _FEWEST_TO_VALIDATE:
        warnings.warn(
            f"There are few {noun}: a member validates on {n_held_out}. Where it stops is "
            "largely chance, and validation_scores_ are too optimistic.",
            stacklevel=1,
        )


def informative_rows(table: Table, task: str | None) -> Tensor | None:
    """A mask of the events, or of the queries with rows to order. Other tasks have none."""
    if task == RANKING:
        queries, relevance = Queries(table.units), table.target[:, 0]
        return queries.highest_by_row(relevance) > -queries.highest_by_row(-relevance)
    return table.target[:, 1] > 0 if task == SURVIVAL else None


def _check_offsets(tables: list[Table]) -> None:
    for offset in (table.offset for table in tables if table.offset is not None):
        highest, lowest = gaps.ends(offset)[:, 0].tolist()
        if highest - lowest > _WIDEST_OFFSETS:
            raise ValueError(
                f"For survival an offset is the logarithm of a relative hazard, so offsets may "
                f"differ by at most {_WIDEST_OFFSETS:g}. These go from {lowest:g} to {highest:g}."
            )


def _check_target(table: Table, task: str | None, name: str) -> None:
    informative = informative_rows(table, task)
    if informative is None or workers.count(int(informative.sum())):
        return
    if task == SURVIVAL:
        raise ValueError(f"There is no event in {name}: every row is censored.")
    is_lone = copies.n_distinct(table.units) == workers.count(len(table))
    cause = "Every query has one row" if is_lone else "Each query's rows have one relevance"
    raise ValueError(f"{cause}, so there is nothing to rank in {name}.")
