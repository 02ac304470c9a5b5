"""Tokenised examples as Arrow columns."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow
from datasets import Dataset


def list_column(rows: Sequence[np.ndarray], dtype: type[np.generic]) -> pyarrow.Array:
    """Return `rows` of any lengths as a column of lists of `dtype`."""
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return pyarrow.ListArray.from_arrays(offsets, np.concatenate(rows).astype(dtype))


def as_dataset(tables: Iterable[pyarrow.Table]) -> Dataset:
    """Join `tables` without copying them."""
    # Left to itself, `datasets` would hash all of the data for a fingerprint that nothing looks up.
    return Dataset(pyarrow.concat_tables(tables), fingerprint="unused")


def with_columns(dataset: Dataset, columns: Mapping[str, pyarrow.Array]) -> Dataset:
    """Return `dataset` with these `columns` too."""
    table = dataset.data.table
    for name, column in columns.items():
        table = table.append_column(name, column)
    return as_dataset([table.replace_schema_metadata()])


def count_truncated(dataset: Dataset) -> int:
    """Return how many examples of the tokenised `dataset` lost tokens."""
    return int(dataset.data.column("truncated").to_numpy().sum())
