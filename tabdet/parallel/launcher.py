"""The processes that a fit starts beside itself. None runs the user's script, or outlives the fit.

A helper reads its job from standard input, and ends when that closes, so also if its parent is
killed. On standard output it says that it is ready, and then what it raised, if anything.
"""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

import cloudpickle
import torch

from tabdet.parallel.process_group import WorkerError, timeout

_SECONDS_TO_START, _SECONDS_TO_END = 120, 10


class Job(NamedTuple):
    meeting: Any
    rank: int
    device: torch.device
    module: Any
    data: Any
    options: dict[str, Any]  # for its trainer


@contextmanager
def running(jobs: Sequence[Job]) -> Iterator[None]:
    """Where a helper's failure is why the block fails, that failure is raised instead."""
    helpers: dict[int, subprocess.Popen[bytes]] = {}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(each or "." for each in sys.path)}
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    try:
        for job in jobs:  # In a session of its own, a helper leaves Ctrl-C to its parent.
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            helpers[job.rank] = subprocess.Popen(
                command, env=environment, start_new_session=True, **pipes
            )
        # Killing a helper that is stuck ends the waits for its pipes.
        seconds = max(timeout().total_seconds(), _SECONDS_TO_START)
        deadline = threading.Timer(seconds, _terminate, [list(helpers.values())])
        deadline.start()
        try:
            for job in jobs:
                _send(job, helpers[job.rank])
            for rank, helper in helpers.items():
                if (answer := _receive(helper)) != "ready":
                    raise answer or _death(rank, helper)
        finally:
            deadline.cancel()
        del jobs
        try:
            yield
        except WorkerError as lost:
            raise _cause(helpers) or lost from lost.__cause__
        for helper in helpers.values():  # It may still owe the others its last message.
            _wait(helper)
    finally:
        for helper in helpers.values():
            helper.kill()
            with suppress(OSError), helper:
                pass


def _send(job: Job, helper: subprocess.Popen[bytes]) -> None:
    assert helper.stdin is not None
    try:
        cloudpickle.dump(job, helper.stdin, protocol=5)
        helper.stdin.flush()
    except BrokenPipeError:
        pass  # Its answer says why.
    except (pickle.PicklingError, TypeError) as error:
        raise ValueError(
            f"The data and settings must be picklable to reach other workers: {error}"
        ) from error


def _receive(helper: subprocess.Popen[bytes]) -> Any:
    assert helper.stdout is not None
    try:
        return pickle.load(helper.stdout)
    except (EOFError, pickle.UnpicklingError):
        return None


def _terminate(helpers: list[subprocess.Popen[bytes]]) -> None:
    for helper in helpers:
        helper.terminate()


def _wait(helper: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        helper.wait(_SECONDS_TO_END)


def _death(rank: int, helper: subprocess.Popen[bytes]) -> WorkerError:
    status = helper.wait()
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    advice = ", as happens when memory runs out" if status == -9 else ""
    return WorkerError(f"Worker {rank} {how}{advice}.")


def _cause(helpers: dict[int, subprocess.Popen[bytes]]) -> BaseException | None:
    """The first failure that is not just the loss of another worker."""
    for rank, helper in helpers.items():
        _wait(helper)
        if helper.poll():
            error = _receive(helper) or _death(rank, helper)
            if helper.returncode != 1 or not isinstance(error, WorkerError):
                return error
    return None


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever is printed must not mix with the answers.
    warnings.simplefilter("ignore")  # Those about the whole table come from the parent.
    job = None
    try:
        from tabdet.training.global_state import import_lightning

        import_lightning()
        from tabdet.training.strategy import Workers
        from tabdet.training.trainer import Trainer

        job = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent, args=[job.meeting], daemon=True).start()
        pickle.dump("ready", answers)
        answers.flush()
        with closing(job.meeting.join(job.rank)) as group:
            trainer = Trainer(strategy=Workers([job.device], group=group), **job.options)
            trainer.fit(job.module, datamodule=job.data)
    except BaseException as error:
        answers.write(portable(error, job.rank if job else None))
        answers.flush()
        os._exit(1)
    os._exit(0)


def portable(error: BaseException, rank: int | None) -> bytes:
    """The error, or its text if it would not survive pickling or fit in a pipe."""
    where = "a worker" if rank is None else f"worker {rank}"
    note = f"Raised in {where}:\n{''.join(traceback.format_tb(error.__traceback__)[-3:])}"
    with suppress(Exception):
        error.add_note(note)
        content = pickle.dumps(error)
        if isinstance(pickle.loads(content), Exception) and len(content) < 4000:
            return content
    return pickle.dumps(RuntimeError(f"In {where}: {error!r}"[:2000]))


def _end_with_parent(meeting: Any) -> None:
    os.read(0, 1)
    if meeting.port is None:
        shutil.rmtree(os.path.dirname(meeting.place), ignore_errors=True)
    os._exit(1)
