"""Files that are grids of cells (CSV, TSV, xlsx): their delimiter, their quotes and where the header is."""

import csv
import logging
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hf_pairs.data.lines import MAX_LINE, read_lines
from hf_pairs.data.table import Row, Table, as_number, column_key
from hf_pairs.errors import InputError

logger = logging.getLogger(__name__)

MAX_XLSX_BYTES = 1_000_000_000
_HEAD = 200  # rows that decide the delimiter and the header
_MAX_TITLE = 10
_NO_DELIMITER = "\0"

Record = tuple[int, list[str]]  # the line that a row starts on, and its cells


class _BrokenRow(InputError):
    def __init__(self, origin: str, line: int, problem: str) -> None:
        super().__init__(f"{origin} {line}: {problem}. Mend the row, and check its quotes and delimiters.")
        self.line = line


class _Layout(NamedTuple):
    start: int  # the line of the header, or of the first row if there is none
    columns: list[str]
    has_header: bool


def read_delimited(path: Path, known: Collection[str]) -> Table:
    """Read CSV or TSV. `known` holds the `column_key` of each name that marks a row as the header."""
    csv.field_size_limit(MAX_LINE)
    lines = list(islice(read_lines(path), _HEAD))
    heads = {delimiter: _likelier_head(lines, delimiter) for delimiter in ("\t", ";", ",", "|", _NO_DELIMITER)}

    def evidence(delimiter: str) -> tuple[int, float]:
        head = heads[delimiter]
        header = _known_header(head, known)
        if delimiter == _NO_DELIMITER:
            return (1 if header else 0, 0.5)
        return (2 if header and len(_trim(header[1])) > 1 else 0, _regularity(head))

    delimiter = max(heads, key=evidence)
    layout = _layout(str(path), heads[delimiter], known)
    records = partial(_records, path, delimiter, layout.start)
    quoted = _uses_quotes(path, delimiter, layout, records)
    return _table(path, "line", layout, partial(records, quoted))


def read_xlsx(path: Path, known: Collection[str]) -> Table:
    """Read a workbook's first sheet."""
    from openpyxl import load_workbook

    def records() -> Iterator[Record]:
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            sheet = book.worksheets[0]
            sheet.reset_dimensions()  # some writers record a wrong size, and openpyxl stops there
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                if any(cells := list(map(_cell_text, values))):
                    yield number, cells + [""] * (width - len(cells))

    width = 0
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_XLSX_BYTES:
                raise InputError(f"{path} unpacks to over the limit of {MAX_XLSX_BYTES:,} bytes. Save it as CSV.")
        layout = _layout(str(path), list(islice(records(), _HEAD)), known)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again as .xlsx or CSV.") from error
    width = len(layout.columns)
    return _table(path, "row", layout, records)


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else str(value).strip()


def _parse(lines: Iterable[str], delimiter: str, quoted: bool) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)


def _records(path: Path, delimiter: str, start: int, quoted: bool) -> Iterator[Record]:
    reader = _parse(islice(read_lines(path), start - 1, None), delimiter, quoted)
    line = start
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        raise _BrokenRow(f"{path}, line", line, f"a quote is not closed where its cell ends ({error})") from error


def _head(lines: list[str], delimiter: str, quoted: bool) -> list[Record]:
    reader, line, records = _parse(lines, delimiter, quoted), 1, []
    while line <= len(lines):
        with suppress(csv.Error):  # `_records` reports it, if this reading is the one chosen
            if any(cells := [cell.strip() for cell in next(reader)]):
                records.append((line, cells))
        line = reader.line_num + 1
    return records


def _likelier_head(lines: list[str], delimiter: str) -> list[Record]:
    """With quotes enclosing cells, unless that loses lines and makes a less regular table."""
    quoted, plain = (_head(lines, delimiter, quoted) for quoted in (True, False))
    return plain if len(quoted) < len(plain) and _regularity(quoted) <= _regularity(plain) else quoted


def _trim(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells, 1) if cell)]


def _regularity(head: list[Record]) -> float:
    """The share of rows that have the most usual number of cells, if that is more than one."""
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
    return max(widths.values()) / len(head) if widths else 0.0


