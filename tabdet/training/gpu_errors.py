"""Telling a GPU's failure from other errors."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# cuBLAS, the driver and MPS have no classes of their own for errors.
_NAMES = re.compile(r"cuda|cublas|nvidia|nvrtc|\bmps\b", re.IGNORECASE)


def is_gpu_failure(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError):
        return True
    return isinstance(error, RuntimeError) and bool(_NAMES.search(str(error)))


@contextmanager
def raising_first_error() -> Iterator[None]:
    """A broken GPU fails again in every clean-up, which must not hide what came first."""
    of_the_caller = sys.exception()
    try:
        yield
    except RuntimeError as error:
        first: BaseException = error
        while is_gpu_failure(first) and (earlier := first.__context__):
            if earlier is of_the_caller:
                break
            first = earlier
        if first is error:
            raise
        raise first from first.__cause__
