"""The one reader: files, folders, Hub data sets and Python objects, each as a `Table`."""

import glob
import json
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hf_pairs.data.delimited import read_delimited, read_xlsx
from hf_pairs.data.lines import open_text, read_lines
from hf_pairs.data.table import USUAL_KEYS, Row, Table, column_key
from hf_pairs.errors import InputError

logger = logging.getLogger(__name__)

MAX_JSON = 200_000_000
HUB_PREFIX = "hub:"
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

Records = Callable[[], Iterable[tuple[int, Any]]]  # each row's number, and its text, list or mapping


Source = str | os.PathLike[str] | Table | Iterable[object]


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file."""

    encoding: str | None = None
    sheet: str | None = None
    no_header: bool = False


def read_table(
    source: Any,
    columns: Iterable[str | None] = (),
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
) -> Table:
    """Open a path or glob, `hub:NAME[:CONFIG[:SPLIT]]`, a `Dataset`, a DataFrame or a list of rows.

    A list of strings is a list of texts; use `read_files` for several paths.
    `columns` are names that the caller will ask for, which help to find the header.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return read_files([source], columns, ReadOptions(encoding, sheet, no_header))
    if hasattr(source, "features"):
        return _dataset("the data set", source)
    if hasattr(source, "itertuples"):
        frame = source.astype(object).where(source.notna(), None).rename(columns=str)
        return _table("the DataFrame", "row", lambda: enumerate(frame.to_dict("records"), 1))
    rows = source if isinstance(source, Sequence) else list(source)
    return _table("the list", "row", lambda: enumerate(rows, 1))


def read_files(
    patterns: Iterable[str | os.PathLike[str]], columns: Iterable[str | None] = (), options: ReadOptions = ReadOptions()
) -> Table:  # noqa: B008
    """Open several paths or globs as one table, whose columns are those that all of them have."""
    known = USUAL_KEYS | {column_key(part) for name in filter(None, columns) for part in (name, *name.split(","))}
    tables = [table for pattern in patterns for table in _matches(os.fspath(pattern), known)]
    first = tables[0]
    if len(tables) == 1:
        return first

    def rows() -> Iterator[Row]:
        for table in tables:
            spelling = {column: first.find(column) or column for column in table.columns}
            for row in table:
                yield row._replace(cells={spelling.get(name, name): cell for name, cell in row.cells.items()})

    shared = list(first.columns)
    for table in tables:
        if not (shared := list(filter(table.find, shared))):
            raise InputError(f"{table.name} has other columns than {first.name}: {table.columns}, {first.columns}.")
    return Table(f"{first.name} with {len(tables) - 1} more file(s)", shared, rows, first.has_header)


def read_splits(name: str, config: str | None = None, streaming: bool = False) -> dict[str, Table]:
    """Each split of a Hub data set or a `datasets` folder."""
    import datasets

    try:
        if any((Path(name) / marker).exists() for marker in ("state.json", "dataset_dict.json")):
            splits = datasets.load_from_disk(name)
        else:
            splits = datasets.load_dataset(name, config, streaming=streaming)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"Can't load the data set {name!r}: {error}") from error
    if not isinstance(splits, Mapping):
        splits = {"train": splits}
    return {split: _dataset(f"{name} ({split})", rows) for split, rows in splits.items() if _has_rows(rows)}


def pick_split(splits: Mapping[str, Table], name: str, split: str = "train") -> Table:
    if split not in splits:
        raise InputError(f"{name} has no rows in a split named {split!r}. Its splits: {', '.join(splits) or 'none'}.")
    return splits[split]


def matching_paths(pattern: str) -> list[Path]:
    pattern = os.path.expanduser(pattern)
    return [Path(pattern)] if os.path.exists(pattern) else [*map(Path, sorted(glob.glob(pattern, recursive=True)))]


def _has_rows(rows: Iterable[Any]) -> bool:
    return any(True for _ in rows)


def _matches(pattern: str, known: Collection[str]) -> Iterator[Table]:
    if pattern.startswith(HUB_PREFIX):
        name, config, split, *_ = *pattern.removeprefix(HUB_PREFIX).split(":"), "", ""
        yield pick_split(read_splits(name, config or None), name, split or "train")
        return
    if not (paths := matching_paths(pattern)):
        raise InputError(f"No file matches {pattern}. Check the path; the working folder is {Path.cwd()}.")
    for path in paths:
        try:
            table = _file(path, known)
        except PermissionError as error:
            raise InputError(f"Can't read {path}: {error.strerror}.") from error
        if not _has_rows(table):
            raise InputError(f"{path} is empty below its header. Expected at least one row of text.")
        yield table


