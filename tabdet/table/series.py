"""The names and single columns of a pandas, polars or Arrow table."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies as libraries

from tabdet.table import cells
from tabdet.table.cells import FEW_LEVELS


def is_polars(data: Any) -> bool:
    return libraries.is_polars_dataframe(data) or libraries.is_polars_series(data)


def is_arrow(data: Any) -> bool:
    arrow = libraries.get_pyarrow()
    return arrow is not None and isinstance(
        data, (arrow.Table, arrow.RecordBatch, arrow.ChunkedArray, arrow.Array)
    )


def is_series(data: Any) -> bool:
    return len(getattr(data, "shape", ())) != 2  # Arrow's arrays have no shape.


def names_of(frame: Any) -> tuple[str, ...]:
    names = frame.column_names if is_arrow(frame) else frame.columns
    if hasattr(names, "tolist") and names.inferred_type == "string":
        names = names.tolist()  # Iterating over a pandas index is several times slower.
    return tuple(map(str, names))


def series_at(data: Any, position: int) -> Any:
    # By position and natively, because narwhals refuses a frame with any repeated name.
    if is_series(data):
        return data
    if is_arrow(data):
        return data.column(position)
    return data.to_series(position) if is_polars(data) else data.iloc[:, position]


def read_series(native: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    """The cells that are not null, a mask of their rows, and whether the dtype is categorical."""
    if isinstance(getattr(native, "dtype", None), np.dtype):
        return native.to_numpy(), np.ones(len(native), bool), False
    if libraries.is_pandas_series(native) and native.dtype.name in ("str", "string"):
        present = ~native.array.isna()  # The general way takes five times as long on a few rows.
        return np.asarray(native.array if present.all() else native.array[present]), present, False
    declared = False
    if is_arrow(native) or hasattr(native.dtype, "pyarrow_dtype"):
        native, declared = _plain_arrow(native)
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    present = ~np.asarray(series.is_null().to_numpy(), bool)
    if not present.all():
        series = series.drop_nulls()  # Before NumPy sees them: nulls would make integers floats.
    declared |= dtype in (nw.Categorical, nw.Enum)
    if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128, nw.Time, nw.Unknown):
        return cells.object_array(series.to_list()), present, declared
    # narwhals would give polars text a fixed width, which is large and drops trailing NULs.
    values = series.to_native().to_numpy() if is_polars(native) else series.to_numpy()
    return np.asarray(values), present, declared


def _plain_arrow(native: Any) -> tuple[Any, bool]:
    """A chunked array of a type whose nulls Arrow can drop, and whether it was a dictionary."""
    arrow = libraries.get_pyarrow()
    array = without_runs(native if is_arrow(native) else arrow.array(native))
    array = arrow.chunked_array([array]) if isinstance(array, arrow.Array) else array
    is_dictionary = arrow.types.is_dictionary(array.type)
    plain = array.type.value_type if is_dictionary else array.type
    if arrow.types.is_timestamp(plain):  # Its cells are in UTC. On Windows, Arrow may know no zone.
        plain = arrow.timestamp(plain.unit)
    plain = {"string_view": "large_string", "binary_view": "large_binary"}.get(str(plain), plain)
    if is_dictionary:
        chunks = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in array.chunks]
        return arrow.chunked_array(chunks, plain), True
    return array.cast(plain), False


def without_runs(data: Any) -> Any:
    """Arrow can neither take rows of run-end encoded data nor find its nulls."""
    arrow = libraries.get_pyarrow()
    if not is_series(data):
        return type(data).from_arrays(list(map(without_runs, data.columns)), data.column_names)
    if not arrow.types.is_run_end_encoded(data.type):
        return data
    return import_module("pyarrow.compute").run_end_decode(data)


def declared_order(native: Any) -> tuple[str, ...]:
    """For a series of a categorical dtype. A polars Categorical has no order."""
    if is_polars(native):
        levels = getattr(nw.from_native(native, series_only=True).dtype, "categories", ())
        # An Enum is also polars' type for any known set, such as of shops. Scales are short.
        levels = levels if len(levels) <= FEW_LEVELS else ()
    elif is_arrow(native) or hasattr(native.dtype, "pyarrow_dtype"):
        arrow = libraries.get_pyarrow()
        array = without_runs(native if is_arrow(native) else arrow.array(native))
        if not array.type.ordered:
            return ()
        array = array.combine_chunks() if isinstance(array, arrow.ChunkedArray) else array
        levels = read_series(array.dictionary)[0]
    else:
        levels = read_series(native.cat.categories.to_series())[0] if native.dtype.ordered else ()
    return tuple(dict.fromkeys(map(cells.canonical_text, levels)))
