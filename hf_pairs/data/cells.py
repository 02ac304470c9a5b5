"""What one cell holds: a text, a number, a label, nothing, or something that a spreadsheet would run."""

import math
import re
import unicodedata
from collections.abc import Sequence

Label = bool | int | float | str

_NUMBER = re.compile(r"[-+]?(\d++([.,]\d*+)?|[.,]\d++)([eE][-+]?\d++)?", re.ASCII)
_ZERO_PADDED = re.compile(r"0\d")
_CODE = re.compile(r"(?=.*\d)[\w.:/#-]+", re.ASCII)
# Chinese, Japanese and Thai have no spaces, so two of their characters count as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]{{1,2}}|[^\\s{_UNSPACED}]+")
_SURROGATE = re.compile("[\ud800-\udfff]")
# A text that already starts with apostrophes gets one more, so that removing one always restores it.
_FORMULA = re.compile(r"'* *[=+\-@\t\r]")

_TRUTH_VALUES = {"true": True, "false": False}
_NO_LABEL = {"", "-", "–", "—", "?", "nan", "na", "n/a", "#n/a", "null"}


def as_number(text: str) -> float | None:
    """The number that a cell spells, with a decimal point or comma."""
    if not _NUMBER.fullmatch(text):
        return None
    return float(text.replace(",", "."))


def has_digit(text: str) -> bool:
    """Whether a cell has a digit anywhere, as numbers, dates and most ids do."""
    return any(map(str.isdigit, text))


def has_words(text: str) -> bool:
    """Whether a cell is language, and not a number, a date or a code such as `AB-12`."""
    letters = sum(map(str.isalpha, text))
    digits = sum(map(str.isdigit, text))
    return letters > digits and not _CODE.fullmatch(text)


def count_words(text: str) -> int:
    """Roughly how many words a cell has, in any script."""
    return len(_WORD.findall(text))


def mend_surrogates(text: str) -> str:
    """The text with U+FFFD for each half of an emoji, which no tokenizer takes and UTF-8 can't hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def parse_label(text: str) -> Label | None:
    """A cell as the number, truth value or name that it spells; None if it is empty or says so."""
    number = as_number(unicodedata.normalize("NFKC", text))  # East Asian keyboards type wide digits
    if number is not None and math.isfinite(number) and not _ZERO_PADDED.match(text):
        return int(number) if number.is_integer() else number
    if text.casefold() in _NO_LABEL:
        return None
    return _TRUTH_VALUES.get(text.casefold(), text)


def parse_labels(cells: Sequence[str]) -> list[Label | None]:
    """A column of cells as labels. A dash is no label, except in a column that also has a plus."""
    labels = {cell: parse_label(cell) for cell in set(cells)}
    if "+" in labels:
        labels["-"] = "-"
    return [labels[cell] for cell in cells]


def guard_formula(text: str) -> str:
    """The text for a CSV cell: a leading apostrophe keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if _needs_guard(text) else text


def unguard_formula(cell: str) -> str:
    """The text that `guard_formula` was given."""
    is_guarded = cell.startswith("'") and _needs_guard(cell[1:])
    return cell[1:] if is_guarded else cell


def _needs_guard(text: str) -> bool:
    return bool(_FORMULA.match(text)) and as_number(text) is None
