"""Rows written to an Excel workbook."""

import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path

import openpyxl
from openpyxl.cell import WriteOnlyCell

from hf_pairs.errors import InputError

SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 16_384
CELL_CHARACTERS = 32_767
_EXACT_DIGITS = 15
_FIRST_YEAR = 1901  # Excel's calendar starts in 1900, and is wrong in that year

# A workbook spells the characters that XML can't hold as `_x000D_`, and so must escape a text that looks like that.
# A line feed after a carriage return is escaped too, or the reader would take the two for one line break.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|(?<=\r)\n|(?<=_x000D_)\n|_(?=x[0-9A-Fa-f]{4})")


def write_workbook(grid: Iterable[Sequence[object]], path: Path, columns: Sequence[str], name: str) -> None:
    """Write one sheet, or refuse what a sheet can't hold.

    Args:
        grid: Each row's cells.
        path: Where to write.
        columns: The header.
        name: What an error calls the file.
    """
    rows = _checked_rows(chain([columns], grid), columns, name)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def as_text_cell(text: str) -> object:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # or `=1+1` would be a formula, and `#N/A` an error
        return cell

    for row in rows:
        sheet.append([as_text_cell(value) if isinstance(value, str) else value for value in row])
    book.save(path)


def _checked_rows(grid: Iterable[Sequence[object]], columns: Sequence[str], name: str) -> list[list[object]]:
    def refusal(problem: str) -> InputError:
        return InputError(f"Can't write {name}: {problem}. Write a .csv, .jsonl or .parquet file.")

    if len(columns) > SHEET_COLUMNS:
        raise refusal(f"a sheet holds {SHEET_COLUMNS:,} columns")
    rows = []
    for number, cells in enumerate(grid, 1):
        if number > SHEET_ROWS:
            raise refusal(f"a sheet holds {SHEET_ROWS:,} rows")
        row = [_sheet_value(cell) for cell in cells]
        for column, value in zip(columns, row, strict=True):
            if isinstance(value, str) and len(value) > CELL_CHARACTERS:
                raise refusal(f"{column!r} in row {number} is over the {CELL_CHARACTERS:,} characters of a cell")
        rows.append(row)
    return rows


def _sheet_value(value: object) -> object:
    if _has_sheet_type(value):
        return value
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))


def _has_sheet_type(value: object) -> bool:
    """Whether a sheet has a type other than text that keeps this value."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= _EXACT_DIGITS
    if isinstance(value, datetime | time) and value.tzinfo:
        return False
    if isinstance(value, date):
        return value.year >= _FIRST_YEAR
    return value is None or isinstance(value, float | time | timedelta)
