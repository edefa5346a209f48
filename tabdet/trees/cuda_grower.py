"""The growth of `TorchGrower` in CUDA kernels, for many trees at once.

Nodes, lists of rows and histograms stay on the device. A wave is four launches, for all trees:

    partition_rows -> fill_histograms -> search_splits -> plan_wave

Each reads from the device's memory what it has to do, and does nothing for a finished tree. So the
host queues as many waves as the last trees needed, and only then looks whether they were enough.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import chain, count, repeat
from typing import Any, NamedTuple, get_type_hints

import numpy as np
import torch
from torch import Tensor

from tabdet.cuda.program import Program, blocks_to_fill, text_of, word_for
from tabdet.exact.scatters import put_at
from tabdet.exact.transfers import sent
from tabdet.parallel import workers
from tabdet.trees import growth_rules as rules
from tabdet.trees.grower import BinnedRows, Grown, Task
from tabdet.trees.growth_rules import NARROW, NODE, WIDE, Growth, Tree

MOST_ROWS = 2**31 - 1  # They are listed as int32.

_FILES = "growth_state", "drawn_columns", "row_passes", "split_search", "wave_planning"
_ROW_THREADS, _HISTOGRAM_THREADS, _SEARCH_THREADS = 256, 1024, 128
_SHARED_WORDS = 48 * 2**10 // 8  # what a block may have on every GPU
_TRIES_PER_SPLIT = 4  # With few, the room to speculate runs out, and waves outnumber levels.
_BYTES_PER_BATCH, _TREES_PER_BATCH = 2**30, 2**10


@cache
def program() -> Program:
    kinds = get_type_hints(Growth).items()
    return Program(
        text_of(*(f"trees/{name}.cu" for name in _FILES)),
        vars(rules),
        Growth=np.dtype([(name, "f8" if kind is float else "i8") for name, kind in kinds]),
        Node=NODE,
        NARROW=NARROW,
        SHARED_WORDS=_SHARED_WORDS,
        ROW_THREADS=_ROW_THREADS,
        HISTOGRAM_THREADS=_HISTOGRAM_THREADS,
        SEARCH_THREADS=_SEARCH_THREADS,
    )


class CudaGrower:
    def __init__(self, versions: Sequence[BinnedRows]) -> None:
        self._device, self._n_waves = versions[0].by_column.device, 0
        self._n_rows = versions[0].by_column.shape[1]
        self._n_rows_in_all = workers.count(self._n_rows)
        self._tables = [_Table(rows) for rows in versions]

    def grow_all(self, tasks: Sequence[Task]) -> list[Grown]:
        """See `TorchGrower.grow_all`."""
        shape = _Shape(
            max(len(table.is_category) for table in self._tables),
            max(table.n_bins for table in self._tables) * max(t.growth.cell_words for t in tasks),
            max(task.growth.max_leaves for task in tasks),
        )
        size = shape.batch_size(self._n_rows_in_all)  # The same on all workers.
        batches = (tasks[first : first + size] for first in range(0, len(tasks), size))
        return [grown for batch in batches for grown in self._grow_batch(batch, shape)]

    def _grow_batch(self, tasks: Sequence[Task], shape: _Shape) -> list[Grown]:
        records = np.zeros(len(tasks), program().records["Task"])
        space = self._allocate(records, shape)
        leaves = [
            torch.empty_like(task.raw, dtype=torch.int64) if task.wants_leaves else None
            for task in tasks
        ]
        for each in zip(records, tasks, leaves, strict=True):
            self._describe(*each)
        batch = sent(torch.from_numpy(records.view(np.uint8)), self._device)
        launch = partial(_launch, batch, len(tasks), int(records["n_groups"].max()))

        launch("start_trees")
        found = np.zeros(len(tasks), shape.result_type())
        found["progress"]["n_built"] = 1  # the root's
        for n_waves in self._waves_between_looks(shape.n_leaves):
            for _ in range(n_waves):
                launch("partition_rows")
                launch("fill_histograms")
                if not workers.alone():
                    self._add_over_workers(space["histograms"], tasks, found)
                launch("search_splits")
                launch("plan_wave")
            found = space["result"].numpy(force=True).view(found.dtype)[:, 0]
            if found["progress"]["n_nodes"].all():
                break
        launch("add_trees")
        self._n_waves = int(found["progress"]["n_waves"].max())
        return list(map(Grown, map(self._tree, found, tasks), leaves))

    def _waves_between_looks(self, n_leaves: int) -> Iterator[int]:
        """Workers must know which histograms each wave has made. Alone, the host looks ever more
        seldom, so that even a tree of a hundred levels costs few waits."""
        if not workers.alone():
            return repeat(1)
        return chain([self._n_waves or n_leaves.bit_length() * 3 // 2], count(2))

    def _allocate(self, records: np.ndarray, shape: _Shape) -> dict[str, Tensor]:
        """Bytes (trees, size) for each part of the workspace, to which it points the records."""
        space, starts = {}, {}
        for name, size in shape.sizes(self._n_rows).items():
            space[name] = torch.empty(len(records), size, dtype=torch.uint8, device=self._device)
            starts[name] = space[name].data_ptr() + np.arange(len(records), dtype=np.int64) * size
        result = starts.pop("result")
        starts |= {name: result + at for name, (_, at) in shape.result_type().fields.items()}
        for name, addresses in starts.items():
            records[name] = addresses
        return space

    def _describe(self, record: np.void, task: Task, leaves: Tensor | None) -> None:
        growth = task.growth
        record["growth"], record["most_tries"] = growth, _most_tries(growth.max_leaves)
        table = self._tables[task.version].fields(growth.cell_words)
        gradient, hessian = task.derivatives
        rows = {"gradient": gradient, "hessian": hessian, "trains": task.trains, "raw": task.raw}
        assert all(each.is_contiguous() for each in rows.values())
        for name, value in (table | rows | {"leaves": 0 if leaves is None else leaves}).items():
            record[name] = word_for(value, self._device)

    def _add_over_workers(self, space: Tensor, tasks: Sequence[Task], found: np.ndarray) -> None:
        """The latest wave's histograms, of all trees in one message."""
        places = []
        for words, task, own in zip(space.view(torch.int64), tasks, found, strict=True):
            size = self._tables[task.version].n_bins * task.growth.cell_words
            built = torch.from_numpy(own["built"][: own["progress"]["n_built"]].astype(np.int64))
            histograms = words[: task.growth.max_leaves * size].view(-1, size)
            places.append((histograms, sent(built, self._device)))
        parts = [histograms[built] for histograms, built in places]
        totals = workers.total(torch.cat([part.flatten() for part in parts]))
        for place, part, total in zip(
            places, parts, totals.split([part.numel() for part in parts]), strict=True
        ):
            put_at(*place, total.view_as(part))

    def _tree(self, found: np.void, task: Task) -> Tree:
        nodes = found["tree"][: found["progress"]["n_nodes"]].copy()
        by_category = (nodes["left"] > 0) & self._tables[task.version].is_category[nodes["column"]]
        sides = found["tree_sides"]["words"][: len(nodes)][by_category]
        return Tree(nodes, sides.view(np.uint8), task.growth)


