"""What one cell holds: a number, nothing, or a text that a spreadsheet would run."""

import re

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# A text that already starts with apostrophes gets one more, so that removing one always restores it.
_FORMULA = re.compile(r"'* *[=+\-@\t\r]")


def as_number(text: str) -> float | None:
    """The number that a cell spells, with a decimal point or comma."""
    if not _NUMBER.fullmatch(text):
        return None
    return float(text.replace(",", "."))


def guard_formula(text: str) -> str:
    """The text for a CSV cell: a leading apostrophe keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if _needs_guard(text) else text


def unguard_formula(cell: str) -> str:
    """The text that `guard_formula` was given."""
    is_guarded = cell.startswith("'") and _needs_guard(cell[1:])
    return cell[1:] if is_guarded else cell


def _needs_guard(text: str) -> bool:
    return bool(_FORMULA.match(text)) and as_number(text) is None
