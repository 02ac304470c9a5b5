"""Every command's flags. Nothing heavy is imported here, so that `--help` and a mistyped flag are answered at once."""

import argparse
import difflib
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, NoReturn

from hf_pairs.errors import InputError
from hf_pairs.training.options import Options, PairOptions, TsdaeOptions

VERBS = {
    "duplicates": "find the texts that mean the same",
    "search": "find the texts nearest to a query",
    "encode": "turn texts into vectors",
    "tsdae": "train a sentence encoder from unlabelled text",
    "pair-cls": "train a pair classifier from labelled pairs",
    "predict": "classify pairs",
    "evaluate": "score models on labelled data",
    "push": "upload a finished model to the Hub",
}
_TRAINER_OPTIONS: dict[str, type[Options]] = {"tsdae": TsdaeOptions, "pair-cls": PairOptions}
_SOURCES = "files, globs, a `datasets` folder or hub:NAME[:CONFIG[:SPLIT]]"


class Parser(argparse.ArgumentParser):
    """Reports a bad flag as one message, and takes no abbreviations."""

    def __init__(self, prog: str, **options: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        """Parse the flags, and suggest the nearest real one for a flag that is unknown."""
        flags, unknown = self.parse_known_args(argv)
        if unknown:
            name = unknown[0].partition("=")[0]
            close = difflib.get_close_matches(name, self._option_string_actions, n=1)
            suggestion = f" (did you mean {close[0]}?)" if close else ""
            self.error(f"unknown argument {name}{suggestion}")
        return flags


def parse_command(argv: Sequence[str]) -> argparse.Namespace:
    """The `verb` and its flags. A trainer's flags need transformers to parse, so they are left in `argv`."""
    verb = _parse_verb(argv[:1])
    parser = Parser(f"hf-pairs {verb}", description=VERBS[verb].capitalize() + ".")
    if verb in _TRAINER_OPTIONS:
        if "-h" in argv or "--help" in argv:
            _show_trainer_help(parser, _TRAINER_OPTIONS[verb])
        return argparse.Namespace(verb=verb, argv=argv[1:])
    _FLAGS[verb](parser)
    parser.set_defaults(verb=verb)
    return parser.parse(argv[1:])


def _parse_verb(argv: Sequence[str]) -> str:
    parser = Parser("hf-pairs", description="Find which of your texts mean the same.")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for verb, summary in VERBS.items():
        verbs.add_parser(verb, help=summary)
    return parser.parse_args(argv).verb


def _show_trainer_help(parser: Parser, options: type[Options]) -> None:
    for option in fields(options):
        flag, description = f"--{option.name}", option.metadata["help"]
        if "bool" in str(option.type):
            parser.add_argument(flag, action="store_true", help=description)
        elif option.default is None:
            parser.add_argument(flag, metavar="VALUE", help=description)
        else:
            parser.add_argument(flag, metavar="VALUE", help=f"{description} (default: {option.default})")
    parser.usage = f"{parser.prog} [FILE.json | FILE.yaml] [flags]"
    parser.epilog = (
        "Every other TrainingArguments flag works too. A JSON or YAML file of flags may come first, in place of them."
    )
    parser.parse_args(["--help"])


# Each verb's flags.


def _duplicates(parser: Parser) -> None:
    _add_model(parser)
    _add_table(parser, "--input", "the texts")
    parser.add_argument("--id_column", help="the column of ids (default: `id`, or else row numbers)")
    parser.add_argument("--classifier", help="a pair classifier that decides on the encoder's candidates")
    parser.add_argument("--threshold", type=float, help="default: the classifier's saved one, or a cosine of 0.85")
    parser.add_argument("--top_k", type=count, default=5, help="neighbours proposed for each text (default: 5)")
    parser.add_argument("--min_cosine", type=float, default=0.6, help="of a pair that a classifier sees (default: 0.6)")
    parser.add_argument("--to_label", type=count, metavar="N", help="write the N candidates most worth a label instead")
    parser.add_argument("--groups", help="a file for every input row with its group, and whether to keep it")
    _add_output(parser)


def _search(parser: Parser) -> None:
    _add_model(parser)
    _add_table(parser, "--corpus", "the texts to search")
    parser.add_argument("--id_column", help="the column of ids (default: `id`, or else row numbers)")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--query", nargs="+", action="extend", help="one or more texts to search for")
    source.add_argument("--query_file", help="a file of them")
    parser.add_argument("--query_columns", nargs="+", help="the columns of text in --query_file")
    parser.add_argument("--top_k", type=count, default=10, help="hits for each query (default: 10)")
    parser.add_argument("--classifier", help="a pair classifier that re-ranks the hits")
    _add_output(parser)


def _encode(parser: Parser) -> None:
    _add_model(parser)
    _add_table(parser, "--input", "the texts")
    parser.add_argument("--output", required=True, help="a .npy file, whose row i is text i")
    parser.add_argument("--normalize", action="store_true", help="scale each vector to unit length")
    parser.set_defaults(output_suffix=".npy")


def _predict(parser: Parser) -> None:
    _add_model(parser)
    _add_table(parser, "--input", "the pairs")
    _add_output(parser)
    parser.add_argument("--threshold", type=float, help="in place of the one saved with the model")


def _evaluate(parser: Parser) -> None:
    parser.add_argument("--model", required=True, nargs="+", action="extend", help="folders or Hub ids")
    _add_runtime(parser)
    _add_table(parser, "--input", "scored or labelled pairs, texts with a class, or queries")
    parser.add_argument("--left", metavar="FILE", nargs="+", help="for pairs of ids: the table that they refer to")
    parser.add_argument("--right", metavar="FILE", nargs="+", help="the table of the second ids, if it is another")
    parser.add_argument("--right_columns", nargs="+", help="the columns of text in --right, if they differ")
    parser.add_argument("--id_column", help="the column of ids in those tables (default: `id`, or else row numbers)")
    parser.add_argument("--positive_label", help="which of two labels means yes")
    parser.add_argument("--output", help="a JSON file (default: stdout)")


def _push(parser: Parser) -> None:
    parser.add_argument("--model", required=True, help="a finished model's folder, or a Hub id to copy")
    parser.add_argument("--hub_model_id", required=True, help="NAME or OWNER/NAME")
    parser.add_argument(
        "--hub_private_repo", type=boolean, nargs="?", const=True, help="false makes a new repository public"
    )
    parser.add_argument("--hub_revision", help="a branch (default: main)")


_FLAGS: dict[str, Callable[[Parser], None]] = {
    "duplicates": _duplicates,
    "search": _search,
    "encode": _encode,
    "predict": _predict,
    "evaluate": _evaluate,
    "push": _push,
}


# Flags that several verbs share.


def _add_model(parser: Parser) -> None:
    parser.add_argument("--model", required=True, help="a folder or a Hub id")
    _add_runtime(parser)


def _add_runtime(parser: Parser) -> None:
    parser.add_argument("--precision", default="fp32", help="fp32 (default), bf16 or fp16")
    parser.add_argument("--device", help="cpu, cuda, cuda:1, mps, ... (default: an accelerator if there is one)")
    parser.add_argument("--trust_remote_code", action="store_true", help="let the model's own code run")


def _add_table(parser: Parser, flag: str, contents: str) -> None:
    parser.add_argument(flag, dest="table", metavar="FILE", nargs="+", required=True, help=f"{contents}: {_SOURCES}")
    parser.add_argument("--text_columns", nargs="+", help="the columns of text (default: found by their usual names)")
    parser.add_argument("--label_column", help="the column of labels, where they are used")
    parser.add_argument("--encoding", help="of a text file, such as utf-8 or cp1250 (default: detected)")
    parser.add_argument("--sheet", help="the sheet of a workbook to read")
    parser.add_argument("--no_header", action="store_true", help="the first row is data; columns are named 1, 2, 3")


def _add_output(parser: Parser) -> None:
    parser.add_argument("--output", help="a .jsonl, .csv, .tsv, .xlsx or .parquet file (default: JSON Lines on stdout)")


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(text)
    return text.lower() == "true"


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"found {text!r}, and expected a whole number of 1 or more")
    return int(text)
