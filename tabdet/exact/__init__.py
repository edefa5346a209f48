"""Differentiable tensor functions that give the same bits on every device.

Build your own loss from them to keep a model reproducible. Each returns float64, and has
derivatives of any order. Only the names in `__all__` are public.
"""

from tabdet.exact.functions import exp, log, matmul, sigmoid, sqrt, sum

__all__ = ["exp", "log", "matmul", "sigmoid", "sqrt", "sum"]