class _Table:
    """A version of the bins, with the places of its columns in a histogram."""

    def __init__(self, rows: BinnedRows) -> None:
        self._rows, self.is_category = rows, rows.is_category.numpy(force=True)
        first_bin = np.cumsum([0, *rows.n_bins.tolist()], dtype=np.int32)
        self.n_bins, self._first_bin = int(first_bin[-1]), self._sent(first_bin)
        self._groups = {n: self._sent(_groups(first_bin, n)) for n in (NARROW, WIDE)}

    def fields(self, cell_words: int) -> dict[str, Any]:
        rows, groups = self._rows, self._groups[cell_words]
        return {
            "n_rows": len(rows.bins),
            "n_columns": len(self.is_category),
            "n_groups": len(groups) - 1,
            "by_row": rows.bins,
            "by_column": rows.by_column,
            "keys": rows.keys,
            "is_category": rows.is_category,
            "direction": rows.direction,
            "column_lists": rows.column_lists if len(rows.column_lists) else 0,
            "first_bin": self._first_bin,
            "first_column": groups,
        }

    def _sent(self, values: np.ndarray) -> Tensor:
        return sent(torch.from_numpy(values), self._rows.bins.device)


class _Shape(NamedTuple):
    """What a tree's workspace must have room for."""

    n_columns: int
    n_words: int  # in a histogram
    n_leaves: int

    def sizes(self, n_rows: int) -> dict[str, int]:
        """The bytes of the result, and of what these fields of a `Task` record point to."""
        n_tries, records = _most_tries(self.n_leaves) + 1, program().records
        return {
            "lists": 2 * 4 * n_rows,
            "histograms": 8 * self.n_words * self.n_leaves,
            "needed_after": 4 * self.n_leaves,
            "tries": records["Try"].itemsize * n_tries,
            "nodes": NODE.itemsize * 2 * n_tries,
            "sides": records["Sides"].itemsize * 2 * n_tries,
            "splits": records["Split"].itemsize * 2 * self.n_leaves * self.n_columns,
            "heap": records["Leaf"].itemsize * self.n_leaves,
            "kept": 8 * 2 * self.n_leaves,
            "values": 8 * 2 * self.n_leaves,
            "result": self.result_type().itemsize,
        }

    def result_type(self) -> Any:
        records, shape = program().records, (2 * self.n_leaves - 1,)
        fields = ("tree", NODE, shape), ("tree_sides", records["Sides"], shape)
        built = "built", np.int32, (self.n_leaves,)
        return np.dtype([("progress", records["Progress"]), *fields, built], align=True)

    def n_bytes(self, n_rows: int) -> int:
        return sum(self.sizes(n_rows).values())

    def batch_size(self, n_rows: int) -> int:
        return max(1, min(_TREES_PER_BATCH, _BYTES_PER_BATCH // self.n_bytes(n_rows)))


def workspace_bytes(n_rows: int, n_columns: int, n_bins: int, n_leaves: int, n_trees: int) -> int:
    """The most that growing a round's trees allocates. `n_bins` is of all columns together."""
    shapes = [_Shape(n_columns, n_bins * words, n_leaves) for words in (NARROW, WIDE)]
    return max(min(n_trees, shape.batch_size(n_rows)) * shape.n_bytes(n_rows) for shape in shapes)


def _launch(batch: Tensor, n_trees: int, n_groups: int, name: str) -> None:
    n_threads, blocks_per_processor = {
        "start_trees": (_SEARCH_THREADS, 0),
        "partition_rows": (_ROW_THREADS, 8),
        "fill_histograms": (_HISTOGRAM_THREADS, 4),
        "search_splits": (_SEARCH_THREADS, 16),
        "plan_wave": (_SEARCH_THREADS, 0),
        "add_trees": (_ROW_THREADS, 16),
    }[name]
    n_groups = n_groups if name == "fill_histograms" else 1
    n_blocks = blocks_to_fill(batch.device, blocks_per_processor, n_trees * n_groups)
    program().launch(name, (n_blocks, n_groups, n_trees), n_threads, batch)


def _groups(first_bin: np.ndarray, cell_words: int) -> np.ndarray:
    """Where each run of columns starts whose cells fit in shared memory together."""
    starts = [0]
    while starts[-1] < len(first_bin) - 1:
        beyond = first_bin[starts[-1]] + _SHARED_WORDS // cell_words
        starts.append(int(first_bin.searchsorted(beyond, "right")) - 1)
    return np.array(starts, np.int32)


def _most_tries(n_leaves: int) -> int:
    return _TRIES_PER_SPLIT * (n_leaves - 1)
