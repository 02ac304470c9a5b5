"""Parquet files."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow
import pyarrow.parquet

from hf_pairs.data.writing import to_json


def write_parquet(rows: Iterable[Mapping[str, object]], path: Path, columns: Sequence[str]) -> None:
    """Write the `columns` of `rows` to `path`. A column whose cells have several types is written as text."""
    cells: dict[str, list[object]] = {column: [] for column in columns}
    for row in rows:
        for column, values in cells.items():
            values.append(row.get(column))
    arrays = {column: _as_array(values) for column, values in cells.items()}
    pyarrow.parquet.write_table(pyarrow.table(arrays), path)


def _as_array(values: list[object]) -> pyarrow.Array:
    # Given a mix, Arrow would turn True into 1.0, and drop the time from a date.
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) == 1 or kinds == {int, float}:
        try:
            array = pyarrow.array(values)
            pyarrow.parquet.write_table(pyarrow.table({"trial": array[:0]}), pyarrow.MockOutputStream())
            return array
        except (pyarrow.ArrowException, OverflowError):
            pass  # such as a number over 64 bits, or an object with no keys
    return pyarrow.array(map(_as_text, values), pyarrow.string())


def _as_text(value: object) -> str | None:
    if isinstance(value, list | tuple | dict):
        return to_json(value)
    return None if value is None else str(value)
