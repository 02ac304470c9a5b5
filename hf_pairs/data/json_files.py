"""JSON and JSON Lines files."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from hf_pairs.data.cells import mend_surrogates
from hf_pairs.data.limits import MAX_JSON
from hf_pairs.data.lines import TextFile
from hf_pairs.data.names import Named
from hf_pairs.data.records import records_table, rows_in
from hf_pairs.data.table import Notes, Table
from hf_pairs.errors import InputError

_DECODER = json.JSONDecoder()
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def read_json_lines(file: TextFile, named: Named, notes: Notes) -> Table:
    """Open a `file` of one JSON value a line. `named` and `notes` are as in `records_table`."""

    def records() -> Iterator[tuple[int, object]]:
        for number, line in enumerate(file.lines(), 1):
            if text := line.strip():
                yield number, _parse(text, file, number)

    return records_table(str(file.path), records, named, "line", notes)


def read_json(file: TextFile, named: Named, notes: Notes) -> Table:
    """Open a `file` that is an array of rows, an object that holds rows, or JSON Lines after all."""
    start = list(islice(filter(str.strip, file.lines(MAX_JSON)), 2))
    if not start or (len(start) == 2 and _is_json(start[0])):
        return read_json_lines(file, named, notes)
    value = _parse(_whole_text(file), file, 1)
    if isinstance(value, dict):
        value = rows_in(str(file.path), value, named)
    rows = value if isinstance(value, list) else [value]
    return records_table(str(file.path), lambda: enumerate(rows, 1), named, notes=notes)


def are_json_objects(lines: Sequence[str]) -> bool:
    """Whether there are lines and each is a JSON object, as in what we write under any unknown ending."""
    return bool(lines) and all(line.startswith("{") and _is_json(line) for line in lines)


def starts_array_of_objects(lines: Sequence[str]) -> bool:
    """Whether stripped lines are the start of a JSON file, which some tools save under the ending of JSON Lines."""
    return bool(re.match(r"\[\s*\{", "".join(lines[:2])))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _whole_text(file: TextFile) -> str:
    lines = []
    size = 0
    for line in file.lines(MAX_JSON):
        lines.append(line)
        size += len(line)
        if size > MAX_JSON:
            raise InputError(f"{file.path} is over the limit of {MAX_JSON:,} characters for JSON. Use JSON Lines.")
    return "".join(lines)


def _parse(text: str, file: TextFile, line: int) -> object:
    try:
        value = _DECODER.decode(text)
        if "\\u" in text and _SURROGATE_ESCAPE.search(text):
            value = json.loads(mend_surrogates(json.dumps(value, ensure_ascii=False)))
    except json.JSONDecodeError as error:
        raise InputError(f"{file.path}, line {line + error.lineno - 1}: not valid JSON ({error.msg}).") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.path}, line {line}: not valid JSON ({error}).") from error
    return value
