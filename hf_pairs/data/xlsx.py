"""Excel workbooks: which sheet to read, and its cells."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import openpyxl
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.worksheet.formula import ArrayFormula, DataTableFormula

from hf_pairs.data import limits
from hf_pairs.data.cells import mend_surrogates
from hf_pairs.data.headers import Record, find_layout, known_header
from hf_pairs.data.names import Named, column_key, distinct_names, quoted
from hf_pairs.data.options import ReadOptions
from hf_pairs.data.rows import Row
from hf_pairs.data.table import Notes, Table
from hf_pairs.errors import InputError, setting

_HEAD_ROWS = 200
_BLOCK_BYTES = 1_000_000
_ROW_START = re.compile(rb"<(?:\w+:)?row[\s/>]")
_MAX_TAGS_IN_ROW = 20 * limits.MAX_COLUMNS


class _SheetRow(NamedTuple):
    number: int
    values: list[object]

    def as_record(self) -> Record:
        return Record(self.number, ["" if value is None else str(value) for value in self.values])


def read_xlsx(path: Path, named: Named, options: ReadOptions) -> Table:
    """Read the workbook at `path`, given the columns that the user has `named` and the user's `options`."""
    notes = Notes()
    with _reading(path):
        _check_size(path)
        with _workbook(path, stored_values=False) as book:
            sheet = _choose_sheet(path, book.worksheets, named, options.sheet, notes)
            rows = list(_sheet_rows(path, sheet))
        _fill_in_formulas(path, sheet.title, rows, notes)
    filled = [row for row in rows if _is_filled(row.values)]
    return _table(path, _without_left_margin(filled), named, options.no_header, notes)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles and extensions that it skips
            yield
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own for a damaged file, and raises a dozen kinds
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again as .xlsx or CSV.") from error


@contextmanager
def _workbook(path: Path, stored_values: bool) -> Iterator[openpyxl.Workbook]:
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=stored_values, keep_links=False)
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers record a wrong size, and openpyxl stops there
            yield book


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check_unpacked(path, size, min(limits.unpacked_limit(path), limits.MAX_WORKBOOK_BYTES))
        for name in archive.namelist():
            if "worksheets/" in name and name.endswith(".xml"):
                _check_row_sizes(path, archive, name)


def _check_row_sizes(path: Path, archive: zipfile.ZipFile, member: str) -> None:
    """openpyxl builds a row in memory before its cells can be counted, so count the tags of long rows first."""
    tags = 0
    with archive.open(member) as file:
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            tags = 0 if _ROW_START.search(block) else tags + block.count(b"<")
            if tags > _MAX_TAGS_IN_ROW:
                raise limits.too_many_cells(str(path))


def _choose_sheet(
    path: Path, sheets: Sequence[ReadOnlyWorksheet], named: Named, wanted: str | None, notes: Notes
) -> ReadOnlyWorksheet:
    chosen = _data_sheet(path, sheets, named) if wanted is None else _named_sheet(path, sheets, str(wanted))
    if others := [sheet.title for sheet in sheets if sheet is not chosen]:
        notes.add(f"sheet {chosen.title!r}, and not {quoted(others)}")
    return chosen


def _named_sheet(path: Path, sheets: Sequence[ReadOnlyWorksheet], wanted: str) -> ReadOnlyWorksheet:
    by_number = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
    by_title = {sheet.title.casefold(): sheet for sheet in sheets}
    if sheet := (by_number | by_title).get(wanted.casefold()):
        return sheet
    titles = quoted([sheet.title for sheet in sheets])
    raise InputError(f"{path} has no sheet {wanted!r}. Its sheets: {titles}. Name one with {setting('sheet')}.")


