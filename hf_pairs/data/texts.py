"""A table's texts, one for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from hf_pairs.data.reading import read_table
from hf_pairs.errors import InputError


@dataclass
class Texts:
    """A table's texts, one a row, with the user's ids or else row numbers from 1."""

    texts: list[str]
    ids: list[Any]

    @classmethod
    def read(cls, source: Any, text_columns: Sequence[str] | None = None, id_column: str | None = None) -> Self:
        """The cells of several text columns, such as a title and a body, are joined by a space."""
        if isinstance(source, cls):
            return source
        table = read_table(source, [*(text_columns or ()), id_column])
        columns = table.text_columns(text_columns, None if text_columns else 1)
        named = table.column(id_column, "--id_column") if id_column else table.find("id")
        found = cls([], [])
        for number, row in enumerate(table, 1):
            found.texts.append(" ".join(filter(None, map(row.text, columns))))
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
