"""Pairs of texts, with their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self, SupportsIndex

import numpy as np

from hf_pairs.data.cells import Label, parse_labels
from hf_pairs.data.columns import find_id_pair, find_pair
from hf_pairs.data.ids import find_label_column, read_id_pairs
from hf_pairs.data.reading import ReadOptions, Source, read_files, read_table
from hf_pairs.data.table import Table
from hf_pairs.data.texts import Texts, listed


class IdTableFlags(Protocol):
    """The flags that name the tables of some id pairs, and their columns."""

    left: list[str] | None
    right: list[str] | None
    text_columns: list[str] | None
    right_columns: list[str] | None
    id_column: str | None


class IdTables(NamedTuple):
    """The tables that the `left` and the `right` ids of some pairs refer to. Either alone serves both sides."""

    left: Texts | None = None
    right: Texts | None = None

    @classmethod
    def read(cls, flags: IdTableFlags, options: ReadOptions) -> "IdTables":
        """Read the files that `flags` name, if any, which were saved as `options` say."""

        def read(patterns: list[str] | None, columns: list[str] | None, columns_setting: str) -> Texts | None:
            if not patterns:
                return None
            table = read_files(patterns, [*listed(columns), flags.id_column], options)
            return Texts.read(table, columns, flags.id_column, columns_setting=columns_setting)

        return cls(
            read(flags.left, flags.text_columns, "text_columns"),
            read(flags.right, flags.right_columns or flags.text_columns, "right_columns"),
        )


@dataclass
class Pairs:
    """Pairs of texts, one for each row of a table.

    Attributes:
        name: What messages call the input.
        first: Each pair's first text.
        second: Its second text.
        labels: Its label, or None if it has none.
        places: Where it is in the input.
        label_column: The column of labels, if there is one.
    """

    name: str
    first: list[str]
    second: list[str]
    labels: list[Label | None]
    places: list[str]
    label_column: str | None = None

    @classmethod
    def read(
        cls,
        source: "Source | Pairs",
        text_columns: Sequence[str] | None = None,
        label_column: str | None = None,
        need_labels: bool = True,
        *,
        left: Source | Texts | None = None,
        right: Source | Texts | None = None,
    ) -> "Pairs":
        """Read pairs of texts, or pairs of ids with the tables that they refer to, and log what was read.

        Args:
            source: Anything that `read_table` opens.
            text_columns: The two columns of text, or with `left` or `right`, the text columns of those tables.
            label_column: The column of labels. By default it is found by its name.
            need_labels: Whether it is an error to have no such column.
            left: The table that the first ids refer to. Pass `Texts` to choose its own columns.
            right: The table that the second ids refer to. Either table alone serves both sides.
        """
        if isinstance(source, Pairs):
            return source
        tables = [Texts.read(side, text_columns) for side in (left, right) if side is not None]
        if not tables:
            table = read_table(source, [*listed(text_columns), label_column])
            return cls._of_texts(table, text_columns, label_column, need_labels)
        table = read_table(source, [label_column])
        if find_pair(table) and not find_id_pair(table):  # one split may have texts while the others have ids
            return cls._of_texts(table, None, label_column, need_labels)
        return cls._of_ids(table, tables[0], tables[-1], label_column, need_labels)

    @classmethod
    def _of_texts(cls, table: Table, chosen: Sequence[str] | None, label_column: str | None, need_labels: bool) -> Self:
        columns = table.text_columns(chosen, 2)
        label = find_label_column(table, label_column, columns, need_labels)
        pairs = cls(table.name, [], [], [], [], label)
        cells = []
        for row in table:
            pairs.first.append(row.text(columns[0]))
            pairs.second.append(row.text(columns[1]))
            pairs.places.append(row.place)
            cells.append(row.text(label) if label else "")
        pairs.labels = parse_labels(cells)
        empty = pairs.first.count("") + pairs.second.count("")
        table.log_read(len(pairs), {"pairs": columns, "labels": [label]}, empty)
        return pairs

    @classmethod
    def _of_ids(cls, table: Table, left: Texts, right: Texts, label_column: str | None, need_labels: bool) -> Self:
        found = read_id_pairs(table, left.ids, right.ids, label_column, need_labels)
        first = [left.texts[index] for index in found.left]
        second = [right.texts[index] for index in found.right]
        return cls(found.name, first, second, found.labels, found.places, found.label_column)

    def __len__(self) -> int:
        return len(self.first)

    def select(self, indices: Iterable[SupportsIndex]) -> Self:
        """The pairs at these indices, in their order."""
        rows = list(indices)
        return replace(
            self,
            first=[self.first[row] for row in rows],
            second=[self.second[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            places=[self.places[row] for row in rows],
        )

    def joined(self, other: Self) -> Self:
        """These pairs, and then the `other` ones."""
        return replace(
            self,
            first=self.first + other.first,
            second=self.second + other.second,
            labels=self.labels + other.labels,
            places=self.places + other.places,
        )

    def have_both_texts(self) -> np.ndarray:
        """Which pairs have both texts."""
        return np.array([bool(a and b) for a, b in zip(self.first, self.second, strict=True)], dtype=bool)

    def identities(self) -> list[frozenset[str]]:
        """Equal for pairs of the same two texts, in either order."""
        return list(map(frozenset, zip(self.first, self.second, strict=True)))
