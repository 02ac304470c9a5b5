"""How large an input may be. docs/data.md states the same numbers."""

from pathlib import Path

from hf_pairs.errors import InputError

MAX_TEXT = 1_000_000  # characters
MAX_LINE = 10_000_000  # characters
MAX_JSON = 200_000_000  # characters, in a file that must be parsed at once
MAX_COLUMNS = 16_384  # as in a sheet
MAX_SHEET_CELLS = 20_000_000
MAX_WORKBOOK_BYTES = 1_000_000_000

# Real text packs to a tenth of its size at best, so this passes a large corpus and stops a small file that explodes.
MAX_PACKING_RATIO = 100
ALWAYS_UNPACKED_BYTES = 100_000_000


def unpacked_limit(path: Path) -> int:
    """How many bytes a gzipped file, a workbook or a Parquet file may unpack to."""
    return max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * path.stat().st_size)


def check_unpacked(path: Path, size: int, limit: int) -> None:
    """Raise an `InputError` if `path`, which unpacks to at least `size` bytes, is over `limit`."""
    if size > limit:
        raise InputError(f"{path} unpacks to over its limit of {limit:,} bytes. Save it as plain CSV or JSON Lines.")


def too_many_cells(place: str) -> InputError:
    """The error for the row at `place`, which has more than `MAX_COLUMNS` cells."""
    return InputError(f"{place}: over the limit of {MAX_COLUMNS:,} cells in a row. Put each text in a row of its own.")
