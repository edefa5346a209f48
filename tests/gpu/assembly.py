"""Reading the assembly that NVRTC makes for real cards."""

import re
from functools import cache

from tabdet.cuda import driver

CARDS = (7, 5), (9, 0)  # T4 and H100


def arithmetic_in(source, capability):
    ptx = driver.compiled(source, capability, "PTX").decode()
    assert ".target sm_{}{}".format(*capability) in ptx
    return set(re.findall(r"\s((?:fma|mad|add|sub|mul|div|rcp|sqrt)\.[\w.]*f\d\d)\b", ptx)), ptx


@cache
def assert_rounds_as_written(source, capability):
    """The assembler may fuse an operation only if it does not name its rounding."""
    found, ptx = arithmetic_in(source, capability)
    assert found <= {f"{name}.rn.f64" for name in ("add", "sub", "mul", "div", "rcp")}
    assert ".ftz" not in ptx
    return ptx
