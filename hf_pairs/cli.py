"""The `hf-pairs` command: pick the verb, and turn a failure into one message."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from safetensors import SafetensorError

from hf_pairs.commands.parsers import parse_command
from hf_pairs.errors import InputError, Interrupted, RunError, command_line
from hf_pairs.inference.processes import shared_among_processes


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 2 for bad input, 1 for a run that failed, and 130 for one that was stopped."""
    argv = sys.argv[1:] if argv is None else list(argv)
    _log_to_stderr()
    atexit.register(gc.freeze)  # or Python spends a second at exit on collecting torch's modules
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with command_line(), _sigterm_as_interrupt():
            flags = parse_command(argv)
            command = import_module(f"hf_pairs.commands.{flags.verb.replace('-', '_')}")
            shares = flags.verb in ("encode", "predict", "duplicates", "link")
            with shared_among_processes() if shares else nullcontext(True) as runs_command:
                if runs_command:
                    command.run(flags)
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except (Interrupted, KeyboardInterrupt) as error:
        return _fail(str(error) or "Stopped.", 130)
    except BrokenPipeError:  # as with `| head`; Python would complain again when it flushes stdout
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RunError, OSError, SafetensorError) as error:
        return _fail(f"error: {error}", 1)
    return 0


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Let SIGTERM unwind the stack as Ctrl-C does, so that no partial file is left."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status


def _log_to_stderr() -> None:
    logger = logging.getLogger("hf_pairs")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
