"""The ids of a table's rows, and files of pairs that refer to rows by them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hf_pairs.data.cells import Label, parse_labels
from hf_pairs.data.columns import find_id_pair
from hf_pairs.data.names import quoted
from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.rows import Row
from hf_pairs.data.table import Table
from hf_pairs.errors import InputError, setting

_ZERO_FRACTION = re.compile(r"(?<=\d)\.0+$")


def id_key(value: object) -> str:
    """What an id has in common with itself in any format: the number 7 and the text `7` are one id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


class Ids:
    """Gathers the ids of a table's rows as they are read.

    Args:
        table: The table.
        chosen: The column that the user has named, or the name of a DataFrame's index.

    Attributes:
        column: The column that the ids come from, if any.
    """

    def __init__(self, table: Table, chosen: str | None) -> None:
        self._table = table
        self._is_chosen = bool(chosen)
        self._cells: list[object] = []
        if not chosen:
            self.column = table.find("id")
        elif table.index and table.index.name == chosen and not table.find(chosen):
            self.column = None
        else:
            self.column = table.column(chosen, "id_column")

    def add(self, row: Row) -> None:
        """Take the next row's id."""
        self._cells.append(row.value(self.column) if self.column else None)

    def settle(self, unique: bool) -> list[object]:
        """The ids of the rows that were added. With `unique`, each row has one of its own."""
        table = self._table
        if self.column:
            fault = _fault(self._cells) if unique else None
            if fault is None:
                return self._cells
            if self._is_chosen:
                fix = f"Name a column of distinct ids with {setting('id_column')}, or leave that out."
                raise InputError(f"{table.name} has {fault} in {self.column!r}. {fix}")
            instead = "the index is used" if table.index else "the rows are numbered from 1"
            table.notes.add(f"{self.column!r} has {fault}, so {instead}", warn=True)
            self.column = None
        if table.index is None:
            return list(range(1, len(self._cells) + 1))
        if unique and (fault := _fault(table.index.labels)):
            raise InputError(f"The index of {table.name} has {fault}. Call `reset_index(drop=True)` on it first.")
        return list(table.index.labels)


@dataclass
class IdPairs:
    """Labelled pairs of rows.

    Attributes:
        name: What messages call the file.
        left: For each pair, the index of its first id among the left ids.
        right: The index of its second id among the right ids.
        labels: Its label, or None if it has none.
        places: Where it is in the file.
        label_column: The column of labels, if there is one.
    """

    name: str
    left: list[int]
    right: list[int]
    labels: list[Label | None]
    places: list[str]
    label_column: str | None


def read_id_pairs(
    source: Source,
    left_ids: Sequence[object],
    right_ids: Sequence[object],
    label_column: str | None = None,
    need_labels: bool = True,
) -> IdPairs:
    """Read a table of `id1`, `id2` and `label`, or the like. An unknown id is an error that names its row.

    Args:
        source: Anything that `read_table` opens.
        left_ids: The ids that the first column refers to.
        right_ids: The ids that the second column refers to, which may be the same ones.
        label_column: The column of labels. By default it is found by its name.
        need_labels: Whether it is an error to have no such column.
    """
    table = read_table(source, [label_column])
    columns = find_id_pair(table)
    if not columns:
        raise table.column_error("does not show which two columns hold ids", "Name them 'id1' and 'id2'.")
    label = find_label_column(table, label_column, columns, need_labels)
    left = _Lookup(columns[0], left_ids)
    right = _Lookup(columns[1], right_ids)
    pairs = IdPairs(table.name, [], [], [], [], label)
    cells = []
    for row in table:
        pairs.left.append(left.index_of(row))
        pairs.right.append(right.index_of(row))
        pairs.places.append(row.place)
        cells.append(row.text(label) if label else "")
    pairs.labels = parse_labels(cells)
    table.log_read(len(cells), {"ids": columns, "labels": [label]})
    return pairs


def find_label_column(table: Table, chosen: str | None, taken: Sequence[str], required: bool) -> str | None:
    """The column of labels, beside those that are `taken`. Unless it is `required`, even the `chosen` may be absent."""
    if required:
        return table.required_label_column(chosen, taken)
    return table.find(chosen) if chosen else table.label_column(None, taken)


class _Lookup:
    """Finds the ids of one column among those of a table."""

    def __init__(self, column: str, ids: Sequence[object]) -> None:
        self._column = column
        self._ids = ids
        self._indices = {id_key(value): index for index, value in enumerate(ids)}

    def index_of(self, row: Row) -> int:
        key = id_key(row.value(self._column))
        if key in self._indices:
            return self._indices[key]
        whole = _ZERO_FRACTION.sub("", key)  # pandas writes 7.0 in a column that has an empty cell
        if whole in self._indices:
            return self._indices[whole]
        raise InputError(
            f"{row.place}: {self._column!r} is {key[:80]!r}, which is not an id of the table that it refers to. "
            f"That table's ids are {quoted(self._ids, most=3)}; {setting('id_column')} names their column."
        )


def _fault(ids: Sequence[object]) -> str | None:
    """What keeps ids from telling the rows apart, if anything."""
    are_alike = set(map(type, ids)) in ({int}, {str})
    keys = list(ids if are_alike else map(id_key, ids))
    distinct = set(keys)
    if len(distinct) == len(keys) and "" not in distinct:
        return None
    rows: dict[object, int] = {}
    for number, key in enumerate(keys, 1):
        if key != "" and rows.setdefault(key, number) != number:
            return f"the id {quoted([key])} for both row {rows[key]} and row {number}"
    return f"no id for row {keys.index('') + 1}"
