"""The processes that a fit starts beside itself. None runs the user's script, or outlives the fit.

A worker reads its job from standard input, and ends when that closes, so also if its parent is
killed. On standard output it says that it is ready, and then what it raised, if anything.
"""

from __future__ import annotations

import os
import pickle
import shutil
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any, NamedTuple

import cloudpickle

from tabdet.parallel.process_group import ProcessGroup, WorkerError, timeout
from tabdet.parallel.rendezvous import Rendezvous

_SECONDS_TO_START, _SECONDS_TO_END = 120, 10


class Job(NamedTuple):
    rendezvous: Rendezvous
    rank: int
    work: Callable[[ProcessGroup], None]


@contextmanager
def running(jobs: Sequence[Job]) -> Iterator[None]:
    """Where a worker's failure is why the block fails, that failure is raised instead."""
    workers: dict[int, Popen[bytes]] = {}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(each or "." for each in sys.path)}
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    try:
        for job in jobs:  # In a session of its own, a worker leaves Ctrl-C to its parent.
            pipes: Any = {"stdin": PIPE, "stdout": PIPE}
            workers[job.rank] = Popen(command, env=environment, start_new_session=True, **pipes)
        # Killing a worker that is stuck ends the waits for its pipes.
        seconds = max(timeout().total_seconds(), _SECONDS_TO_START)
        deadline = threading.Timer(seconds, lambda: [*map(Popen.terminate, workers.values())])
        deadline.start()
        try:
            for job in jobs:
                _send(job, workers[job.rank])
            for rank, worker in workers.items():
                if (answer := _receive(worker)) != "ready":
                    raise answer or _death(rank, worker)
        finally:
            deadline.cancel()
        del jobs
        try:
            yield
        except WorkerError as lost:
            raise _cause(workers) or lost from lost.__cause__
        for worker in workers.values():  # Let it finish its last collective.
            _wait(worker)
    finally:
        for worker in workers.values():
            worker.kill()
            with suppress(OSError), worker:
                pass


def _send(job: Job, worker: Popen[bytes]) -> None:
    assert worker.stdin is not None
    try:
        cloudpickle.dump(job, worker.stdin, protocol=5)
        worker.stdin.flush()
    except BrokenPipeError:
        pass  # Its answer says why.
    except (pickle.PicklingError, TypeError) as error:
        raise ValueError(
            f"The data and settings must be picklable to reach other workers: {error}"
        ) from error


def _receive(worker: Popen[bytes]) -> Any:
    assert worker.stdout is not None
    try:
        return pickle.load(worker.stdout)
    except (EOFError, pickle.UnpicklingError):
        return None


def _wait(worker: Popen[bytes]) -> None:
    with suppress(TimeoutExpired):
        worker.wait(_SECONDS_TO_END)


def _death(rank: int, worker: Popen[bytes]) -> WorkerError:
    status = worker.wait()
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    advice = ", as happens when memory runs out" if status == -9 else ""
    return WorkerError(f"Worker {rank} {how}{advice}.")


def _cause(workers: dict[int, Popen[bytes]]) -> BaseException | None:
    """The first failure that is not just the loss of another worker."""
    for rank, worker in workers.items():
        _wait(worker)
        if worker.poll():
            error = _receive(worker) or _death(rank, worker)
            if worker.returncode != 1 or not isinstance(error, WorkerError):
                return error
    return None


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever is printed must not mix with the answers.
    warnings.simplefilter("ignore")  # Those about the whole table come from the parent.
    job = None
    try:
        job = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent, args=[job.rendezvous], daemon=True).start()
        pickle.dump("ready", answers)
        answers.flush()
        with closing(job.rendezvous.join(job.rank)) as group:
            job.work(group)
    except BaseException as error:
        answers.write(_pickled(error, job.rank if job else None))
        answers.flush()
        os._exit(1)
    os._exit(0)


def _pickled(error: BaseException, rank: int | None) -> bytes:
    """The error, or its text if it would not survive pickling or fit in a pipe."""
    where = "a worker" if rank is None else f"worker {rank}"
    note = f"Raised in {where}:\n{''.join(traceback.format_tb(error.__traceback__)[-3:])}"
    with suppress(Exception):
        error.add_note(note)
        content = pickle.dumps(error)
        if isinstance(pickle.loads(content), Exception) and len(content) < 4000:
            return content
    return pickle.dumps(RuntimeError(f"In {where}: {error!r}"[:2000]))


def _end_with_parent(rendezvous: Rendezvous) -> None:
    os.read(0, 1)
    if rendezvous.port is None:
        shutil.rmtree(os.path.dirname(rendezvous.place), ignore_errors=True)
    os._exit(1)
