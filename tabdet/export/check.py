"""Runs an exported model in ONNX Runtime on made-up rows, and compares it with the model itself."""

from __future__ import annotations

import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np

from tabdet.export import outputs
from tabdet.export.inputs import MATRIX, OFFSET, Signature
from tabdet.learning.fitted import Fitted
from tabdet.table import levels
from tabdet.table.cells import object_array
from tabdet.table.columns import Frame

_N_ROWS = 64
_EXTREMES = 0.0, -0.0, 5e-324, 1e-30, -1e30, 1e300, -1.7e308
_TEXTS = (
    "never seen",
    "The parcel wasn't here: 3.5 kg, and what a day!",
    " Très  naïve, ΟΔΟΣ доставка 配送 \U0001f44d",
    "?",
)


def check(content: bytes, fitted: Fitted, signature: Signature, coverage: float) -> None:
    """Raises a ValueError unless all outputs are equal, with and without graph optimisations."""
    if find_spec("onnxruntime") is None:
        warnings.warn("The file is not checked, as onnxruntime is not installed.", stacklevel=4)
        return
    import onnxruntime

    feed, X, offset = _probes(fitted, signature)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of unseen categories
        expected = outputs.answers(fitted, fitted.inputs(X, offset, "the model"), coverage)
    if fitted.target.has_classes:
        expected[0] = outputs.labels(fitted.target)[expected[0].numpy()]
    choices, runtime = onnxruntime.GraphOptimizationLevel, f"onnxruntime {onnxruntime.__version__}"
    for level in (choices.ORT_ENABLE_ALL, choices.ORT_DISABLE_ALL):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads = level, 1
        try:
            session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            found = session.run(None, feed)
        except Exception as error:  # Its errors have no class in common.
            raise ValueError(
                f"Nothing was written, as {runtime} cannot run the model: {error}"
            ) from error
        for name, own, wanted in zip(outputs.names(fitted), found, expected, strict=True):
            if not _are_equal(own, wanted):
                raise ValueError(
                    f"Nothing was written, as {runtime} gives another {name} than the model."
                )


def _are_equal(found: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        return all(map(_are_equal, found, expected))
    return np.array_equal(found, np.asarray(expected), equal_nan=found.dtype.kind == "f")


def _probes(fitted: Fitted, signature: Signature) -> tuple[dict[str, np.ndarray], Any, Any]:
    """The same rows as the graph's inputs, and as Python's X and offset."""
    random, encoding = np.random.default_rng(0), fitted.encoding
    spans = dict(enumerate(fitted.origin.get("ranges", ())))
    spans = {encoding.offset_columns.position_in_x(at): own for at, own in spans.items()}
    feed, columns = {}, {}
    for at, field in enumerate(signature.fields):
        known = levels.named(encoding.columns.levels[at])
        if at in encoding.offset_columns.positions:
            given = cells = random.normal(size=_N_ROWS)
        elif field.missing is not None:
            choices = object_array([*known[:: 1 + len(known) // 16], *_TEXTS, None])
            cells = random.choice(choices, _N_ROWS)
            given = object_array([field.missing if each is None else each for each in cells])
        elif field.kind == "category":
            given = cells = random.choice([*map(float, known), 0.123, np.nan], _N_ROWS)
        else:
            given, cells = _numbers(random, field.kind, spans.get(at))
        feed[field.name if signature.is_matrix else field.input], columns[field.name] = given, cells
    if signature.is_matrix:
        feed = {MATRIX: np.column_stack(list(feed.values()))}
    if not signature.has_offset:
        return feed, Frame(columns), None
    feed[OFFSET] = random.normal(size=(_N_ROWS, *signature.samples()[OFFSET].shape[1:]))
    return feed, Frame(columns), feed[OFFSET]


def _numbers(
    random: np.random.Generator, kind: str, span: list[float] | None
) -> tuple[np.ndarray, np.ndarray]:
    """As doubles, and in the column's own type. Most lie in the training range, if it is known."""
    values = random.normal(size=_N_ROWS) * 10.0 ** random.integers(-2, 10, _N_ROWS)
    if span is not None:
        share = random.random(_N_ROWS)
        values = np.where(
            random.random(_N_ROWS) < 0.9, span[0] * share + span[1] * (1 - share), values
        )
    values[random.random(_N_ROWS) < 0.1] = np.nan
    if kind == "number":
        values[-8:] = random.choice(_EXTREMES, 8)
        return values, values
    values = np.floor(values)
    return values, values.astype("M8[s]" if kind == "datetime" else "m8[s]")
