"""What is compared: the distinct records of one table, or of two, in an order that doesn't depend on the rows'."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hf_pairs.data.cells import as_number
from hf_pairs.data.texts import Texts
from hf_pairs.matching.arrays import Ragged

NO_ITEM = -1
_CURRENCY = re.compile(r"[$€£¥₹\s]|,(?=\d{3}(?!\d))")

Column = Sequence[str]


@dataclass(frozen=True)
class Items:
    """Distinct records. Rows that are equal in every compared column are one item.

    With two tables, the left one's items come first, and the right one's rows are numbered after the left one's.

    Attributes:
        columns: For each text column, each item's cell.
        quantities: [items, columns]: the columns of prices and the like, with NaN for an empty cell.
        blocks: Only items with the same number here are compared.
        left_count: How many items are the left table's, or None if there is one table.
        item_of_row: Each row's item, or `NO_ITEM` if it has no text.
    """

    columns: list[Column]
    quantities: np.ndarray
    blocks: np.ndarray
    left_count: int | None
    item_of_row: np.ndarray

    @classmethod
    def of(
        cls,
        tables: Sequence[Texts],
        same: Sequence[str] = (),
        find_quantities: bool = True,
        unique_rows: Collection[int] = (),
    ) -> Self:
        """Gather the distinct records.

        Args:
            tables: One table, or the left and the right one.
            same: The columns in which two rows must agree to be compared.
            find_quantities: Whether a column of decimal numbers is compared by their size, and not as text.
            unique_rows: Rows that are an item of their own even if another row equals them.
        """
        text_columns, quantity_columns = _aligned_columns(tables, find_quantities)
        sides = [side for side, table in enumerate(tables) for _ in table.texts]
        blocks = [key for table in tables for key in _block_keys(table, same)]
        marks = [0] * len(sides)
        for row in unique_rows:
            marks[row] = row + 1
        records = list(zip(sides, blocks, *text_columns, *quantity_columns, marks, strict=True))

        text_end = 2 + len(text_columns)
        distinct = sorted(record for record in set(records) if any(record[2:text_end]))
        numbers = {record: number for number, record in enumerate(distinct)}
        item_sides, item_blocks, *cells, _ = zip(*distinct, strict=True)
        quantities = [list(map(_quantity, column)) for column in cells[len(text_columns) :]]
        return cls(
            columns=list(cells[: len(text_columns)]),
            quantities=np.array(quantities, float).reshape(-1, len(distinct)).T,
            blocks=Ragged.numbered([list(item_blocks)])[0].values,
            left_count=item_sides.count(0) if len(tables) == 2 else None,
            item_of_row=np.array([numbers.get(record, NO_ITEM) for record in records]),
        )

    def __len__(self) -> int:
        return len(self.blocks)

    @cached_property
    def texts(self) -> Sequence[str]:
        """Each item's text columns, joined."""
        return joined(self.columns)

    @cached_property
    def rows(self) -> Ragged:
        """Each item's rows, in order."""
        filled = np.flatnonzero(self.item_of_row != NO_ITEM)
        by_item = Ragged.from_labels(self.item_of_row[filled], len(self))
        return Ragged(filled[by_item.values], by_item.bounds)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Each item's first row."""
        return self.rows.values[self.rows.bounds[:-1]]


def joined(columns: Sequence[Column]) -> Sequence[str]:
    """The cells of each record, joined by a space."""
    if len(columns) == 1:
        return columns[0]
    return [" ".join(filter(None, cells)) for cells in zip(*columns, strict=True)]


def _aligned_columns(tables: Sequence[Texts], find_quantities: bool) -> tuple[list[Column], list[Column]]:
    """The text columns and the quantity columns, each through all tables. Columns that don't pair up are joined."""
    texts: list[list[Column]] = []
    quantities: list[list[Column]] = []
    for table in tables:
        columns = list(table.columns.values())
        is_quantity = [find_quantities and _holds_quantities(column) for column in columns]
        words = [column for column, numeric in zip(columns, is_quantity, strict=True) if not numeric]
        if not any(map(any, words)):
            words, is_quantity = columns, [False] * len(columns)
        texts.append(list(words))
        quantities.append([column for column, numeric in zip(columns, is_quantity, strict=True) if numeric])
    if len(texts[0]) != len(texts[-1]):
        texts = [[joined(columns)] for columns in texts]
    if len(quantities[0]) != len(quantities[-1]):
        quantities = []
    return _end_to_end(texts), _end_to_end(quantities)


def _end_to_end(tables: list[list[Column]]) -> list[Column]:
    return [[cell for part in parts for cell in part] for parts in zip(*tables, strict=True)]


def _holds_quantities(column: Column) -> bool:
    """Whether the cells are numbers, some with a fraction. Whole numbers may be years or codes, and stay text."""
    has_fraction = False
    for cell in set(column) - {""}:
        number = _quantity(cell)
        if np.isnan(number):
            return False
        has_fraction |= not number.is_integer()
    return has_fraction


def _quantity(cell: str) -> float:
    number = as_number(_CURRENCY.sub("", cell))
    return np.nan if number is None else number


def _block_keys(texts: Texts, same: Sequence[str]) -> list[str]:
    """Each row's cells in the columns that must agree, without regard to case and spacing."""
    if not same:
        return [""] * len(texts.texts)
    columns = [texts.table.column(name, "same") for name in same]
    return ["\t".join(" ".join(row.text(column).casefold().split()) for column in columns) for row in texts.table]