def _file(path: Path, known: Collection[str]) -> Table:
    if path.is_dir():
        if not any(path.glob("dataset_*.json")):
            raise InputError(f"{path} is a folder that `datasets` did not save. Name its files, as in '{path}/*.csv'.")
        return pick_split(read_splits(str(path)), str(path))
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file first.")
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".csv" | ".tsv" | ".tab":
            return read_delimited(path, known)
        case ".xlsx" | ".xlsm":
            return read_xlsx(path, known)
        case ".jsonl" | ".ndjson":
            return _json_lines(path)
        case ".json":
            return _json(path)
        case ".parquet":
            return _parquet(path)
        case ".xls" | ".ods" | ".doc" | ".docx" | ".pdf" | ".zip":
            raise InputError(f"Can't read {path}. Save it as text, CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    head = [line.strip() for line in islice(read_lines(path), 200) if line.strip()]
    if head and sum("\t" in line for line in head) >= max(1, len(head) - 2, 0.6 * len(head)):
        return read_delimited(path, known)
    return _plain_text(path)


def _plain_text(path: Path) -> Table:
    origin, told = f"{path}, line", False

    def rows() -> Iterator[Row]:
        nonlocal told
        count = last = 0
        for number, text in enumerate(map(str.strip, read_lines(path)), 1):
            if text:
                count, last = count + 1, number
                yield Row(origin, number, {"text": text})
        if last > count and not told:
            told = True
            logger.warning("%s: skipped %d blank line(s); row numbers leave them out", path, last - count)

    if not _has_rows(rows()):
        raise InputError(f"{path} is empty. Expected one text on each line.")
    return Table(str(path), ["text"], rows)


def _parse_json(text: str, path: Path, line: int = 1) -> Any:
    try:
        value = json.loads(text)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()  # half of an emoji is valid JSON, but no tokenizer takes it
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise InputError(f"{path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}).") from error
    return value


def _json_lines(path: Path) -> Table:
    def records() -> Iterator[tuple[int, Any]]:
        lines = enumerate(map(str.strip, read_lines(path)), 1)
        return ((number, _parse_json(line, path, number)) for number, line in lines if line)

    return _table(str(path), "line", records)


def _json(path: Path) -> Table:
    """An array of rows, an object that holds one, an object of columns, or JSON Lines."""
    with open_text(path) as file:
        text = file.read(MAX_JSON + 1)
    if not text.strip() or re.match(r"\s*\{.*\}\s*\n\s*\{", text):
        return _json_lines(path)
    if len(text) > MAX_JSON:
        raise InputError(f"{path} is over the limit of {MAX_JSON:,} characters for JSON. Save it as JSON Lines.")
    value = _parse_json(text, path)
    if isinstance(value, dict):
        arrays = [part for part in value.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
        columns = [list(part.values()) if isinstance(part, dict) else part for part in value.values()]
        if len(arrays) == 1:
            value = arrays[0]
        elif all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
            value = [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
    rows = value if isinstance(value, list) else [value]
    return _table(str(path), "row", lambda: enumerate(rows, 1))


def _parquet(path: Path) -> Table:
    import pyarrow
    from datasets import Features
    from pyarrow.parquet import ParquetFile

    def batches() -> Iterator[list[dict[str, Any]]]:
        with ParquetFile(path) as file:
            yield from (batch.to_pylist() for batch in file.iter_batches(1000))

    try:
        with ParquetFile(path) as file:
            features = Features.from_arrow_schema(file.schema_arrow)
        return _with_class_names(str(path), features, batches)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error


def _dataset(name: str, dataset: Any) -> Table:
    def batches() -> Iterator[list[dict[str, Any]]]:
        return (batch.to_pylist() for batch in dataset.with_format("arrow").iter(1000))

    return _with_class_names(name, dataset.features or {}, batches)


def _with_class_names(name: str, features: Mapping[str, Any], batches: Callable[[], Iterable[list[Any]]]) -> Table:
    """A `ClassLabel` column reads as its names, and its -1 as no label."""
    classes = {column: dict(enumerate(kind.names)) for column, kind in features.items() if hasattr(kind, "names")}

    def records() -> Iterator[tuple[int, Any]]:
        for number, cells in enumerate((cells for batch in batches() for cells in batch), 1):
            yield number, cells | {column: names.get(cells[column]) for column, names in classes.items()}

    return _table(name, "row", records)


def _table(name: str, unit: str, records: Records) -> Table:
    head = [record for _, record in islice(records(), 1000)]
    if not head:
        raise InputError(f"{name} is empty. Expected at least one row of text.")
    origin = f"{name}, {unit}"

    def as_cells(record: Any) -> dict[str, Any]:
        if isinstance(record, dict):
            return record
        if isinstance(record, list | tuple):
            return {str(number): cell for number, cell in enumerate(record, 1)}
        return {"text": record}

    def rows() -> Iterator[Row]:
        for number, record in records():
            if record is not None and isinstance(record, dict) != isinstance(head[0], dict):
                found, expected = type(record).__name__, type(head[0]).__name__
                raise InputError(f"{origin} {number}: found a {found} where the first row is a {expected}.")
            yield Row(origin, number, as_cells(record))

    columns = list(dict.fromkeys(column for record in head for column in as_cells(record)))
    return Table(name, columns, rows, has_header=not isinstance(head[0], list | tuple))
