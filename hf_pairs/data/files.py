"""One file as a table, in the format that its ending names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hf_pairs.data.delimited import read_delimited
from hf_pairs.data.json_files import are_json_objects, read_json, read_json_lines, starts_array_of_objects
from hf_pairs.data.lines import TextFile
from hf_pairs.data.names import Named
from hf_pairs.data.options import ReadOptions
from hf_pairs.data.rows import Row
from hf_pairs.data.table import Notes, Table
from hf_pairs.errors import InputError

_NOT_READ = {".xls", ".xlsb", ".ods", ".doc", ".docx", ".pdf", ".zip", ".bz2", ".xz", ".zst", ".arrow", ".npy"}


def read_file(path: Path, named: Named, options: ReadOptions) -> Table:
    """Open the file at `path`, given the columns that the user has `named` and the user's `options`."""
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file first.")
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if ending in _NOT_READ:
        raise InputError(f"Can't read {path}. Save it as text, CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    if ending in (".xlsx", ".xlsm"):
        from hf_pairs.data.xlsx import read_xlsx

        return read_xlsx(path, named, options)
    if ending == ".parquet":
        from hf_pairs.data.arrow import read_parquet

        return read_parquet(path)
    return _read_text_format(path, ending, named, options)


def _read_text_format(path: Path, ending: str, named: Named, options: ReadOptions) -> Table:
    notes = Notes()
    file = TextFile.open(path, options.encoding, notes)
    if ending in (".csv", ".tsv", ".tab"):
        return read_delimited(file, named, options.no_header, notes)
    if ending == ".json":
        return read_json(file, named, notes)
    head = list(filter(None, map(str.strip, file.head())))
    if ending in (".jsonl", ".ndjson"):
        read = read_json if starts_array_of_objects(head) else read_json_lines
        return read(file, named, notes)
    if are_json_objects(head):
        return read_json_lines(file, named, notes)
    if _has_tabs(head):
        return read_delimited(file, named, options.no_header, notes)
    return _plain_text(file, notes)


def _has_tabs(lines: Sequence[str]) -> bool:
    """Whether most lines have a tab, and all but a title's two."""
    with_tab = sum("\t" in line for line in lines)
    return with_tab >= max(1, len(lines) - 2, 0.6 * len(lines))


def _plain_text(file: TextFile, notes: Notes) -> Table:
    origin = f"{file.path}, line"

    def rows() -> Iterator[Row]:
        count = 0
        last_line = 0
        for line, text in enumerate(map(str.strip, file.lines()), 1):
            if text:
                count += 1
                last_line = line
                yield Row(origin, line, {"text": text})
        if last_line > count:
            notes.add(f"skipped {last_line - count:,} blank line(s), which row numbers leave out", warn=True)

    if next(rows(), None) is None:
        raise InputError(f"{file.path} is empty. Expected one text on each line.")
    return Table(str(file.path), ["text"], rows, notes=notes)
