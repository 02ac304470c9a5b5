"""CSV and TSV files."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from hf_pairs.data.cells import as_number, unguard_formula
from hf_pairs.data.headers import Layout, Record, find_layout, known_header
from hf_pairs.data.limits import MAX_COLUMNS, MAX_LINE, too_many_cells
from hf_pairs.data.lines import TextFile
from hf_pairs.data.names import Named, distinct_names, is_known
from hf_pairs.data.quoting import Grid, Quoting, split_lines
from hf_pairs.data.rows import Row
from hf_pairs.data.table import Notes, Table

_DELIMITERS = ("\t", ";", ",", "|")  # of two that fit as well, the first is the less likely to be text
_NO_DELIMITER = "\ud800"  # which no line holds
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\r?\n')


@dataclass(frozen=True)
class _Head:
    """The first rows of a file, as one delimiter cuts them."""

    delimiter: str
    records: list[Record]

    @classmethod
    def cut(cls, lines: Sequence[str], delimiter: str) -> Self:
        """With quotes enclosing cells, unless that loses lines and makes a less regular table."""
        quoted = cls(delimiter, _records(lines, delimiter, Quoting.DOUBLED))
        plain = cls(delimiter, _records(lines, delimiter, Quoting.TEXT))
        loses_lines = len(quoted.records) < len(plain.records)
        if not quoted.records or (loses_lines and quoted.regularity <= plain.regularity):
            return plain
        return quoted

    @property
    def regularity(self) -> float:
        """The share of rows that have the most usual number of cells, if that is more than one."""
        widths = Counter(len(record.cells) for record in self.records if len(record.cells) > 1)
        return max(widths.values()) / len(self.records) if widths else 0.0

    def fits(self, header: Record) -> bool:
        """Whether most of the rows below a header have as many cells as it has."""
        below = [record for record in self.records if record.line > header.line]
        fitting = sum(record.width <= header.width <= len(record.cells) for record in below)
        return 2 * fitting > len(below)

    def is_prose(self, lines: Sequence[str]) -> bool:
        """Whether the delimiter is punctuation: a sentence runs on past it, and it sets no numbers apart."""
        if self.delimiter not in ",;":
            return False
        cut = [line for line in lines if self.delimiter in line]
        running_on = sum(_runs_on(line, self.delimiter) for line in cut)
        columns = zip(*(record.cells for record in self.records[1:]), strict=False)
        has_numbers = any(None not in map(as_number, column) for column in columns)
        return 2 * running_on > len(cut) and not has_numbers


def read_delimited(file: TextFile, named: Named, no_header: bool, notes: Notes) -> Table:
    """Open a CSV or TSV file.

    Args:
        file: The file, whose ending says nothing of its delimiter.
        named: The columns that the user has named.
        no_header: Whether the user has said that the first row is data.
        notes: Gets what was decided, and becomes the table's.
    """
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    head = _find_delimiter(file.head(), named)
    for record in head.records:
        if len(record.cells) > MAX_COLUMNS:
            raise too_many_cells(f"{file.path}, line {record.line}")
    layout = find_layout(str(file.path), head.records, named, no_header, notes)
    grid = Grid(file, head.delimiter, layout.first.line, _width(layout, head.records))
    return _table(grid, grid.find_quoting(), layout.has_header, notes)


def _find_delimiter(lines: list[str], named: Named) -> _Head:
    """A header with known names settles the delimiter. Without one, it is that which makes the rows most alike."""
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    if hint and hint[1] in _DELIMITERS:
        return _Head.cut(["\n", *lines[1:]], hint[1])
    present = [delimiter for delimiter in _DELIMITERS if any(delimiter in line for line in lines)]
    heads = [_Head.cut(lines, delimiter) for delimiter in present]
    heads.sort(key=lambda head: head.regularity, reverse=True)
    one_column = _Head.cut(lines, _NO_DELIMITER)
    if head := _with_known_header(heads, one_column, named):
        return head
    if not heads or heads[0].regularity < 0.5:
        return one_column
    names_second_column = any(key.isdecimal() and key != "1" for key in named)
    if heads[0].is_prose(lines) and not names_second_column:
        return one_column
    return heads[0]


def _with_known_header(heads: Sequence[_Head], one_column: _Head, named: Named) -> _Head | None:
    with_broken_rows = None  # which an error will name, if this is how the file is read
    for head in heads:
        header = known_header(head.records, named)
        if header is None or len(header.cells) == 1:
            continue
        is_first = header is head.records[0]
        if head.fits(header) or (is_first and sum(map(is_known, header.cells)) > 1):
            return head
        if is_first and with_broken_rows is None:
            with_broken_rows = head
    return one_column if known_header(one_column.records, named) else with_broken_rows


def _runs_on(line: str, delimiter: str) -> bool:
    """Whether a line reads as one sentence, as `Hi, there`, `Hi,where is it` and `I paid 1,000 for it` do."""
    before, _, after = line.partition(delimiter)
    if after.startswith(" "):
        return not after.startswith(' "')
    if delimiter in after or " " not in after:
        return False
    is_greeting = before.isalpha() and before.istitle() and after[0].islower()
    return is_greeting or (before[-1:].isdigit() and after[:3].isdigit())


def _records(lines: Sequence[str], delimiter: str, quoting: Quoting) -> list[Record]:
    reader = split_lines(lines, delimiter, quoting)
    records = []
    while (line := reader.line_num + 1) <= len(lines):
        with suppress(csv.Error):  # `Grid.rows` reports it, if this is how the file is read
            cells = [cell.strip() for cell in next(reader)[: MAX_COLUMNS + 1]]
            if any(cells):
                records.append(Record(line, cells))
    return records


def _width(layout: Layout, records: Sequence[Record]) -> int:
    """The first row's cells, without those at its end that only trailing delimiters make."""
    first = layout.first
    widths = [record.width for record in records if record.line >= first.line]
    return max(width for width in widths if width <= len(first.cells))


def _table(grid: Grid, quoting: Quoting, has_header: bool, notes: Notes) -> Table:
    origin = f"{grid.file.path}, line"
    header = next(grid.rows(quoting))[1] if has_header else [""] * grid.width
    is_guarded = grid.file.may_be_ours
    columns = distinct_names(list(map(unguard_formula, header)) if is_guarded else header)
    # In a single column that we wrote, a text that equals the header is a text.
    skips_repeats = has_header and not (is_guarded and grid.width == 1)
    lowered = list(map(str.lower, header))

    def rows() -> Iterator[Row]:
        body = grid.rows(quoting)
        if has_header:
            next(body, None)
        repeats = 0
        for line, cells in body:
            if skips_repeats and cells[0].lower() == lowered[0] and list(map(str.lower, cells)) == lowered:
                repeats += 1
                continue
            values = map(unguard_formula, cells) if is_guarded else cells
            yield Row(origin, line, dict(zip(columns, values, strict=True)))
        if repeats:
            notes.add(f"skipped {repeats} repeat(s) of the header")

    return Table(str(grid.file.path), columns, rows, has_header, notes)
