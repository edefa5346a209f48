"""Time and peak memory of a call, and tables of figures. Memory is read as on Linux."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]


class Run(NamedTuple):
    result: Any
    seconds: float
    megabytes: float  # the peak, over what the process held before


def measure(call: Callable[..., Any], *arguments: Any) -> Run:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Else memory that an earlier call freed would come free.
    Path("/proc/self/clear_refs").write_text("5")
    before, start = peak_megabytes(), time.perf_counter()
    result = call(*arguments)
    return Run(result, time.perf_counter() - start, peak_megabytes() - before)


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def show(rows: Iterable[Row]) -> None:
    """As a Markdown table, a row as soon as it is known."""
    for number, row in enumerate(rows):
        if not number:
            print("\n| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row.values()]
        print("| " + " | ".join(cells) + " |", flush=True)
