"""A table's texts, one for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from hf_pairs.data.ids import Ids
from hf_pairs.data.names import quoted
from hf_pairs.data.objects import as_list, is_labelled_table
from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.table import Table
from hf_pairs.errors import InputError


@dataclass
class Texts:
    """A table's texts and ids, one of each for each row.

    Attributes:
        texts: The cells of the text columns, joined by a space. A row with no text has an empty one.
        ids: The cells of the id column, or else a DataFrame's index, or else row numbers from 1.
        columns: Each text column's own cells.
        table: The input, from which the rows can be read again with all of their columns.
    """

    texts: list[str]
    ids: list[object]
    columns: dict[str, list[str]]
    table: Table

    @classmethod
    def read(
        cls,
        source: "Source | Texts",
        text_columns: Sequence[str] | None = None,
        id_column: str | None = None,
        *,
        columns_setting: str = "text_columns",
        unique_ids: bool = True,
    ) -> "Texts":
        """Read the texts, and log what was read.

        Args:
            source: Anything that `read_table` opens.
            text_columns: The columns of text. By default they are found by their names.
            id_column: The column of ids. By default `id`, if there is one.
            columns_setting: The setting that an error tells the user to name the text columns with.
            unique_ids: Whether each row needs an id of its own. If so, repeated or empty ids are an error in the
                `id_column` or an index, and in a column that is only called `id` they give way to row numbers.
        """
        if isinstance(source, Texts):
            return source
        table = read_table(source, [*listed(text_columns), id_column])
        names = table.text_columns(text_columns, 1, columns_setting)
        ids = Ids(table, id_column)
        columns = _read_columns(table, names, ids)
        texts = _joined(columns)
        if not any(texts):
            raise InputError(f"{table.name} has no text in {quoted(names)}: every cell is empty.")
        found = cls(texts, ids.settle(unique_ids), columns, table)
        table.log_read(len(texts), {"text": names, "ids": [ids.column]}, _count_empty(columns))
        return found

    def places(self) -> dict[str, list[int]]:
        """Each distinct text that is not empty, with the indices of the rows that hold it."""
        places: dict[str, list[int]] = {}
        for row, text in enumerate(self.texts):
            if text:
                places.setdefault(text, []).append(row)
        return places


def as_texts(
    source: Source | Texts, text_columns: Sequence[str] | None = None, setting_name: str = "text_columns"
) -> list[str]:
    """One text for each row, where ids don't matter. A missing text is an empty one.

    Args:
        source: Strings in a list, an array, a Series or any other iterable, which are kept exactly, or anything
            else that `read_table` opens. A lone string is a path.
        text_columns: The columns of text, if the source is a table.
        setting_name: The setting that an error tells the user to name them with.
    """
    if isinstance(source, Texts):
        return source.texts
    if not isinstance(source, str | PathLike | Table) and not is_labelled_table(source):
        items = as_list(source)
        if all(item is None or isinstance(item, str) for item in items):
            return [item if isinstance(item, str) else "" for item in items]
        source = items
    table = read_table(source, listed(text_columns))
    columns = _read_columns(table, table.text_columns(text_columns, 1, setting_name))
    texts = _joined(columns)
    table.log_read(len(texts), {"text": list(columns)}, _count_empty(columns))
    return texts


def listed(columns: Sequence[str] | None) -> list[str]:
    """The names of columns as a list, from none, a lone name or several."""
    return [columns] if isinstance(columns, str) else list(columns or ())


def _read_columns(table: Table, names: Sequence[str], ids: Ids | None = None) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {name: [] for name in names}
    for row in table:
        for name, cells in columns.items():
            cells.append(row.text(name))
        if ids:
            ids.add(row)
    return columns


def _joined(columns: dict[str, list[str]]) -> list[str]:
    if len(columns) == 1:
        return list(*columns.values())
    return [" ".join(filter(None, cells)) for cells in zip(*columns.values(), strict=True)]


def _count_empty(columns: dict[str, list[str]]) -> int:
    return sum(cells.count("") for cells in columns.values())
