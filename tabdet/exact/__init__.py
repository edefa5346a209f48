"""Arithmetic with the same bits on every device. Only the names below are public."""

from tabdet.exact.functions import exp, log, matmul, sigmoid, sqrt, sum

__all__ = ["exp", "log", "matmul", "sigmoid", "sqrt", "sum"]
