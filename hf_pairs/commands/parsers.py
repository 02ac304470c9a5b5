"""Every command's flags. Nothing heavy is imported here, so that `--help` and a mistyped flag are answered at once."""

import argparse
import difflib
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, NoReturn

from hf_pairs.defaults import DEFAULT_ENCODER
from hf_pairs.errors import InputError
from hf_pairs.training.options import Options, PairOptions, TsdaeOptions

VERBS = {
    "duplicates": "find the rows of a file that mean the same",
    "link": "find which rows of one file match rows of another",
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
        """Raise, where argparse would print its usage and exit."""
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
    _add_table(parser, "--input", "the texts")
    _add_id_column(parser)
    _add_output(parser)
    parser.add_argument("--deduplicated", metavar="FILE", help="a file for the rows that stay, with every column")
    parser.add_argument("--groups", metavar="FILE", help="a file for every row with its group, and whether it stays")
    parser.add_argument(
        "--keep", choices=("first", "last", "longest"), default="first", help="which row stays (default: first)"
    )
    _add_matching(parser)


def _link(parser: Parser) -> None:
    parser.add_argument("--left", metavar="FILE", nargs="+", required=True, help=f"the rows of `id1`: {_SOURCES}")
    parser.add_argument("--right", metavar="FILE", nargs="+", required=True, help="the rows of `id2`")
    _add_reading(parser)
    parser.add_argument("--right_columns", nargs="+", help="the columns of text in --right, if they have other names")
    _add_id_column(parser)
    _add_output(parser)
    parser.add_argument("--one_to_one", action="store_true", help="give each row one partner at most")
    parser.add_argument("--unmatched", metavar="FILE", help="a file for the left rows that match nothing")
    _add_matching(parser)


def _search(parser: Parser) -> None:
    _add_encoder(parser)
    _add_table(parser, "--corpus", "the texts to search")
    _add_id_column(parser)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--query", nargs="+", action="extend", help="one or more texts to search for")
    source.add_argument("--query_file", help="a file of them")
    parser.add_argument("--query_columns", nargs="+", help="the columns of text in --query_file, if they differ")
    parser.add_argument("--top_k", type=count, default=10, help="hits for each query (default: 10)")
    parser.add_argument("--threshold", type=float, help="the least score of a hit")
    _add_fast(parser)
    parser.add_argument("--classifier", help="a pair classifier that re-ranks the hits")
    _add_output(parser)


def _encode(parser: Parser) -> None:
    _add_encoder(parser)
    _add_table(parser, "--input", "the texts")
    parser.add_argument("--output", required=True, help="a .npy file, whose row i is text i")
    parser.add_argument("--normalize", action="store_true", help="scale each vector to unit length")
    parser.set_defaults(output_suffix=".npy")


def _predict(parser: Parser) -> None:
    parser.add_argument("--model", required=True, help="a pair classifier: a folder or a Hub id")
    _add_runtime(parser)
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
    "link": _link,
    "search": _search,
    "encode": _encode,
    "predict": _predict,
    "evaluate": _evaluate,
    "push": _push,
}


# Flags that several verbs share.


def _add_matching(parser: Parser) -> None:
    add = parser.add_argument
    add("--same", metavar="COLUMN", nargs="+", help="compare only rows that agree in these columns")
    add("--min_probability", type=float, metavar="P", help="the least probability of a match; higher is stricter")
    add("--to_label", type=count, metavar="N", help="write N questions to answer, in place of the pairs")
    add("--seed", type=natural, default=0, help="another one draws other questions")
    add("--labels", metavar="FILE", nargs="+", action="extend", help="answers to learn from: id1, id2 and label")
    add("--report", metavar="PAGE.html", help="a page on which to review the result and answer questions")
    add("--truth", metavar="FILE", help="known groups (id, group) or matches (id1, id2) to score the result by")
    add("--threshold", type=float, help="let the plain cosine alone decide, or the classifier's score, at this value")
    add("--classifier", help="a pair classifier that decides, or with --labels that adds its evidence")
    add("--min_cosine", type=float, default=0.6, help="of a pair that the classifier reads (default: 0.6)")
    add("--top_k", type=count, help="neighbours of each text (default: 10, or 5 for a plain cosine or a classifier)")
    _add_fast(parser)
    _add_encoder(parser)
    parser.set_defaults(precision="auto")


def _add_fast(parser: Parser) -> None:
    parser.add_argument("--fast", action="store_true", help="use the model's token embeddings, and no transformer pass")


def _add_encoder(parser: Parser) -> None:
    parser.add_argument("--model", default=DEFAULT_ENCODER, help=f"a folder or a Hub id (default: {DEFAULT_ENCODER})")
    _add_runtime(parser)


def _add_runtime(parser: Parser) -> None:
    precisions = "fp32, bf16, fp16, int8, or auto for int8 where it is faster and agrees (default: %(default)s)"
    parser.add_argument("--precision", default="fp32", help=precisions)
    parser.add_argument("--device", help="cpu, cuda, cuda:1, mps, ... (default: an accelerator if there is one)")
    parser.add_argument("--trust_remote_code", action="store_true", help="let the model's own code run")


def _add_table(parser: Parser, flag: str, contents: str) -> None:
    parser.add_argument(flag, dest="table", metavar="FILE", nargs="+", required=True, help=f"{contents}: {_SOURCES}")
    _add_reading(parser)


def _add_reading(parser: Parser) -> None:
    parser.add_argument("--text_columns", nargs="+", help="the columns of text (default: found by their usual names)")
    parser.add_argument("--label_column", help="the column of labels, where they are used")
    parser.add_argument("--encoding", help="of a text file, such as utf-8 or cp1250 (default: detected)")
    parser.add_argument("--sheet", help="the sheet of a workbook to read")
    parser.add_argument("--no_header", action="store_true", help="the first row is data; columns are named 1, 2, 3")


def _add_id_column(parser: Parser) -> None:
    parser.add_argument("--id_column", help="the column of ids (default: `id`, or else row numbers)")


def _add_output(parser: Parser) -> None:
    parser.add_argument("--output", help="a .jsonl, .csv, .tsv, .xlsx or .parquet file (default: JSON Lines on stdout)")


def boolean(text: str) -> bool:
    """A flag's value of `true` or `false`."""
    if text.lower() not in ("true", "false"):
        raise ValueError(text)
    return text.lower() == "true"


def natural(text: str) -> int:
    """A flag's value that is a whole number of 0 or more."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"found {text!r}, and expected a whole number")
    return int(text)


def count(text: str) -> int:
    """A flag's value that is a whole number of 1 or more."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"found {text!r}, and expected a whole number of 1 or more")
    return int(text)
