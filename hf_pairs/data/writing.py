"""Results written to files, which appear complete or not at all."""

import csv
import json
import math
import os
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hf_pairs.data.cells import guard_formula
from hf_pairs.errors import InputError

Rows = Iterable[Mapping[str, object]]

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_WITH_HEADER = {*_DELIMITERS, ".xlsx", ".parquet"}
# Endings that promise a format which we don't write. Any other ending gets JSON Lines.
_NOT_WRITTEN = {".xls", ".xlsm", ".ods", ".gz", ".bz2", ".xz", ".zip", ".npy", ".html", ".pdf", ".docx", ".arrow"}
_OWNER_ONLY = 0o600
_BY_UMASK = 0o666


def is_stream(path: str | Path) -> bool:
    """Whether the path is a device or a pipe, such as /dev/stdout."""
    return Path(path).is_char_device() or Path(path).is_fifo()


def check_writable(path: str | Path) -> None:
    """Raise an `InputError` unless a file can be made at this path."""
    target = Path(os.path.realpath(path))
    if os.path.isdir(target):
        raise InputError(f"{path} is a folder. Name a file to write.")
    folder = next(filter(os.path.exists, target.parents))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"Can't write {path}: {folder} is not a folder that you can write in. Choose another place.")


def check_ending(path: str | Path) -> None:
    """Raise an `InputError` if the path's ending names a format that `write_rows` doesn't write."""
    if _ending(path) in _NOT_WRITTEN:
        raise InputError(f"Can't write {path}: rows go to a .jsonl, .csv, .tsv, .xlsx or .parquet file.")


def needs_columns(path: str | Path) -> bool:
    """Whether this output has fixed columns, so that `write_rows` writes only those that it is given."""
    return _ending(path) in _WITH_HEADER


@contextmanager
def atomic_write(path: str | Path, private: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds.

    Args:
        path: The file to make. If it exists, it keeps its mode.
        private: Whether a new file is for its owner's eyes only. Otherwise the umask decides.
    """
    if is_stream(path):
        yield Path(path)
        return
    check_writable(path)
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        mode = _create(partial, target, private)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another place.") from error
    try:
        yield partial
        partial.chmod(mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: str | Path, value: object) -> None:
    """Write one value as indented, strict JSON."""
    with atomic_write(path) as partial:
        partial.write_text(to_json(value, indent=2) + "\n", encoding="utf-8")


def to_json(value: object, indent: int | None = None) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return json.dumps(_finite(value), ensure_ascii=False, indent=indent, default=str)


def write_rows(rows: Rows, path: str | Path | None, columns: Sequence[str]) -> None:
    """Write rows in the format that the path's ending names.

    Args:
        rows: Each row's cells, by column.
        path: A .csv, .tsv, .xlsx or .parquet file. Another ending gets JSON Lines, and None is JSON Lines on stdout.
        columns: The header. JSON Lines have none, and keep each row's own keys.
    """
    if path is None:
        _write_json_lines(rows, sys.stdout)
        return
    check_ending(path)
    ending = _ending(path)
    with atomic_write(path) as partial:
        if ending in _DELIMITERS:
            _write_delimited(_grid(rows, columns), partial, columns, _DELIMITERS[ending])
        elif ending == ".xlsx":
            from hf_pairs.data.xlsx_writing import write_workbook

            write_workbook(_grid(rows, columns), partial, columns, name=str(path))
        elif ending == ".parquet":
            from hf_pairs.data.arrow import write_parquet

            write_parquet(rows, partial, columns)
        else:
            with partial.open("w", encoding="utf-8", newline="") as file:
                _write_json_lines(rows, file)


def beside(columns: Iterable[str], added: Iterable[str]) -> dict[str, str]:
    """New names for those of the user's `columns` that an `added` column would otherwise replace."""
    taken = set(columns)
    renamed = {}
    for column in taken.intersection(added):
        name = f"input_{column}"
        while name in taken:
            name = f"input_{name}"
        renamed[column] = name
    return renamed


def _ending(path: str | Path) -> str:
    return Path(path).suffix.lower()


def _create(partial: Path, target: Path, private: bool) -> int:
    """Make the empty partial file, and return the mode that the finished one should have."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        partial.touch(_OWNER_ONLY)  # the old file may be private
        return stat.S_IMODE(target.stat().st_mode)
    partial.touch(_OWNER_ONLY if private else _BY_UMASK)
    return stat.S_IMODE(partial.stat().st_mode)


def _grid(rows: Rows, columns: Sequence[str]) -> Iterator[list[object]]:
    for row in rows:
        yield [_flat(row.get(column)) for column in columns]


def _flat(value: object) -> object:
    if isinstance(value, list | tuple | dict):
        return to_json(value)
    return _finite(value)


def _write_delimited(grid: Iterable[list[object]], path: Path, columns: Sequence[str], delimiter: str) -> None:
    # Excel takes a CSV file for UTF-8 only if it has a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(guard_formula, columns))
        for cells in grid:
            writer.writerow([guard_formula(cell) if isinstance(cell, str) else cell for cell in cells])


def _write_json_lines(rows: Rows, file: IO[str]) -> None:
    file.writelines(to_json(row) + "\n" for row in rows)


def _finite(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _finite(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(part) for part in value]
    return value
