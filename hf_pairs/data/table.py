"""Rows from any source, and the columns that they have."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from hf_pairs.data import columns as choosing
from hf_pairs.data.names import column_key, quoted
from hf_pairs.data.rows import Row
from hf_pairs.errors import ColumnError, setting

logger = logging.getLogger(__name__)

_SAMPLE_ROWS = 100
_SAMPLE_CHARACTERS = 200


@dataclass
class Notes:
    """What the reader decided or left out, for the line that says what was read.

    Attributes:
        remarks: Each as a phrase, such as `sheet 'Data'`.
        has_warning: Whether one of them is a guess or a loss that the user should check.
        is_logged: Whether the line has been written.
    """

    remarks: list[str] = field(default_factory=list)
    has_warning: bool = False
    is_logged: bool = False

    def add(self, remark: str, warn: bool = False) -> None:
        """Add a remark once, however often the table is read. With `warn`, the line is a warning."""
        if remark not in self.remarks:
            self.remarks.append(remark)
        self.has_warning |= warn


@dataclass(frozen=True)
class Index:
    """A DataFrame's index: its `name` if it has one, and each row's label."""

    name: Hashable
    labels: Sequence[object]


@dataclass(frozen=True, eq=False)
class Table:
    """Rows that are read afresh, one at a time, each time that the table is iterated.

    Attributes:
        name: What messages call the input.
        columns: The names of the columns, in order.
        rows: Starts a new pass over the rows.
        has_header: False if the columns are only numbered.
        notes: What the reader decided or left out.
        nested: The fields inside cells, such as `fields.text`, which can be named like columns.
        index: The labels of the rows, if the source is a DataFrame or a Series.
        parts: The table of each file, if there are several.
    """

    name: str
    columns: Sequence[str]
    rows: Callable[[], Iterator[Row]]
    has_header: bool = True
    notes: Notes = field(default_factory=Notes)
    nested: Sequence[str] = ()
    index: Index | None = None
    parts: Sequence["Table"] = ()

    def __iter__(self) -> Iterator[Row]:
        return self.rows()

    def find(self, *names: str) -> str | None:
        """The first of `names` that is a column here, as the table spells it."""
        for name in map(str, names):
            if name in self.columns:
                return name
            if found := self._spellings.get(column_key(name)):
                return found
        return None

    def column(self, name: str, setting_name: str) -> str:
        """The column that the user has named with `setting_name`, or an error that names the file which lacks it."""
        for part in self.parts:
            part.column(name, setting_name)
        if found := self.find(name):
            return found
        raise self.column_error(f"has no column {name!r}", f"Name one of them with {setting(setting_name)}.")

    def text_columns(
        self, chosen: Sequence[str] | None, count: int | None = None, setting_name: str = "text_columns"
    ) -> list[str]:
        """The columns of text.

        Args:
            chosen: Those that the user has named, if any.
            count: 2 for a pair, or 1 for one text a row, which may be a title and a body. None takes either.
            setting_name: The setting that an error tells the user to name them with.
        """
        return choosing.text_columns(self, chosen, count, setting_name)

    def label_column(self, chosen: str | None, texts: Sequence[str]) -> str | None:
        """The column of labels or scores: the `chosen` one, or one that is not among the `texts`, if there is one."""
        return choosing.label_column(self, chosen, texts)

    def required_label_column(self, chosen: str | None, texts: Sequence[str]) -> str:
        """As `label_column`, with an error that suggests a column if there is none."""
        return choosing.required_label_column(self, chosen, texts)

    @cached_property
    def sample(self) -> dict[str, list[str]]:
        """The start of each column's filled cells in the first rows, to tell what it holds."""
        sample: dict[str, list[str]] = {column: [] for column in [*self.columns, *self.nested]}
        for row in islice(self, _SAMPLE_ROWS):
            for column, cells in sample.items():
                value = row.value(column)
                if value is None or isinstance(value, list | dict | bytes):
                    continue
                if text := str(value).strip()[:_SAMPLE_CHARACTERS]:
                    cells.append(text)
        return sample

    def column_error(self, problem: str, fix: str) -> ColumnError:
        """An error that says what `problem` the table has, lists its columns and gives the `fix`."""
        numbered = "" if self.has_header else " (numbered, as it has no header)"
        columns = quoted([*self.columns, *self.nested])
        return ColumnError(f"{self.name} {problem}. Its columns{numbered}: {columns}.", fix)

    def log_read(self, rows: int, used: Mapping[str, Sequence[str | None]], empty_cells: int = 0) -> None:
        """Say what was read, in one line and once, after a pass over the rows.

        Args:
            rows: How many there were.
            used: The columns that each thing came from, such as `{"text": ["title", "body"], "ids": ["id"]}`.
            empty_cells: How many cells of the text columns were empty.
        """
        if self.notes.is_logged:
            return
        self.notes.is_logged = True
        phrases = [f"{role} from {quoted(columns)}" for role, columns in used.items() if any(columns)]
        if empty_cells:
            phrases.append(f"{empty_cells:,} empty cell(s)")
        phrases += self.notes.remarks
        for part in self.parts:
            phrases += [f"{part.name}: {remark}" for remark in part.notes.remarks]
        has_warning = any(table.notes.has_warning for table in [self, *self.parts])
        level = logging.WARNING if has_warning else logging.INFO
        logger.log(level, "Read %s row(s) of %s: %s", f"{rows:,}", self.name, "; ".join(phrases))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {column_key(column): column for column in reversed([*self.columns, *self.nested])}
