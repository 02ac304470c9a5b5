"""Parquet files, and tables that come as Arrow batches."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow
import pyarrow.parquet

from hf_pairs.data.limits import MAX_COLUMNS, check_unpacked, too_many_cells, unpacked_limit
from hf_pairs.data.records import records_table
from hf_pairs.data.table import Table
from hf_pairs.data.writing import to_json
from hf_pairs.errors import InputError

Batches = Callable[[], Iterable[pyarrow.RecordBatch | pyarrow.Table]]

_BATCH_ROWS = 1000
_BYTES_A_VALUE = 8


def batches_table(name: str, batches: Batches, class_names: Mapping[str, Sequence[str]]) -> Table:
    """A table of Arrow batches.

    Args:
        name: What messages call the input.
        batches: Starts a new pass over them.
        class_names: The names of each `ClassLabel` column. Its numbers read as those, and its -1 as no label.
    """
    classes = {column: dict(enumerate(names)) for column, names in class_names.items()}

    def records() -> Iterator[tuple[int, object]]:
        rows = (cells for batch in batches() for cells in batch.to_pylist())
        for number, cells in enumerate(rows, 1):
            for column, names in classes.items():
                cells[column] = names.get(cells[column])
            yield number, cells

    return records_table(name, records, head_rows=_BATCH_ROWS)


def read_parquet(path: Path) -> Table:
    """Open the Parquet file at `path`."""
    limit = unpacked_limit(path)
    with _open(path) as file:
        class_names = _class_names(file.schema_arrow)
        batch_rows = _safe_batch_rows(path, file.metadata, limit)

    def batches() -> Iterator[pyarrow.RecordBatch]:
        size = 0
        with _open(path) as file:
            for batch in file.iter_batches(batch_rows):
                size += batch.nbytes  # a text that is stored once may fill any number of rows
                check_unpacked(path, size, limit)
                batch.validate(full=True)
                yield batch

    return batches_table(str(path), batches, class_names)


def write_parquet(rows: Iterable[Mapping[str, object]], path: Path, columns: Sequence[str]) -> None:
    """Write the `columns` of `rows` to `path`. A column whose cells have several types is written as text."""
    cells: dict[str, list[object]] = {column: [] for column in columns}
    for row in rows:
        for column, values in cells.items():
            values.append(row.get(column))
    arrays = {column: _as_array(values) for column, values in cells.items()}
    pyarrow.parquet.write_table(pyarrow.table(arrays), path)


@contextmanager
def _open(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    with path.open("rb") as raw:
        try:
            yield pyarrow.parquet.ParquetFile(raw)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"{path} is not a readable Parquet file: {error}") from error


def _safe_batch_rows(path: Path, metadata: pyarrow.parquet.FileMetaData, limit: int) -> int:
    """Check the sizes that the file states, and return how many rows can't unpack to more than `limit` bytes."""
    if metadata.num_columns > MAX_COLUMNS:
        raise too_many_cells(str(path))
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    sizes = [group.total_byte_size for group in groups]
    check_unpacked(path, sum(sizes) + _BYTES_A_VALUE * metadata.num_rows * metadata.num_columns, limit)
    return max(1, min(_BATCH_ROWS, limit // max([1, *sizes])))


def _class_names(schema: pyarrow.Schema) -> dict[str, list[str]]:
    """What `datasets` records of its `ClassLabel` columns. Asking that library would take a second to import it."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    except (TypeError, KeyError, ValueError):
        return {}
    numbered = [field.name for field in schema if pyarrow.types.is_integer(field.type)]
    kinds = {column: features.get(column) for column in numbered}
    return {column: kind["names"] for column, kind in kinds.items() if isinstance(kind, dict) and "names" in kind}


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
