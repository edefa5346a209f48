"""Training and prediction on Dask collections. They need the extra `dask`."""

from __future__ import annotations

import copy
import itertools
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import torch

try:
    import dask
    import distributed
except ImportError as error:
    raise ImportError('tabdet.dask needs Dask: pip install "dask[distributed]"') from error

from tabdet.estimators.base import TableEstimator, run_with
from tabdet.files.file_rows import FileRows, is_path, unread
from tabdet.parallel.addresses import is_loopback
from tabdet.parallel.process_group import ProcessGroup, WorkerError
from tabdet.parallel.rendezvous import Rendezvous, serve_store
from tabdet.settings import check
from tabdet.table.eval_sets import named_eval_sets
from tabdet.table.table import Rows

__all__ = ["fit", "predict"]

_fits: dict[str, Any] = {}  # a worker's running fits by name, with their store if it is the first


def fit(
    client: distributed.Client,
    estimator: TableEstimator,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    offset: Any = None,
    eval_set: Any = None,
) -> Any:
    """Fit boosted trees on a Dask cluster, without moving the partitions.

    The model is the one that a single process would give.

    Parameters
    ----------
    client : distributed.Client
        The cluster to train on.
    estimator : estimator
        A `BoostClassifier`, `BoostRegressor`, `BoostRanker` or `BoostSurvival`, with `n_workers=1`.
    X : Dask array, Dask DataFrame or path
        The table. A path must be one that all workers can open, and each reads a share of it. The
        arguments below then name its columns.
    y : Dask array, Series or DataFrame
        The targets, with partitions that match those of X.
    sample_weight, groups, offset : Dask array or Series, default=None
        As for the estimator's `fit`, with partitions that match those of X.
    eval_set : tuple, or list or dict of tuples, default=None
        As for the estimator's `fit`, but of Dask collections or paths.

    Returns
    -------
    estimator
        The same estimator, fitted.
    """
    if not isinstance(estimator, TableEstimator) or not estimator._family.shards_rows:
        raise ValueError(
            f"tabdet.dask.fit trains boosted trees, not a {type(estimator).__name__}. "
            "A network needs the whole table on each worker: see n_workers."
        )
    check(estimator)
    if estimator.n_workers != 1:
        raise ValueError("On Dask the cluster decides the workers, so n_workers must be 1.")
    tables: dict[Any, Rows] = {None: Rows(X, y, sample_weight, offset, groups)}
    tables.update(named_eval_sets(eval_set))
    names = list(tables)
    files = {name: _files(rows) for name, rows in tables.items() if is_path(rows.X)}
    tables = {name: rows for name, rows in tables.items() if name not in files}
    parts = {name: client.compute(_partitions(rows)) for name, rows in tables.items()}
    shards: dict[str, list[Any]] = {address: [] for address in client.nthreads() if files}
    shards |= _by_worker(client, parts)
    empty = {name: Rows(*map(_no_rows, rows)) for name, rows in tables.items()}
    template = copy.copy(estimator).set_params(verbose=0)
    name, addresses = uuid.uuid4().hex, _by_rank(shards)
    # Two fits that each held some of the other's workers would wait for ever.
    with distributed.MultiLock(addresses, client=client):
        try:
            port = client.run(_begin_fit, name, addresses[0], workers=addresses)[addresses[0]]
            place = Rendezvous(len(addresses), _host(addresses[0]), port, name)
            tasks = []
            for rank, address in enumerate(addresses):
                table_names, futures = ([each[at] for each in shards[address]] for at in (0, 1))
                own = {n: Rows(each.share(rank, len(addresses))) for n, each in files.items()}
                blanks = {each: (empty | own)[each] for each in names}
                # Dask searches a task's arguments for other tasks, but not those of a partial.
                train = partial(_train, template, place, rank, blanks, table_names)
                tasks.append(client.submit(train, futures, workers=[address], pure=False))
            estimator._fitted = _outcome(client, tasks, addresses)
        finally:
            if alive := sorted(set(addresses) & set(client.nthreads())):
                client.run(_end_fit, name, workers=alive, on_error="ignore")
    return estimator


