"""Runs CUDA source on the CPU, by compiling it as C++ with `simulated_cuda.h`."""

import ctypes
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

HEADER = Path(__file__).with_suffix(".h")
# As on a GPU, nothing is fused. Fortified code would take the fibres' jumps for errors.
FLAGS = ["-std=c++17", "-O1", "-ffp-contract=off", "-U_FORTIFY_SOURCE", "-shared", "-fPIC"]
FAULTS = {1: "The threads of a block wait at different barriers", 2: "Wrong number of arguments"}


@cache
def library_of(source):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("The simulator of CUDA needs Linux and g++.")
    exports = "".join(f"\nEXPORT({name})" for name in re.findall(r"KERNEL\(\w+\) (\w+)\(", source))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        command = ["g++", *FLAGS, "-include", HEADER, "-x", "c++", "-", "-o", path]
        subprocess.run(command, input=source + exports, text=True, check=True)
        return ctypes.PyDLL(path)  # It keeps the GIL, as its state is global.


def launch(source, name, grid, n_threads, words):
    shape = np.array([*grid, n_threads], np.int64)
    run = getattr(library_of(source), f"launch_{name}")
    fault = run(shape.ctypes, words.ctypes, len(words))
    assert not fault, f"{name}: {FAULTS[fault]}"
