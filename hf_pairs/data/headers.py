"""Where the table starts in a grid of cells, and whether its first row names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from statistics import median
from typing import NamedTuple

from hf_pairs.data.cells import as_number, count_words, has_digit
from hf_pairs.data.names import Named, column_key, is_known
from hf_pairs.data.table import Notes
from hf_pairs.errors import InputError, setting

_MAX_TITLE_ROWS = 20
_MAX_NAME_WORDS = 5
_SENTENCE_ENDS = (".", "!", "。", "！")
_PLAIN_NAME = re.compile(r"[\w -]+")
_IDENTIFIER = re.compile(r"[a-z]+|\w+_\w+", re.ASCII)
# The last word of a name such as `Customer complaint`.
_TEXT_NOUN = re.compile(
    r"\b(text|sentence|title|description|summary|name|message|comment|complaint|feedback|review|note|question|"
    r"answer|response|ticket|tweet|utterance|content|body|subject)s?$",
    re.IGNORECASE,
)


class Record(NamedTuple):
    """A row of a grid that is not empty: the line that it starts on, and its cells as stripped texts."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """How many cells there are up to the last filled one."""
        return max(position for position, cell in enumerate(self.cells, 1) if cell)

    @property
    def filled(self) -> list[str]:
        """The cells that are not empty."""
        return [cell for cell in self.cells if cell]


class Layout(NamedTuple):
    """A table's first row, and whether that row is its header."""

    first: Record
    has_header: bool


def find_layout(name: str, head: Sequence[Record], named: Named, no_header: bool, notes: Notes) -> Layout:
    """Where the table starts, or an error that asks if its first row may as well be data as a header.

    Args:
        name: What messages call the input.
        head: The grid's first rows.
        named: The columns that the user has named.
        no_header: Whether the user has said that the first row is data.
        notes: Gets what was decided.
    """
    if not head:
        raise InputError(f"{name} is empty. Expected at least one row of text.")
    if no_header:
        return Layout(head[0], has_header=False)
    header = known_header(head, named)
    first = header or _first_full_row(head)
    position = head.index(first)
    if position:
        notes.add(f"skipped {position} row(s) of title above line {first.line}")
    if header:
        return Layout(header, has_header=True)
    below = head[position + 1 :]
    if any(key.isdecimal() for key in named):  # only columns with no name are numbered
        has_header = False
    elif _usual_width(head) == 1:
        has_header = _names_its_column(name, first, below)
    else:
        has_header = _names_its_columns(first, below)
    if has_header:
        notes.add(f"line {first.line} is taken as the header ({setting('no_header', True)} makes it data)")
    else:
        notes.add("no header")
    return Layout(first, has_header)


def known_header(head: Sequence[Record], named: Named) -> Record | None:
    """The header, if it holds a column that the user has `named` or a usual name. The higher of two rows wins."""
    usual_width = _usual_width(head)
    top = _without_titles(head[: _MAX_TITLE_ROWS + 1], usual_width)
    usual = _usual_header(top, usual_width)
    wanted = {key for key in named if not key.isdecimal()}
    for record in top:
        if record is usual or wanted.intersection(map(column_key, record.cells)):
            return record
    return None


def _without_titles(top: Sequence[Record], usual_width: int) -> list[Record]:
    """Leave out each single cell above a wider table, and the upper row of a header of two."""
    kept = []
    for record, below in zip_longest(top, top[1:]):
        is_title = len(record.filled) == 1 and record.width < usual_width  # `,text` has an unnamed index, and stays
        if not is_title and not (below and _groups_columns(record, below)):
            kept.append(record)
    return kept


def _groups_columns(upper: Record, lower: Record) -> bool:
    """Whether a row with gaps, where cells were merged, stands on one that is more plainly a header."""
    has_gaps = len(upper.filled) < len(lower.filled)
    has_more_names = _count_known(lower) > max(1, _count_known(upper))
    return has_gaps and has_more_names and not any(map(_is_value, lower.filled))


