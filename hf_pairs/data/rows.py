"""One row of a table."""

import math
from datetime import date, time, timedelta
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from hf_pairs.data.limits import MAX_TEXT
from hf_pairs.errors import InputError

_SCALARS = (int, float, Decimal, date, time, timedelta, UUID)


class Row(NamedTuple):
    """A row's cells, and where it is in its input.

    Attributes:
        origin: The input and what it counts, such as `pairs.csv, line`.
        number: Which line or row this is, from 1.
        cells: The values by column. Those of a CSV file are all texts; other formats keep their types.
    """

    origin: str
    number: int
    cells: dict[str, object]

    @property
    def place(self) -> str:
        """Where a message says that the row is."""
        return f"{self.origin} {self.number}"

    def value(self, column: str) -> object:
        """The cell in a column, or in a nested field such as `fields.text`; None if the row has none."""
        if column in self.cells:
            return self.cells[column]
        value: object = self.cells
        for key in column.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def text(self, column: str) -> str:
        """The cell in a column, as `as_text` gives it."""
        value = self.cells.get(column)
        if type(value) is str and len(value) <= MAX_TEXT:  # nearly every cell, so it is worth the short cut
            return value.strip()
        return self.as_text(self.value(column))

    def as_text(self, value: object) -> str:
        """One of this row's values as a text without outer whitespace; empty if it is missing."""
        if isinstance(value, str):
            if len(value) > MAX_TEXT:
                raise InputError(f"{self.place}: a text has {len(value):,} characters; the limit is {MAX_TEXT:,}.")
            return value.strip()
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, _SCALARS):
            return str(value)
        raise InputError(f"{self.place}: expected a text but found a {type(value).__name__}.")