def predict(
    estimator: TableEstimator,
    X: Any,
    method: str = "predict",
    *,
    offset: Any = None,
    **options: Any,
) -> Any:
    """Predict lazily for each partition of a Dask collection.

    Parameters
    ----------
    estimator : estimator
        Any fitted tabdet estimator.
    X : Dask array or Dask DataFrame
        Rows with the columns that `fit` had.
    method : str, default="predict"
        The estimator's method to call, such as "predict_proba", "predict_interval", "explain" or
        "transform".
    offset : float, Dask array or Dask Series, default=None
        Added to each row's raw score, as in `fit`.
    **options
        More arguments for that method, such as `coverage`.

    Returns
    -------
    Dask array
        The method's results for all rows. The probabilities of several tasks stand side by side.
    """
    import dask.array

    if isinstance(offset, Real):
        offset, options = None, options | {"offset": offset}
    sample = _call(estimator, method, _blank_row(estimator), None if offset is None else 0, options)
    key = f"model-{estimator.fingerprint_}-{uuid.uuid4().hex}"
    model = dask.delayed(estimator, traverse=False, name=key)
    lengths = X.chunks[0] if hasattr(X, "chunks") else itertools.repeat(np.nan)
    blocks = [
        dask.array.from_delayed(
            dask.delayed(_predict_part)(model, method, part, options, sample[:0]),
            (length, *sample.shape[1:]),
            meta=sample[:0],
        )
        for part, length in zip(_partitions(Rows(X, offset=offset)), lengths, strict=False)
    ]
    return dask.array.concatenate(blocks, allow_unknown_chunksizes=True)


def _files(rows: Rows) -> FileRows:
    """Workers have other working folders."""
    return unread(rows._replace(X=os.path.abspath(rows.X))).X


def _partitions(rows: Rows) -> list[Any]:
    """A delayed `Rows` for each partition, which brings its parts together on one worker."""
    columns: list[list[Any]] = []
    for name, part in rows._asdict().items():
        if part is not None and not hasattr(part, "to_delayed"):
            raise ValueError(
                f"{name} must be a Dask array, frame or series, not a {type(part).__name__}."
            )
        if hasattr(part, "chunks"):  # an array, which may be cut between columns too
            blocks = (part.rechunk({1: -1}) if part.ndim == 2 else part).to_delayed().ravel()
        else:
            blocks = None if part is None else part.to_delayed()
        if columns and blocks is not None and len(blocks) != len(columns[0]):
            raise ValueError(f"{name} has {len(blocks)} partitions, but X has {len(columns[0])}.")
        columns.append([None] * len(columns[0]) if blocks is None else list(blocks))
    return [dask.delayed(_checked)(*parts) for parts in zip(*columns, strict=True)]


def _checked(*parts: Any) -> Rows:
    """One partition's rows. Lengths that only agreed in total would pair rows wrongly."""
    rows = Rows(*parts)
    lengths = {name: part.shape[0] for name, part in rows._asdict().items() if part is not None}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The partitions do not match: one has these numbers of rows: {lengths}.")
    return rows


def _no_rows(part: Any) -> Any:
    if part is None or not hasattr(part, "chunks"):
        return getattr(part, "_meta", None)
    return np.empty((0, *part.shape[1:]), part.dtype)


def _by_worker(client: Any, parts: dict[Any, list[Any]]) -> dict[str, list[tuple[Any, Any]]]:
    """For each worker that holds data: its partitions, each with its table's name."""
    futures = [future for own in parts.values() for future in own]
    distributed.wait(futures)
    for future in futures:
        if future.status != "finished":
            future.result()
    holders, shards = client.who_has(futures), defaultdict(list)
    for name, own in parts.items():
        for future in own:
            shards[min(holders[future.key])].append((name, future))
    return shards


def _by_rank(addresses: Iterable[str]) -> list[str]:
    """All must reach the first, and a worker beside the scheduler may have a loopback address."""
    return sorted(addresses, key=lambda address: (is_loopback(_host(address)), address))


def _host(address: str) -> str:
    return urlsplit(address).hostname or ""


def _begin_fit(name: str, first: str, dask_worker: Any) -> int | None:
    """The first worker gives the port of its store."""
    store = _fits[name] = serve_store(_host(first), 0) if dask_worker.address == first else None
    return None if store is None else store.port


def _end_fit(name: str) -> None:
    """Dask cannot cancel a task that is running, as it is after Ctrl-C on the client."""
    _fits.pop(name, None)


