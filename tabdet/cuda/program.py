"""CUDA source, joined to what Python defines: formulas, constants and records.

A line `FORMULA double exp(double x);` gets its body by tracing the Python function of that name,
so a formula is written once for torch, numba and CUDA. Each argument of a kernel is a pointer, an
`Int` or a `double`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.cuda import driver
from tabdet.exact.primitives import to_bits
from tabdet.exact.symbols import spelled, traced

TYPES = {
    "bool": "bool",
    "uint8": "Byte",
    "int16": "short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "Int",
    "float32": "float",
    "float64": "double",
}
_MOST_BLOCKS = 2**16 - 1  # along a grid's second and third axes


class Program:
    def __init__(self, text: str, formulas: Mapping[str, Any] = {}, **definitions: Any) -> None:
        """`definitions` are numbers, and NumPy's record types."""

        def with_body(match: re.Match[str]) -> str:
            names = re.findall(r"(\w+)(?:,|$)", match["arguments"])
            body, results = traced(formulas[match["name"]], names)
            value = results[0] if len(results) == 1 else f"{{{', '.join(results)}}}"
            return f"DEVICE {match[1]} {{\n{body}\nreturn {value};\n}}"

        pattern = r"^FORMULA (\w+ (?P<name>\w+)\((?P<arguments>[^)]*)\));"
        parts = [text_of("cuda/prelude.cu"), *map(_defined, definitions, definitions.values())]
        self.source = "\n".join([*parts, re.sub(pattern, with_body, text, flags=re.MULTILINE)])
        self.records = _records_in(self.source)

    def launch(
        self, name: str, blocks: tuple[int, ...], n_threads: int, *arguments: Tensor | int | float
    ) -> None:
        """Queue a kernel. It may get fewer blocks than it asks for, and strides over the rest."""
        device = next(each.device for each in arguments if isinstance(each, Tensor))
        x, y, z = (min(max(1, n), _MOST_BLOCKS) for n in (*blocks, 1, 1)[:3])
        words = np.array([word_for(each, device) for each in arguments], np.int64)
        driver.load(self.source, device)(name, (x, y, z), n_threads, words)


def text_of(*paths: str) -> str:
    return "\n".join(files("tabdet").joinpath(path).read_text("utf-8") for path in paths)


def word_for(value: Tensor | int | float, device: torch.device) -> int:
    """How a kernel takes this. For a tensor, it is the address."""
    if isinstance(value, Tensor):
        assert value.device == device, f"A kernel on {device} cannot read {value.device}."
        return value.data_ptr()
    return to_bits(value) if isinstance(value, float) else value


def blocks_to_fill(device: torch.device, per_processor: int, n_shares: int = 1) -> int:
    """Enough blocks to keep a device busy, if `n_shares` rows of a grid each get as many."""
    return -(-driver.n_processors(device) * per_processor // n_shares)


def _defined(name: str, value: Any) -> str:
    if isinstance(value, np.dtype):
        fields = "".join(f"  {TYPES[value[each].name]} {each};\n" for each in value.names or ())
        return f"struct {name} {{\n{fields}}};"
    return f"#define {name} ({spelled(value)})"


def _records_in(source: str) -> dict[str, np.dtype]:
    """The structs as NumPy has them, with addresses as integers. Each field has a line."""
    known = {kind: np.dtype(name) for name, kind in TYPES.items()}
    for name, body in re.findall(r"^struct (\w+) \{(.*?)^\};", source, re.MULTILINE | re.DOTALL):
        lines = re.findall(r"^  (?:const )?(\w+)(\*?) (\w+)(?:\[(\d+)\])?;", body, re.MULTILINE)
        fields = [
            (field, np.int64 if star else known[kind], (int(n),) if n else ())
            for kind, star, field, n in lines
        ]
        known[name] = np.dtype(fields, align=True)
    return known
