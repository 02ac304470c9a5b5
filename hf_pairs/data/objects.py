"""Tables that are already in Python: data sets, DataFrames, arrays, dicts and lists."""

import dataclasses
import io
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Protocol, TypeGuard

from hf_pairs.data.cells import mend_surrogates
from hf_pairs.data.names import Named, distinct_names
from hf_pairs.data.records import records_table, rows_in
from hf_pairs.data.rows import Row
from hf_pairs.data.table import Index, Table
from hf_pairs.errors import InputError

if TYPE_CHECKING:
    import datasets
    import pandas


class ArrowStream(Protocol):
    """A table or a column of pyarrow, polars or another library that speaks Arrow."""

    def __arrow_c_stream__(self) -> object: ...


def read_object(source: object, named: Named) -> Table:
    """Open a table that is in memory. `named` holds the columns that the user has named."""
    if _is_dataset(source):
        return dataset_table("the data set", source)
    if _is_a(source, "pandas", "DataFrame"):
        return _frame_table("the DataFrame", source)
    if _is_series(source):
        return _frame_table("the Series", source.to_frame("text"))
    if isinstance(source, Mapping):
        return _mapping_table(source, named)
    rows = as_list(source)
    return records_table("the list", lambda: enumerate(rows, 1), named)


def is_labelled_table(source: object) -> bool:
    """Whether iterating a source would give its columns or splits, and not its rows."""
    return isinstance(source, Mapping) or _is_dataset(source) or _is_a(source, "pandas", "DataFrame")


def as_list(source: object) -> list[object]:
    """The items of a list, an array, an Arrow table or any other iterable, as plain values."""
    if hasattr(source, "to_pylist"):
        source = source.to_pylist()
    elif hasattr(source, "__arrow_c_stream__") and not _is_series(source):
        import pyarrow

        source = pyarrow.chunked_array(source).to_pylist()
    elif _is_a(source, "numpy", "ndarray"):
        source = plain(source)
    if isinstance(source, str | bytes | io.IOBase) or not isinstance(source, Iterable):
        expected = "a path, a Dataset, a DataFrame, a dict of columns or a list"
        raise InputError(f"Can't read rows from a value of type {type(source).__name__}. Expected {expected}.")
    return [plain(item) for item in source]


def dataset_table(name: str, dataset: "datasets.Dataset | datasets.IterableDataset") -> Table:
    """Open a data set, streamed or not, which messages call `name`."""
    from hf_pairs.data.arrow import batches_table

    features = dataset.features or {}
    class_names = {column: kind.names for column, kind in features.items() if hasattr(kind, "names")}
    return batches_table(name, lambda: dataset.with_format("arrow").iter(1000), class_names)


def plain(value: object) -> object:
    """A value in Python's own types, with None for each library's way to say that it is missing."""
    if type(value) is str:
        return mend_surrogates(value)
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return {str(key): plain(part) for key, part in value.items()}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    return _plain_from_library(value)


def _plain_from_library(value: object) -> object:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(dataclasses.asdict(value))
    if not _is_a(value, "numpy", "ndarray", "generic"):
        return value
    import numpy as np

    array = np.asanyarray(value)
    if array.dtype.names:  # rows with named fields
        rows = [dict(zip(array.dtype.names, row, strict=True)) for row in array.reshape(-1).tolist()]
        return plain(rows if array.ndim else rows[0])
    if array.dtype.kind == "M":  # in nanoseconds, a date would become a number
        array = array.astype("datetime64[us]")
    return plain(array.astype(float).tolist() if array.dtype.kind == "f" else array.tolist())


def _is_a(value: object, module: str, *classes: str) -> bool:
    """`isinstance`, without the import: no value is of a library's class unless that library is loaded."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name) for name in classes))


def _is_dataset(value: object) -> TypeGuard["datasets.Dataset"]:
    return _is_a(value, "datasets", "Dataset", "IterableDataset")


def _is_series(value: object) -> TypeGuard["pandas.Series"]:
    return _is_a(value, "pandas", "Series")


def _frame_table(name: str, frame: "pandas.DataFrame") -> Table:
    if frame.empty:
        raise InputError(f"{name} is empty. Expected at least one row of text.")
    columns = distinct_names([str(column) for column in frame.columns])
    cells = [list(map(plain, values.tolist())) for _, values in frame.items()]
    origin = f"{name}, row"

    def rows() -> Iterator[Row]:
        for number, values in enumerate(zip(*cells, strict=True), 1):
            yield Row(origin, number, dict(zip(columns, values, strict=True)))

    has_header = list(frame.columns) != list(range(len(columns)))
    return Table(name, columns, rows, has_header, index=Index(frame.index.name, frame.index.tolist()))


def _mapping_table(source: Mapping[object, object], named: Named) -> Table:
    values = list(source.values())
    if any(_is_dataset(value) or _is_a(value, "pandas", "DataFrame") for value in values):
        if "train" not in source:
            splits = ", ".join(map(repr, source))
            raise InputError(f"The data has no split named 'train'. Pass one of its splits alone: {splits}.")
        return read_object(source["train"], named)
    if values and all(map(_is_series, values)):
        return _series_table(source)
    columns = {str(key): as_list(value) if _is_column(value) else plain(value) for key, value in source.items()}
    rows = rows_in("the dict", columns, named)
    return records_table("the dict", lambda: enumerate(rows, 1), named)


def _series_table(columns: Mapping[object, object]) -> Table:
    import pandas

    try:
        return _frame_table("the dict", pandas.DataFrame(columns))
    except ValueError as error:
        raise InputError(f"Can't put the dict's Series side by side: {error}") from error


def _is_column(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
