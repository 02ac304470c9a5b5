"""Lines of CSV to rows of cells, and whether a file's quotes enclose its cells or are only text."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice
from typing import TYPE_CHECKING

from hf_pairs.data.cells import has_digit
from hf_pairs.data.limits import MAX_COLUMNS, too_many_cells
from hf_pairs.data.lines import TextFile
from hf_pairs.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

_BACKSLASH = re.compile(r'(\\["\\])|\\')
_SAMPLE_ROWS = 200


class Quoting(Enum):
    """What a file's quotes mean."""

    DOUBLED = auto()  # they enclose cells, and one inside a cell is "", as the standard says
    BACKSLASHED = auto()  # they enclose cells, and one inside a cell is \"
    TEXT = auto()  # they are characters like any other


class BrokenRow(InputError):
    """A row that doesn't fit its table, at `line`."""

    def __init__(self, file: TextFile, line: int, problem: str) -> None:
        super().__init__(f"{file.path}, line {line}: {problem}. Mend the row, and check its quotes and delimiters.")
        self.line = line


def split_lines(lines: Iterable[str], delimiter: str, quoting: Quoting) -> "Reader":
    """A `csv.reader` of the lines, which refuses a quote that is out of place."""
    if quoting is Quoting.TEXT:
        return csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    escape = None
    if quoting is Quoting.BACKSLASHED:
        escape = "\\"
        # Any other backslash is text, as in C:\temp, and the reader would drop it.
        lines = (_BACKSLASH.sub(lambda match: match[1] or r"\\", line) for line in lines)
    return csv.reader(lines, delimiter=delimiter, escapechar=escape, skipinitialspace=True, strict=True)


@dataclass(frozen=True)
class Grid:
    """The part of a file that is a table: `width` cells in each row, from line `start` on."""

    file: TextFile
    delimiter: str
    start: int
    width: int

    def rows(self, quoting: Quoting) -> Iterator[tuple[int, list[str]]]:
        """The first line and the stripped cells of each row that is not empty. Raises `BrokenRow`."""
        reader = split_lines(self._lines(), self.delimiter, quoting)
        line = self.start
        try:
            for raw in reader:
                if len(raw) > MAX_COLUMNS:
                    raise too_many_cells(f"{self.file.path}, line {line}")
                cells = list(map(str.strip, raw))
                if any(cells):
                    yield line, cells if len(cells) == self.width else self._without_trailing(line, cells)
                line = self.start + reader.line_num
        except csv.Error as error:
            raise BrokenRow(self.file, line, f"a quote is not closed where its cell ends ({error})") from error

    def find_quoting(self) -> Quoting:
        """The whole file decides, so that a stray quote merges no rows. Raises `BrokenRow` if nothing fits."""
        if not any('"' in line for line in self._lines()):
            return Quoting.DOUBLED
        as_quoted = self._first_break(Quoting.DOUBLED)
        if as_quoted and self._has_cell(r'"[^"]*\\"') and not self._first_break(Quoting.BACKSLASHED):
            return Quoting.BACKSLASHED
        if self._is_mostly_quoted():
            return Quoting.DOUBLED
        as_text = self._first_break(Quoting.TEXT)
        if as_quoted and as_text:
            raise max(as_quoted, as_text, key=lambda error: error.line)
        if as_quoted:
            return Quoting.TEXT
        if as_text or not self._has_stray_quotes():
            return Quoting.DOUBLED
        return Quoting.TEXT

    def _lines(self) -> Iterator[str]:
        return islice(self.file.lines(), self.start - 1, None)

    def _without_trailing(self, line: int, cells: list[str]) -> list[str]:
        if len(cells) < self.width or any(cells[self.width :]):
            raise BrokenRow(self.file, line, f"found {len(cells)} cell(s) where the table has {self.width}")
        return cells[: self.width]

    def _first_break(self, quoting: Quoting) -> BrokenRow | None:
        try:
            for _ in self.rows(quoting):
                pass
        except BrokenRow as error:
            return error
        return None

    def _has_cell(self, start: str) -> bool:
        """Whether any cell begins as the pattern `start` does."""
        pattern = re.compile(f"(?:^|{re.escape(self.delimiter)}){start}")
        return any(map(pattern.search, self._lines()))

    def _is_mostly_quoted(self) -> bool:
        """Whether most rows have a cell in quotes. Outside TSV, where that is the custom, most rows with a quote."""
        edge = re.escape(self.delimiter)
        enclosed = re.compile(f'(?:^|{edge}) ?"[^"]*"(?:{edge}|\r?$)')
        lines = list(filter(str.strip, islice(self._lines(), _SAMPLE_ROWS)))
        if self.delimiter != "\t":
            lines = [line for line in lines if '"' in line]
        quoted = sum(bool(enclosed.search(line)) for line in lines)
        return 2 * quoted > len(lines)

    def _has_stray_quotes(self) -> bool:
        """For a file that is a table under either reading: whether its quotes are text."""
        if self.file.may_be_ours or self.width == 1 or self._has_cell('"[^"]*""'):
            return False
        joined = [cell for _, cells in self.rows(Quoting.DOUBLED) for cell in cells if "\n" in cell]
        if not joined:
            return self.delimiter == "\t"  # a TSV writer quotes only a cell that has a quote, a tab or a line break
        is_prose = any(f"{self.delimiter} " in cell for cell in joined)
        return not is_prose and self._digit_columns(Quoting.TEXT) >= self._digit_columns(Quoting.DOUBLED)

    def _digit_columns(self, quoting: Quoting) -> set[int]:
        """The columns that have a digit in each row below the first. Cutting a row in two would spoil them."""
        columns = set(range(self.width))
        for _, cells in islice(self.rows(quoting), 1, None):
            columns = {column for column in columns if has_digit(cells[column]) and "\n" not in cells[column]}
        return columns
