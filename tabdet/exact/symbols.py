"""Stand-ins for a formula's values, which write down in C++ each operation that they meet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _operator(template: str) -> Callable[..., Symbol]:
    return lambda self, *others: self.apply(template, self, *others)


class Symbol:
    """A value that C++ knows by `name`. Its type is left to the compiler."""

    def __init__(self, name: str, statements: list[str]) -> None:
        self._name, self._statements = name, statements

    def apply(self, template: str, *operands: Any) -> Symbol:
        """One statement for each operation, so that the order of rounding is Python's."""
        name = f"v{len(self._statements)}"
        self._statements.append(f"const auto {name} = {template.format(*map(spelled, operands))};")
        return Symbol(name, self._statements)

    def __getattr__(self, field: str) -> Symbol:
        return Symbol(f"{self._name}.{field}", self._statements)

    def __getitem__(self, index: int) -> Symbol:
        return Symbol(f"{self._name}[{index}]", self._statements)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on its values: use `where`.")

    __add__, __radd__ = _operator("{0} + {1}"), _operator("{1} + {0}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __mul__, __rmul__ = _operator("{0} * {1}"), _operator("{1} * {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __lshift__, __rlshift__ = _operator("shift_left({0}, {1})"), _operator("shift_left({1}, {0})")
    __rshift__ = _operator("{0} >> {1}")
    __and__, __or__, __xor__ = map(_operator, ("{0} & {1}", "{0} | {1}", "{0} ^ {1}"))
    __lt__, __le__ = _operator("{0} < {1}"), _operator("{0} <= {1}")
    __gt__, __ge__ = _operator("{0} > {1}"), _operator("{0} >= {1}")
    __eq__, __ne__ = _operator("{0} == {1}"), _operator("{0} != {1}")  # type: ignore[assignment]


def spelled(value: Symbol | int | float) -> str:
    if isinstance(value, Symbol):
        return value._name
    if isinstance(value, int):
        return f"{value:d}LL"
    return value.hex().replace("inf", "INFINITE")


def traced(formula: Callable[..., Any], names: list[str]) -> tuple[str, list[str]]:
    """The statements that compute `formula` from values of these names, and its results."""
    statements: list[str] = []
    results = formula(*(Symbol(name, statements) for name in names))
    each = results if isinstance(results, tuple) else (results,)
    return "\n".join(statements), [spelled(result) for result in each]
