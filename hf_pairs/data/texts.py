"""A table's texts, one for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.table import Table
from hf_pairs.errors import ColumnError, InputError, setting


@dataclass
class Texts:
    """A table's texts, one a row, with the user's ids or else row numbers from 1."""

    texts: list[str]
    ids: list[Any]
    columns: dict[str, list[str]]
    table: Table

    @classmethod
    def read(
        cls,
        source: Any,
        text_columns: Sequence[str] | None = None,
        id_column: str | None = None,
        *,
        columns_setting: str = "text_columns",
    ) -> Self:
        """The cells of several text columns, such as a title and a body, are joined by a space."""
        if isinstance(source, cls):
            return source
        table = read_table(source, [*(text_columns or ()), id_column])
        try:
            columns = table.text_columns(text_columns, None if text_columns else 1)
        except ColumnError as error:
            raise ColumnError(error.problem, f"Name the texts with {setting(columns_setting)}.") from error
        named = table.column(id_column, "--id_column") if id_column else table.find("id")
        found = cls([], [], {column: [] for column in columns}, table)
        for number, row in enumerate(table, 1):
            found.texts.append(" ".join(filter(None, map(row.text, columns))))
            for column, cells in found.columns.items():
                cells.append(row.text(column))
            found.ids.append(row.cells.get(named) if named else number)
        if not any(found.texts):
            raise InputError(f"{table.name} has no text in {', '.join(map(repr, columns))}: every cell is empty.")
        return found

    def places(self) -> dict[str, list[int]]:
        """Each distinct text that is not empty, with the indices of the rows that hold it."""
        places: dict[str, list[int]] = {}
        for row, text in enumerate(self.texts):
            if text:
                places.setdefault(text, []).append(row)
        return places


def as_texts(source: Source | Texts) -> list[str]:
    """One text for each row. Strings in a list, tuple or array are kept exactly."""
    if isinstance(source, list | tuple) and all(isinstance(text, str) for text in source):
        return list(source)
    return Texts.read(source).texts
