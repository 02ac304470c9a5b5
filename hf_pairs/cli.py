"""The `hf-pairs` command: pick the verb, and turn a failure into one message."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from safetensors import SafetensorError

from hf_pairs.commands.parsing import Parser
from hf_pairs.errors import InputError, Interrupted, RunError

VERBS = {
    "tsdae": "train a sentence encoder from unlabelled text",
    "pair-cls": "train a pair classifier from labelled pairs",
    "predict": "classify pairs",
    "evaluate": "score models on labelled data",
    "encode": "turn texts into vectors",
    "search": "find the texts nearest to a query",
    "duplicates": "find the texts that mean the same",
    "push": "upload a finished model to the Hub",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 2 for bad input, 1 for a run that failed, and 130 for one that was stopped."""
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = Parser("hf-pairs", description="Find which of your texts mean the same.")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for verb, summary in VERBS.items():
        verbs.add_parser(verb, help=summary)
    _log_to_stderr()
    atexit.register(gc.freeze)  # or Python spends a second at exit on collecting torch's modules
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        verb = parser.parse_args(argv[:1]).verb
        command = import_module(f"hf_pairs.commands.{verb.replace('-', '_')}")
        command.run(Parser(f"hf-pairs {verb}", description=command.__doc__), argv[1:])
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except (Interrupted, KeyboardInterrupt) as error:
        return _fail(str(error) or "Stopped.", 130)
    except BrokenPipeError:  # as with `| head`; Python would complain again when it flushes stdout
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RunError, OSError, SafetensorError) as error:
        return _fail(f"error: {error}", 1)
    return 0


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status


def _log_to_stderr() -> None:
    logger = logging.getLogger("hf_pairs")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
