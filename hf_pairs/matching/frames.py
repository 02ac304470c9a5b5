"""The user's own rows, given back: one by one, or as a DataFrame."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hf_pairs.data.texts import Texts
from hf_pairs.matching.matcher import Record

if TYPE_CHECKING:
    import pandas


def own_rows(texts: Texts, is_wanted: Iterable[bool]) -> Iterator[Record]:
    """Some of the user's rows, with every column."""
    return (dict(row.cells) for row, wanted in zip(texts.table, is_wanted, strict=True) if wanted)


def own_columns(texts: Texts) -> list[str]:
    """The names of the user's columns, also of those that only some rows have."""
    columns = dict.fromkeys(texts.table.columns)
    for row in texts.table:
        if not row.cells.keys() <= columns.keys():
            columns.update(dict.fromkeys(row.cells))
    return list(columns)


def own_frame(texts: Texts, is_wanted: np.ndarray) -> "pandas.DataFrame":
    """Some of the user's rows as a DataFrame, under the index that they had if they came from one."""
    rows = frame(own_rows(texts, is_wanted), own_columns(texts))
    if index := texts.table.index:
        labels = [label for label, wanted in zip(index.labels, is_wanted, strict=True) if wanted]
        return rows.set_axis(labels).rename_axis(index.name)
    return rows


def frame(records: Iterable[Record], columns: Sequence[str]) -> "pandas.DataFrame":
    """Records as a DataFrame, which has these columns even if it is empty."""
    import pandas  # slow to import, and no command needs it

    return pandas.DataFrame(list(records), columns=list(columns))
