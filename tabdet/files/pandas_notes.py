"""What pandas notes in a Parquet file of its frame, beyond what Parquet's types can say."""

from __future__ import annotations

import json
import re
from typing import NamedTuple


class PandasNotes(NamedTuple):
    index_columns: frozenset[str] = frozenset()
    categoricals: frozenset[str] = frozenset()
    units: dict[str, str] = {}  # noqa: RUF012  # of durations, which are stored as counts

    @classmethod
    def of(cls, text: bytes) -> PandasNotes:
        notes = json.loads(text)
        columns = {str(own.get("field_name")): own for own in notes.get("columns", ())}
        kinds = {name: str(own.get("numpy_type")) for name, own in columns.items()}
        units = {
            n: re.match(r"(?:timedelta64|duration)\[(\w+)]", kind) for n, kind in kinds.items()
        }
        return cls(
            frozenset(each for each in notes.get("index_columns", ()) if isinstance(each, str)),
            frozenset(n for n, own in columns.items() if own.get("pandas_type") == "categorical"),
            {name: unit[1] for name, unit in units.items() if unit},
        )
