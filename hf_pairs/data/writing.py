"""Results written as rows, whole or not at all."""

import csv
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from hf_pairs.data.table import as_number
from hf_pairs.errors import InputError

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def is_stream(path: str | Path) -> bool:
    return Path(path).is_char_device() or Path(path).is_fifo()


def check_writable(path: str | Path) -> None:
    target = Path(path).resolve()
    if os.path.isdir(target):
        raise InputError(f"{path} is a folder. Name a file to write.")
    folder = next(filter(os.path.exists, target.parents))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"Can't write {path}: {folder} is not a folder that you can write in. Choose another place.")


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds."""
    target = Path(path)
    if is_stream(target):
        yield target
        return
    check_writable(path)
    target = target.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another place.") from error
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as partial:
        partial.write_text(to_json(value, indent=2) + "\n", encoding="utf-8")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return json.dumps(_finite(value), ensure_ascii=False, indent=indent, default=str)


def write_rows(rows: Iterable[Mapping[str, Any]], path: str | Path | None, columns: Sequence[str]) -> None:
    """Write CSV or TSV (with `columns`) if the path ends so, else JSON Lines; with no path, to stdout."""
    if path is None:
        _write_json_lines(rows, sys.stdout)
        return
    delimiter = row_delimiter(path)
    # Excel takes a CSV file for UTF-8 only if it has a byte order mark.
    encoding = "utf-8-sig" if delimiter else "utf-8"
    with atomic_write(path) as partial, partial.open("w", encoding=encoding, newline="") as file:
        if not delimiter:
            _write_json_lines(rows, file)
            return
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(_spreadsheet_cell, columns))
        writer.writerows([_spreadsheet_cell(row.get(column)) for column in columns] for row in rows)


def row_delimiter(path: str | Path) -> str | None:
    """That of a CSV or TSV file, or None for JSON Lines."""
    suffix = Path(path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".parquet", ".gz", ".zip", ".npy", ".html"):
        raise InputError(f"Can't write {path}: rows go to a .jsonl, .csv or .tsv file.")
    return _DELIMITERS.get(suffix)


def beside(columns: Iterable[str], added: Iterable[str]) -> dict[str, str]:
    """New names for those of the user's columns that an added column would otherwise replace."""
    taken, renamed = {*columns}, {}
    for column in taken.intersection(added):
        name = f"input_{column}"
        while name in taken:
            name = f"input_{name}"
        renamed[column] = name
    return renamed


def _write_json_lines(rows: Iterable[Mapping[str, Any]], file: IO[str]) -> None:
    file.writelines(to_json(row) + "\n" for row in rows)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _spreadsheet_cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a text as a formula."""
    if isinstance(value, list | dict):
        return to_json(value)
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) and as_number(value) is None:
        return f"'{value}"
    return value
