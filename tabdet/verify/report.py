"""Check a GPU and time it, and end in one short report to paste.

python -m tabdet.verify.report [--device cuda] [--scale 0.1] [--tests]
"""

from __future__ import annotations

import argparse
import json
import platform
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import metadata
from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning

import tabdet
from tabdet.estimators import placement
from tabdet.parallel import threads
from tabdet.verify import checks, workloads
from tabdet.verify.workloads import Fit, Workload

WORKS = [*workloads.FORESTS[:2], *workloads.NETWORKS]
_PACKAGES = "torch", "cuda-bindings", "lightning", "numba", "xgboost", "pytorch-tabnet"
_WARM_UP_ROWS = 1100


class _Failure(Exception):
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Check a GPU and time it.")
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    parser.add_argument("--tests", action="store_true", help="in a clone, also run the GPU's tests")
    options = parser.parse_args(arguments)
    lines, failures = [f"{'versions':18}{_versions()}"], []
    try:
        for title, step in _steps(options.device, options.scale, options.tests):
            print(f"Checking: {title}", file=sys.stderr, flush=True)
            lines.append(f"{title:18}NOT FINISHED")
            passed, text = _outcome(step)
            lines[-1] = f"{title:18}{text}"
            failures += [title] * (not passed)
            if failures == ["card"]:
                break
        lines.append(
            f"{'result':18}" + (f"FAILED: {', '.join(failures)}" if failures else "passed")
        )
    finally:  # also after Ctrl-C
        print("\n".join(["", "tabdet's GPU report", *lines]), flush=True)
    return int(bool(failures))


def _steps(device: str, scale: float, with_tests: bool) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "card", partial(_card, device)
    for subject, runs_on in placement.KERNELS.items():
        yield f"kernels: {subject}", partial(_kernels, runs_on, device)
    yield "reference bits", partial(_reference_bits, device)
    if with_tests:
        yield "tests", _tests
    for work in WORKS:
        yield (
            "TabNet" if work.is_network else "boosting",
            partial(_race, work.scaled(scale), device),
        )


def _outcome(step: Callable[[], str]) -> tuple[bool, str]:
    """tabdet warns where it falls back to a slower way, so its warnings are failures here."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("default", category=UserWarning, module=r"tabdet\.")
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            passed, text = True, step()
        except Exception as error:
            passed, text = False, _described(error)
    text += "".join(f"; warning: {_first_line(each.message)}" for each in caught[:1])
    return (True, text) if passed and not caught else (False, f"FAILED: {text}")


def _versions() -> str:
    found = [f"tabdet {tabdet.__version__}"]
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    system = f"{platform.system()} {platform.machine()}"
    return ", ".join([*found, f"Python {platform.python_version()}", system])


def _card(device: str) -> str:
    if not device.startswith("cuda"):
        raise _Failure(f"--device must be cuda or cuda:N, not {device!r}.")
    placement.require(device)
    card, driver = torch.cuda.get_device_properties(device), "unknown"
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        driver = subprocess.check_output(query, text=True, timeout=30).split()[0]
    return (
        f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory / 1e9:.0f} GB, "
        f"driver {driver}, CUDA {torch.version.cuda}"
    )


def _kernels(runs_on: Callable[[torch.device], bool], device: str) -> str:
    if not runs_on(torch.device("cuda", torch.device(device).index or 0)):
        raise _Failure("they did not run")
    return "ran, with the CPU's bits"


def _reference_bits(device: str) -> str:
    recorded, same, faults = checks.recorded(), 0, []
    try:
        for name, hashes in checks.run(device):
            same += hashes == recorded[name]
            faults += [f"{name} differs"] * (hashes != recorded[name])
    except Exception as error:
        faults.append(f"{list(recorded)[same + len(faults)]} stopped at {_described(error)}")
    text = "; ".join([f"{same} of {len(recorded)} checks are the same", *faults])
    if faults:
        raise _Failure(text)
    return text


def _tests() -> str:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu"]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(run.stdout, file=sys.stderr)
    lines = run.stdout.splitlines()
    failed = [line.split()[1].partition("::")[2] for line in lines if line.startswith("FAILED ")]
    text = "; ".join([*lines[-1:], *failed[:5]])
    if run.returncode:
        raise _Failure(text)
    return text


def _race(work: Workload, device: str) -> str:
    """One fit each, at equal settings. A peer's trouble is told, but is not tabdet's failure."""
    ours: Any = workloads.our_network if work.is_network else workloads.our_forest
    peers: Any = workloads.peer_networks if work.is_network else workloads.peer_forests
    table = work.generate(work.rows, 2)

    def timed(fit: Fit) -> tuple[Any, float]:
        fit(*work.generate(_WARM_UP_ROWS, 0))  # Compile kernels and load libraries.
        torch.cuda.synchronize(device)
        start, model = time.perf_counter(), fit(*table)
        torch.cuda.synchronize(device)
        return model, time.perf_counter() - start

    (model, seconds), (on_cpu, cpu_seconds) = timed(ours(work, device)), timed(ours(work))
    text = f"{work}: GPU {seconds:.2f} s; {threads.available()} CPU thread(s) {cpu_seconds:.2f} s"
    text += f" ({cpu_seconds / seconds:.2f}x); "
    name = "pytorch-tabnet" if work.is_network else "XGBoost"
    torch.cuda.empty_cache()  # XGBoost cannot use what torch has cached.
    try:
        if (fit := peers(work, device).get(name)) is None:
            text += f"{name} is not installed"
        else:
            peer, theirs = timed(fit)
            text += f"{name} on {_device_of(peer)} {theirs:.2f} s ({theirs / seconds:.2f}x)"
    except Exception as error:
        text += f"{name} stopped at {_described(error)}"
    if model.fingerprint_ != on_cpu.fingerprint_:
        raise _Failure(f"{text}; the GPU's model is not the CPU's")
    return f"{text}; same bits"


def _device_of(peer: Any) -> str:
    """XGBoost takes the CPU if it cannot use the GPU."""
    if hasattr(peer, "get_booster"):
        return json.loads(peer.get_booster().save_config())["learner"]["generic_param"]["device"]
    return str(peer.device)


def _described(error: Exception) -> str:
    if isinstance(error, _Failure):
        return str(error)
    return f"{type(error).__name__}: {_first_line(error)}"


def _first_line(message: Any) -> str:
    return str(message).strip().partition("\n")[0][:200]


if __name__ == "__main__":
    sys.exit(main())
