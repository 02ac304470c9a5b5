"""The one reader: files, folders, Hub data sets and Python objects, each as a `Table`."""

import glob
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from hf_pairs.data.files import read_file
from hf_pairs.data.names import Named, named_keys, quoted
from hf_pairs.data.objects import ArrowStream, dataset_table, read_object
from hf_pairs.data.options import ReadOptions
from hf_pairs.data.rows import Row
from hf_pairs.data.table import Table
from hf_pairs.errors import InputError

HUB_PREFIX = "hub:"
_DEFAULT_OPTIONS = ReadOptions()

FilePath: TypeAlias = str | os.PathLike[str]
# A `Dataset`, a DataFrame, an array, a dict of columns and a list of rows are all iterables.
Source: TypeAlias = FilePath | Table | ArrowStream | Iterable[object]


def read_table(
    source: Source,
    columns: Iterable[str | None] = (),
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
) -> Table:
    """Open any input as a table, which every function that takes data also takes.

    Args:
        source: A path, a glob or `hub:NAME[:CONFIG[:SPLIT]]`; a `Dataset`, or a `DatasetDict` for its train split;
            a table or a column of pandas, polars, pyarrow or NumPy; a dict of columns; or any iterable of texts,
            tuples or dicts. A list of strings is a list of texts, and a list of `Path`s is several files.
        columns: Columns that will be asked for. The row of a file that holds them is its header.
        encoding: That of a text file. By default UTF-8, or a guess if the file is not that.
        sheet: The sheet of a workbook. By default the one that holds data.
        no_header: Whether a file's first row is data. Its columns are then named 1, 2, 3.

    Raises:
        InputError: If the source can't be read, or can be read in two ways that are both likely.
    """
    options = ReadOptions(encoding, sheet, no_header)
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return read_files([source], columns, options)
    if isinstance(source, list | tuple) and source and all(isinstance(item, os.PathLike) for item in source):
        return read_files(source, columns, options)
    return read_object(source, named_keys(columns))


def read_files(
    patterns: Iterable[FilePath], columns: Iterable[str | None] = (), options: ReadOptions = _DEFAULT_OPTIONS
) -> Table:
    """Open several files as one table, whose columns are those that all of them have.

    Args:
        patterns: Paths, globs, `datasets` folders or `hub:` names.
        columns: As in `read_table`.
        options: How to read each file.
    """
    named = named_keys(columns)
    tables = [table for pattern in patterns for table in _open(os.fspath(pattern), named, options)]
    if not tables:
        raise InputError("No file was given.")
    return tables[0] if len(tables) == 1 else _concatenate(tables)


def read_splits(name: str, config: str | None = None, streaming: bool = False) -> dict[str, Table]:
    """Each split that has rows.

    Args:
        name: A Hub data set or a `datasets` folder.
        config: Which of the data set's configurations.
        streaming: Whether to fetch the rows only as they are read.
    """
    import datasets

    is_saved = any(Path(name, marker).exists() for marker in ("state.json", "dataset_dict.json"))
    try:
        with _bars_only_on_a_terminal():
            if is_saved:
                splits = datasets.load_from_disk(name)
            else:
                splits = datasets.load_dataset(name, config, streaming=streaming)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"Can't load the data set {name!r}: {error}") from error
    if not isinstance(splits, Mapping):
        splits = {"train": splits}
    return {split: dataset_table(f"{name} ({split})", rows) for split, rows in splits.items() if _has_rows(rows)}


def pick_split(splits: Mapping[str, Table], name: str, split: str = "train") -> Table:
    """One `split` of the data set called `name`, or an error that lists its `splits`."""
    if split not in splits:
        raise InputError(f"{name} has no rows in a split named {split!r}. Its splits: {', '.join(splits) or 'none'}.")
    return splits[split]


def matching_paths(pattern: str) -> list[Path]:
    """The path itself if it exists, or else those that it matches as a glob, in order."""
    pattern = os.path.expanduser(pattern)
    if os.path.exists(pattern):
        return [Path(pattern)]
    return [Path(path) for path in sorted(glob.glob(pattern, recursive=True))]


@contextmanager
def _bars_only_on_a_terminal() -> Iterator[None]:
    import datasets

    if sys.stderr.isatty() or datasets.are_progress_bars_disabled():
        yield
        return
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        datasets.enable_progress_bars()


def _has_rows(rows: Iterable[object]) -> bool:
    return any(True for _ in rows)


def _open(pattern: str, named: Named, options: ReadOptions) -> Iterator[Table]:
    if pattern.startswith(HUB_PREFIX):
        name, _, rest = pattern.removeprefix(HUB_PREFIX).partition(":")
        config, _, split = rest.partition(":")
        yield pick_split(read_splits(name, config or None), name, split or "train")
        return
    paths = matching_paths(pattern)
    if not paths:
        raise InputError(f"No file matches {pattern}. Check the path; the working folder is {Path.cwd()}.")
    for path in paths:
        try:
            table = _read_folder(path) if path.is_dir() else read_file(path, named, options)
        except PermissionError as error:
            raise InputError(f"Can't read {path}: {error.strerror}.") from error
        if not _has_rows(table):
            raise InputError(f"{path} is empty below its header. Expected at least one row of text.")
        yield table


def _read_folder(path: Path) -> Table:
    if not any(path.glob("dataset_*.json")):
        raise InputError(f"{path} is a folder that `datasets` did not save. Name its files, as in '{path}/*.csv'.")
    return pick_split(read_splits(str(path)), str(path))


def _concatenate(tables: Sequence[Table]) -> Table:
    first = tables[0]
    shared = list(first.columns)
    for table in tables:
        if not any(map(table.find, shared)):
            raise InputError(f"{table.name} has the columns {quoted(table.columns)}, and none of {quoted(shared)}.")
        shared = list(filter(table.find, shared))
    nested = [field for field in first.nested if all(table.find(field) for table in tables)]

    def rows() -> Iterator[Row]:
        for table in tables:
            respelled = _respellings(table, first)
            for row in table:
                if respelled:
                    row = row._replace(cells={respelled.get(name, name): cell for name, cell in row.cells.items()})
                yield row

    name = f"{first.name} with {len(tables) - 1} more file(s)"
    return Table(name, shared, rows, first.has_header, nested=nested, parts=tables)


def _respellings(table: Table, first: Table) -> dict[str, str]:
    """The first file's name for each column that `table` spells in another way."""
    found = {table.find(column): column for column in reversed(first.columns)}
    return {own: column for own, column in found.items() if own and own not in first.columns}
