"""Refusing rows from which no ranking or survival model could be learnt, or stopped."""

from __future__ import annotations

from tabdet.objectives.problem import Data
from tabdet.objectives.queries import Queries
from tabdet.parallel import workers
from tabdet.table import copies
from tabdet.table.table import Table
from tabdet.table.target import RANKING, SURVIVAL


def check_tables(data: Data, task: str | None) -> None:
    if task == RANKING:
        if data.table.groups is None:
            raise ValueError("Ranking needs groups, which names each row's query.")
        for name, table in data.eval_sets.items():
            if table.groups is None:
                raise ValueError(
                    f"eval_set {name!r} does not name its queries. For ranking it is "
                    "(X, y, weight, offset, groups), where the weight and the offset may be None."
                )
    _check_target(data.table, task, "y")
    if data.eval_sets:
        _check_target(data.tables[-1], task, f"the y of eval_set {data.stop_set!r}")


def check_folds(data: Data, task: str | None) -> None:
    groups = data.table.groups
    if task != RANKING or groups is None:
        return
    masks = (mask for fold in data.folds for mask in fold if mask is not None)
    if any(copies.n_shared(groups, mask, ~mask) for mask in masks):
        raise ValueError("For ranking, inner_cv must keep each query whole, as GroupKFold does.")


def _check_target(table: Table, task: str | None, name: str) -> None:
    if task == SURVIVAL and not workers.count(int(table.target[:, 1].sum())):
        raise ValueError(f"There is no event in {name}: every row is censored.")
    if task == RANKING:
        queries = Queries(table.units)
        relevance = queries.arranged(table.target[:, 0])
        if not workers.count(int((relevance != relevance[queries.starts[queries.query]]).sum())):
            is_lone = not workers.count(int((queries.sizes > 1).sum()))
            cause = "Every query has one row" if is_lone else "Each query's rows have one relevance"
            raise ValueError(f"{cause}, so there is nothing to rank in {name}.")
