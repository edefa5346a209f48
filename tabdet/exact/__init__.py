"""Arithmetic with exactly one right answer. The names below are public; the modules are not."""

from tabdet.exact.functions import exp, log, matmul, sigmoid, sqrt, sum

__all__ = ["exp", "log", "matmul", "sigmoid", "sqrt", "sum"]