def _train(
    template: Any, place: Rendezvous, rank: int, empty: Any, names: Any, parts: list[Rows]
) -> Any:
    """`names` gives the table of each of the `parts`, and `empty` each table without rows, or
    this worker's share of its files."""
    from tabdet.training.strategy import Workers

    worker = distributed.get_worker()
    model = copy.copy(template).set_params(n_jobs=template.n_jobs or worker.state.nthreads)
    if rank:
        model.set_params(callbacks=None, logger=None)

    def watch() -> str | None:
        return None if place.name in _fits else "The fit was called off."

    with place.joined(rank, watch) as group:
        tables = {
            name: _joined(
                [rows for own, rows in zip(names, parts, strict=True) if own == name] or [blank]
            )
            for name, blank in empty.items()
        }
        run_with(model, {"strategy": Workers([_own_device(model.device, group)], group=group)})
        rows = tables.pop(None)
        model.fit(**rows._asdict(), eval_set=tables, sharded=True)
    return None if rank else model._fitted


def _own_device(setting: str, group: ProcessGroup) -> torch.device:
    """Each worker takes the first GPU that it sees and that no other has taken.

    GPUs are told apart by UUID, since "cuda:0" is another on each machine, and under dask-cuda.
    """
    device = torch.device("cpu" if setting == "auto" else setting)
    if device.type != "cuda":
        return device
    indices = range(device.index or 0, torch.cuda.device_count())
    own = [str(torch.cuda.get_device_properties(index).uuid) for index in indices]
    seen, taken = group.gather(own), dict[int, str]()
    for rank in sorted(range(group.size), key=lambda rank: len(seen[rank])):  # least choice first
        if not (free := [gpu for gpu in seen[rank] if gpu not in taken.values()]):
            raise ValueError(
                f"device={setting!r} needs a GPU for each Dask worker, but none is left for worker "
                f"{rank}, which sees {len(seen[rank])}. Start one worker for each GPU."
            )
        taken[rank] = free[0]
    return torch.device("cuda", indices[own.index(taken[group.rank])])


def _joined(parts: list[Rows]) -> Rows:
    def join(blocks: list[Any]) -> Any:
        if blocks[0] is None or len(blocks) == 1:
            return blocks[0]
        if hasattr(blocks[0], "iloc"):
            from dask.dataframe.dispatch import concat  # Unlike pandas', it merges categories.

            return concat(blocks, ignore_order=True)
        from dask.array.core import concatenate_lookup

        return concatenate_lookup.dispatch(type(blocks[0]))(blocks)

    return Rows(*(join(list(blocks)) for blocks in zip(*parts, strict=True)))


def _outcome(client: Any, tasks: list[Any], addresses: list[str]) -> Any:
    """Dask would wait for ever to run a dead worker's task again, so the workers are watched."""
    try:
        while not all(task.done() for task in tasks) and not any(map(_has_own_error, tasks)):
            with suppress(TimeoutError, CancelledError):
                distributed.wait(tasks, timeout=1)
            if gone := sorted(set(addresses) - set(client.nthreads())):
                raise WorkerError(f"The Dask worker at {gone[0]} died during the fit.")
        errors = [task.exception() for task in tasks if task.status == "error"]
        errors += [
            WorkerError("A Dask worker died, or the fit's tasks were cancelled.")
            for task in tasks
            if task.status not in ("finished", "error")
        ]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, WorkerError))
        return tasks[0].result()
    finally:
        client.cancel(tasks)


def _has_own_error(task: Any) -> bool:
    """If it came before the workers had met, the others know nothing of it."""
    return task.status == "error" and not isinstance(task.exception(), WorkerError)


def _blank_row(estimator: Any) -> np.ndarray:
    row = np.full((1, estimator.n_features_in_), np.nan)
    row[:, list(estimator._result.encoding.offset_columns.positions)] = 0.0
    return row


def _call(estimator: Any, method: str, X: Any, offset: Any, options: dict[str, Any]) -> np.ndarray:
    extras = {} if offset is None else {"offset": offset}
    result = getattr(estimator, method)(X, **options | extras)
    if isinstance(result, tuple):
        return np.stack(result, -1)
    return np.column_stack(result) if isinstance(result, list) else np.asarray(result)


def _predict_part(estimator: Any, method: str, rows: Rows, options: Any, nothing: Any) -> Any:
    return _call(estimator, method, rows.X, rows.offset, options) if rows.X.shape[0] else nothing
