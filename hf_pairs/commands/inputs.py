"""Opening the table and the models that the flags name."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from hf_pairs.data.reading import matching_paths, read_files
from hf_pairs.data.table import Table
from hf_pairs.data.writing import check_writable, is_stream, row_delimiter
from hf_pairs.errors import InputError


def open_table(flags: Namespace) -> Table:
    """First refuses an output that would fail once the work is done, or would replace another of the files."""
    given = {name: value for name, value in vars(flags).items() if value}
    patterns = filter(None, [*flags.table, given.get("query_file")])
    taken = {path.resolve(): "an input" for pattern in patterns for path in matching_paths(pattern)}
    for flag in ("output", "groups"):
        if flag not in given or is_stream(path := Path(given[flag])):
            continue
        if path.resolve() in taken:
            raise InputError(f"{path} is both --{flag} and {taken[path.resolve()]}. Write to another file.")
        if (suffix := given.get("output_suffix")) is None:
            row_delimiter(path)
        elif path.suffix.lower() not in (suffix, ""):
            raise InputError(f"Can't write {path}: this command writes a {suffix} file.")
        check_writable(path)
        taken[path.resolve()] = f"--{flag}"
    return read_files(flags.table, [*given.get("text_columns", ()), flags.label_column, given.get("id_column")])


def model_options(flags: Namespace) -> dict[str, Any]:
    quiet_libraries()
    return {"precision": flags.precision, "trust_remote_code": flags.trust_remote_code}


def quiet_libraries() -> None:
    """No bar for loading and saving weights, which takes a moment."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda factory, args, options: factory(*args, **options | {"disable": True}))