def _data_sheet(path: Path, sheets: Sequence[ReadOnlyWorksheet], named: Named) -> ReadOnlyWorksheet:
    """The one visible sheet that holds a table, or an error that asks which."""
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    if len(visible) == 1:
        return visible[0]
    heads = {sheet: [row.as_record() for row in islice(_sheet_rows(path, sheet), _HEAD_ROWS)] for sheet in visible}
    tables = [sheet for sheet in visible if len(heads[sheet]) > 1]
    if len(tables) <= 1:
        return max(visible, key=lambda sheet: len(heads[sheet]))
    headers = {sheet: header for sheet in tables if (header := known_header(heads[sheet], named))}
    with_named = [sheet for sheet, header in headers.items() if named.intersection(map(column_key, header.cells))]
    if len(with_named) == 1:
        return with_named[0]
    not_notes = [sheet for sheet in tables if sheet in headers or any(len(row.filled) > 1 for row in heads[sheet])]
    if len(not_notes) == 1 and not_notes[0] in headers:  # the others are lines of prose, such as a read-me
        return not_notes[0]
    titles = [sheet.title for sheet in tables]
    example = next(iter(headers), tables[0]).title
    raise InputError(f"{path} has data in the sheets {quoted(titles)}. Add, for example, {setting('sheet', example)}")


def _sheet_rows(path: Path, sheet: ReadOnlyWorksheet) -> Iterator[_SheetRow]:
    """The rows that are not empty. A formula is still its source."""
    cells = 0
    for number, raw in enumerate(sheet.iter_rows(values_only=True), 1):
        if len(raw) > limits.MAX_COLUMNS:
            raise limits.too_many_cells(f"{path}, row {number}")
        cells += max(1, len(raw))
        if cells > limits.MAX_SHEET_CELLS:
            raise InputError(f"{path} is over the limit of {limits.MAX_SHEET_CELLS:,} cells in a sheet. Use CSV.")
        values = [None if value is None else _cell_value(value) for value in raw]
        if _is_filled(values):
            yield _SheetRow(number, values)


def _is_filled(values: list[object]) -> bool:
    return values.count(None) < len(values)


def _cell_value(value: object) -> object:
    if isinstance(value, str):
        text = unescape(value.replace("_x000D_\n", "\n"))  # `_x000D_` is how a workbook spells a carriage return
        return mend_surrogates(text).strip() or None
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    return value


def _may_be_formula(value: object) -> bool:
    return value.startswith("=") if isinstance(value, str) else isinstance(value, ArrayFormula | DataTableFormula)


def _fill_in_formulas(path: Path, title: str, rows: Sequence[_SheetRow], notes: Notes) -> None:
    """Replace each formula by the value that the workbook stores for it. openpyxl gives only one of them a pass."""
    with_formulas = {row.number: row.values for row in rows if any(map(_may_be_formula, row.values))}
    if not with_formulas:
        return
    missing = 0
    with _workbook(path, stored_values=True) as book:
        for number, cells in enumerate(book[title].iter_rows(), 1):
            values = with_formulas.get(number, [])
            for position, value in enumerate(values):
                if _may_be_formula(value):
                    stored = cells[position]
                    values[position] = _cell_value(stored.value)
                    missing += stored.value is None and stored.data_type != "str"
    if missing:
        fix = "open the workbook in a spreadsheet and save it"
        notes.add(f"{missing} formula(s) have no stored value and are read as empty ({fix})", warn=True)


def _without_left_margin(rows: list[_SheetRow]) -> list[_SheetRow]:
    starts = (next(position for position, value in enumerate(row.values) if value is not None) for row in rows)
    margin = min(starts, default=0)
    return [_SheetRow(row.number, row.values[margin:]) for row in rows] if margin else rows


def _table(path: Path, grid: Sequence[_SheetRow], named: Named, no_header: bool, notes: Notes) -> Table:
    layout = find_layout(str(path), [row.as_record() for row in grid[:_HEAD_ROWS]], named, no_header, notes)
    body = [row for row in grid if row.number >= layout.first.line]
    header: list[str] = []
    if layout.has_header:
        header = layout.first.cells
        below = body[1:]
        body = [row for row in below if row.values != body[0].values or len(header) == 1]
        if repeats := len(below) - len(body):
            notes.add(f"skipped {repeats} repeat(s) of the header")

    # A note beside the table is a column with no name. The empty columns between them are left out.
    used = {position for row in body for position, value in enumerate(row.values) if value is not None}
    used.update(position for position, cell in enumerate(header) if cell)
    names = distinct_names(header + [""] * (max(used) + 1 - len(header)))
    columns = {position: names[position] for position in sorted(used)}
    origin = f"{path}, row"

    def rows() -> Iterator[Row]:
        for number, values in body:
            cells = {name: values[position] if position < len(values) else None for position, name in columns.items()}
            yield Row(origin, number, cells)

    return Table(str(path), list(columns.values()), rows, layout.has_header, notes)
