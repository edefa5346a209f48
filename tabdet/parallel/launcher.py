"""The processes that a fit starts beside itself. None runs the user's script, or outlives the fit.

A worker reads its job from standard input. On standard output it says that it is ready, and then
what it raised, if anything. It and its parent watch each other's processes, because a pipe or
socket outlives its owner in any child that was forked.
"""

from __future__ import annotations

import errno
import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any, NamedTuple

import cloudpickle
import psutil

from tabdet.parallel.lifelines import Watch
from tabdet.parallel.process_group import ProcessGroup, WorkerError, timeout
from tabdet.parallel.rendezvous import Rendezvous

_SECONDS_TO_START, _SECONDS_TO_END = 120, 10
_RAISED = 70  # the exit status of a worker that has written its error
# A worker leaves Ctrl-C to its parent. Each system ignores the other's option.
_APART: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


class Job(NamedTuple):
    rendezvous: Rendezvous
    rank: int
    work: Callable[[ProcessGroup], None]


@contextmanager
def running(jobs: Sequence[Job]) -> Iterator[Watch]:
    """Gives a watch on the workers. If the block fails through one, its failure is raised."""
    workers: dict[int, Popen[bytes]] = {}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(each or "." for each in sys.path)}
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({os.getpid()})"]
    try:
        for job in jobs:
            workers[job.rank] = Popen(command, stdin=PIPE, stdout=PIPE, env=environment, **_APART)
        # Killing a worker that is stuck ends the waits for its pipes.
        seconds = max(timeout().total_seconds(), _SECONDS_TO_START)
        deadline = threading.Timer(seconds, lambda: [*map(Popen.terminate, workers.values())])
        deadline.start()
        try:
            for job in jobs:
                _send(job, workers[job.rank])
            for rank, worker in workers.items():
                if (answer := _receive(worker)) != "ready":
                    raise answer or WorkerError(_death(rank, worker))
        finally:
            deadline.cancel()
        del jobs  # They may hold copies of the rows.
        try:
            yield lambda: next((_death(*each) for each in workers.items() if each[1].poll()), None)
        except WorkerError as lost:
            raise _cause(workers) or lost from lost.__cause__
        for worker in workers.values():  # Let it finish its last collective.
            with suppress(TimeoutExpired):
                worker.wait(_SECONDS_TO_END)
    finally:
        for worker in workers.values():
            worker.kill()
            with suppress(OSError), worker:  # This closes its pipes, and waits for its end.
                pass


def _send(job: Job, worker: Popen[bytes]) -> None:
    assert worker.stdin is not None
    try:
        cloudpickle.dump(job, worker.stdin, protocol=5)
        worker.stdin.flush()
    except OSError as error:  # If the worker has ended, its answer says why.
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # The second is Windows' broken pipe.
            raise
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


def _death(rank: int, worker: Popen[bytes]) -> str:
    status = worker.wait()
    if status == _RAISED:
        return f"Worker {rank} has failed."
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    advice = ", as happens when memory runs out" if status == -9 else ""
    return f"Worker {rank} {how}{advice}."


def _cause(workers: dict[int, Popen[bytes]]) -> BaseException | None:
    """The first failure that is not just the loss of another worker."""
    alive, deadline = dict(workers), time.monotonic() + _SECONDS_TO_END
    while alive and time.monotonic() < deadline:
        for rank in [rank for rank, worker in alive.items() if worker.poll() is not None]:
            worker = alive.pop(rank)
            if worker.returncode == _RAISED:
                if not isinstance(error := _receive(worker), WorkerError):
                    return error
            elif worker.returncode:
                return WorkerError(_death(rank, worker))
        time.sleep(0.02)
    return None


def serve(parent: int) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever is printed must not mix with the answers.
    warnings.simplefilter("ignore")  # Those about the whole table come from the parent.
    job = None
    try:
        job = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with, args=[parent, job.rendezvous], daemon=True).start()
        pickle.dump("ready", answers)
        answers.flush()
        with job.rendezvous.joined(job.rank) as group:
            job.work(group)
    except BaseException as error:
        try:
            answers.write(_pickled(error, job.rank if job else None))
            answers.flush()
        except OSError:  # The parent has died, which is why this worker failed.
            if job:
                _end_with(parent, job.rendezvous)
        os._exit(_RAISED)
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


def _end_with(parent: int, rendezvous: Rendezvous) -> None:
    """Wait for the parent's death, and clean up after it."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    if rendezvous.port is None:
        shutil.rmtree(os.path.dirname(rendezvous.place), ignore_errors=True)
    os._exit(1)
