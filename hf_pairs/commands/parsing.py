"""Flags that the commands share."""

import argparse
import difflib
from collections.abc import Sequence
from typing import Any, NoReturn

from hf_pairs.errors import InputError


class Parser(argparse.ArgumentParser):
    """Reports a bad flag as one message, and takes no abbreviations."""

    def __init__(self, prog: str, **options: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        flags, unknown = self.parse_known_args(argv)
        if unknown:
            name = unknown[0].partition("=")[0]
            close = difflib.get_close_matches(name, self._option_string_actions, n=1)
            self.error(f"unknown argument {name}" + (f" (did you mean {close[0]}?)" if close else ""))
        return flags

    def add_model(self, **options: Any) -> None:
        self.add_argument("--model", required=True, help="a folder or a Hub id", **options)
        self.add_argument("--precision", default="fp32", help="fp32 (default), bf16 or fp16")
        self.add_argument("--trust_remote_code", action="store_true", help="let the model's own code run")

    def add_table(self, flag: str, holding: str) -> None:
        where = "files, globs, a `datasets` folder or hub:NAME[:CONFIG[:SPLIT]]"
        self.add_argument(flag, dest="table", metavar="FILE", nargs="+", required=True, help=f"{holding}: {where}")
        self.add_argument("--text_columns", nargs="+", help="the columns of text (default: found by their usual names)")
        self.add_argument("--label_column", help="the column of labels, where they are used")

    def add_output(self) -> None:
        self.add_argument("--output", help="a .jsonl, .csv or .tsv file (default: JSON Lines on stdout)")


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(text)
    return text.lower() == "true"


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"found {text!r}, and expected a whole number of 1 or more")
    return int(text)