def _usual_header(top: Sequence[Record], usual_width: int) -> Record | None:
    """The first row with usual names, of those that can't be data under a header higher up."""
    candidates = []
    widest = 0
    last_line = 0
    for record in top:
        stands_apart = len(record.filled) > 1 or record.line > last_line + 1
        is_all_names = stands_apart and all(map(is_known, record.filled))
        if (record.width > widest or is_all_names) and _has_usual_names(record):
            candidates.append(record)
        widest = max(widest, record.width)
        last_line = record.line
    full = [record for record in candidates if record.width >= usual_width]
    return next(iter(full or candidates), None)


def _count_known(record: Record) -> int:
    return sum(map(is_known, record.filled))


def _has_usual_names(record: Record) -> bool:
    known = _count_known(record)
    return known > 1 or (known == 1 and not any(map(_is_value, record.filled)))


def _is_value(cell: str) -> bool:
    return as_number(cell) is not None or (cell.endswith(_SENTENCE_ENDS) and count_words(cell) > 2)


def _usual_width(head: Sequence[Record]) -> int:
    """The most common width from the first row of several cells on, or 1 if most of the rows have one cell."""
    widths = [record.width for record in head] or [1]
    start = next((position for position, width in enumerate(widths[: _MAX_TITLE_ROWS + 1]) if width > 1), 0)
    counts = Counter(widths[start:])
    if counts.total() == 1 < start:  # one long row at the end is a note
        return 1
    return max(counts, key=lambda width: (counts[width], width))


def _first_full_row(head: Sequence[Record]) -> Record:
    """A title has one filled cell or too few cells. A row whose last cell is empty is still a row."""
    width = _usual_width(head)
    for record in head[: _MAX_TITLE_ROWS + 1]:
        if len(record.cells) >= width and len(record.filled) >= min(2, width):
            return record
    return head[0]


def _names_its_columns(first: Record, below: Sequence[Record]) -> bool:
    """Whether a first row of several cells, none of them a known name, is unlike the rows below it."""
    rows = [record.cells for record in below if record.cells != first.cells]
    is_above_digits = False
    are_short = True
    for position, cell in enumerate(first.cells):
        column = [cells[position] for cells in rows if position < len(cells) and cells[position]]
        all_have_digits = bool(column) and all(map(has_digit, column))
        is_like_them = cell in column or (all_have_digits and has_digit(cell))
        if cell and (_is_value(cell) or is_like_them):
            return False
        is_above_digits |= bool(cell) and all_have_digits
        are_short &= _is_short(cell, column)
    return is_above_digits or (are_short and first.width >= _usual_width([first, *below]))


def _is_short(cell: str, column: Sequence[str]) -> bool:
    """Whether a cell is as short as a name: two words, or a few that are far fewer than those of the texts below."""
    words = count_words(cell)
    if words <= 2 or words > _MAX_NAME_WORDS or not column:
        return words <= _MAX_NAME_WORDS
    usual = median(map(count_words, column))
    return usual <= 2 or usual >= 2 * words


def _names_its_column(name: str, first: Record, below: Sequence[Record]) -> bool:
    """Whether the first cell of a single column is its name. It is data unless it is short and the others are not."""
    cell = first.filled[0]
    words = count_words(cell)
    if not below or words > 3 or not _PLAIN_NAME.fullmatch(cell) or as_number(cell) is not None:
        return False
    lengths = [count_words(record.filled[0]) for record in below]
    if words < min(lengths) and _TEXT_NOUN.search(cell):
        return True
    if median(lengths) < 2 * words:
        return False
    if _IDENTIFIER.fullmatch(cell):
        return True
    raise InputError(
        f"{name}, line {first.line}: {cell!r} could be the column's name or its first text. "
        f"Add {setting('text_columns', [cell])} if it is the name, or {setting('no_header', True)} if it is a text."
    )