def _is_header(index: int, head: list[Record]) -> bool:
    """Names are not numbers or sentences, and don't come again further down their column."""
    return not any(
        as_number(cell) is not None
        or len(cell.split()) > 5
        or cell.endswith((".", "!", "。"))
        or any(cells[column : column + 1] == [cell] for _, cells in head[index + 1 :] if cells != head[index][1])
        for column, cell in enumerate(head[index][1])
        if cell
    )


def _known_header(head: list[Record], known: Collection[str]) -> Record | None:
    """The row near the top that has the most known names, and is either the first or looks like a header."""

    def names(record: Record) -> int:
        return sum(column_key(cell) in known for cell in record[1])

    top = [record for index, record in enumerate(head[:_MAX_TITLE]) if names(record) > 1 or _is_header(index, head)]
    return max(filter(names, top), key=names, default=None)


def _layout(name: str, head: list[Record], known: Collection[str]) -> _Layout:
    if not head:
        raise InputError(f"{name} is empty. Expected at least one row of text.")
    widths = [len(_trim(cells)) for _, cells in head]
    if header := _known_header(head, known):
        index, has_header = head.index(header), True
    else:
        usual = max(widths, key=lambda width: (widths.count(width), width))
        # A title has one filled cell or too few of them; a row whose last cell is empty is still a row.
        full = (len(cells) >= usual and sum(map(bool, cells)) >= min(2, usual) for _, cells in head)
        index = next((index for index, is_full in enumerate(full) if is_full), 0)
        is_named = widths[index] >= usual > 1 or (usual == 1 and head[index][1][0].isidentifier())
        has_header = is_named and _is_header(index, head)
    start, cells = head[index]
    if index:
        logger.info("%s: the table starts at line %d; what stands above is taken as a title", name, start)
    width = widths[index] if has_header else max(w for w in widths[index:] if w <= len(cells))
    columns: list[str] = []
    for number, cell in enumerate(cells[:width], 1):
        column = cell if has_header and cell else str(number)
        if column in columns and column_key(column) in known:
            raise InputError(f"{name}, line {start}: two columns are named {column!r}. Rename one.")
        columns.append(f"{column} ({number})" if column in columns else column)
    return _Layout(start, columns, has_header)


def _uses_quotes(path: Path, delimiter: str, layout: _Layout, records: Callable[[bool], Iterator[Record]]) -> bool:
    """Whether quotes enclose cells or are only text. The whole file decides, so that no rows are merged."""
    width = len(layout.columns)

    def count(quoted: bool) -> int | _BrokenRow:
        try:
            return sum(1 for _ in _checked(f"{path}, line", width, records(quoted)))
        except _BrokenRow as error:
            return error

    if not any('"' in line for line in read_lines(path)):
        return False
    as_quoted, as_text = count(True), count(False)
    if layout.has_header and next(records(False))[1][0].startswith('"'):
        return True
    if isinstance(as_quoted, _BrokenRow):
        return isinstance(as_text, _BrokenRow) and as_quoted.line >= as_text.line
    if isinstance(as_text, _BrokenRow) or width == 1:
        return True
    if as_quoted != as_text:
        if delimiter != "\t" and width == 2:
            line = next(line for line, cells in records(True) if "\n" in "".join(cells))
            raise _BrokenRow(f"{path}, line", line, "a quote could be text, or could join this line to the next")
        return False
    # A TSV writer that quotes does so to escape a quote, which it doubles.
    return delimiter != "\t" or any(re.search(r'(^|\t)"[^\t]*""', line) for line in read_lines(path))


def _checked(origin: str, width: int, records: Iterable[Record]) -> Iterator[Record]:
    for line, cells in records:
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise _BrokenRow(origin, line, f"found {len(cells)} cell(s) where the table has {width}")
        yield line, cells


def _table(path: Path, unit: str, layout: _Layout, records: Callable[[], Iterator[Record]]) -> Table:
    origin = f"{path}, {unit}"

    def rows() -> Iterator[Row]:
        body = (record for record in records() if record[0] >= layout.start + layout.has_header)
        for line, cells in _checked(origin, len(layout.columns), body):
            yield Row(origin, line, dict(zip(layout.columns, map(str.strip, cells), strict=False)))

    return Table(str(path), layout.columns, rows, layout.has_header)
