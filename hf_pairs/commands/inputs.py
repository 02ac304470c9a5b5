"""Opening the table and the models that the flags name."""

import os
from argparse import Namespace
from typing import Any

from hf_pairs.data.reading import read_files
from hf_pairs.data.table import Table
from hf_pairs.errors import InputError


def open_table(flags: Namespace) -> Table:
    """Also refuses an output that would replace the input."""
    for output in filter(None, (getattr(flags, "output", None), getattr(flags, "groups", None))):
        if os.path.realpath(output) in map(os.path.realpath, flags.table):
            raise InputError(f"{output} is both the input and an output. Write to another file.")
    return read_files(flags.table, [*(flags.text_columns or ()), flags.label_column, getattr(flags, "id_column", None)])


def model_options(flags: Namespace) -> dict[str, Any]:
    quiet_libraries()
    return {"precision": flags.precision, "trust_remote_code": flags.trust_remote_code}


def quiet_libraries() -> None:
    """No bar for loading and saving weights, which takes a moment."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda factory, args, options: factory(*args, **options | {"disable": True}))
