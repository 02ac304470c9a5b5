"""Running tests' code on a GPU, real or simulated.

The simulation can't be undone, and Accelerate keeps its device and precision for the life of a process. So each call
gets a process of its own, forked from a server that has done the slow imports once.
"""

import importlib
import io
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial

from . import shim
from .state import card

SLOW_IMPORTS = ("hf_pairs.commands.tsdae", "hf_pairs.commands.pair_cls", "sentence_transformers")


def start_server(simulated):
    """Return the executor that a `Gpu` sends its calls to. Raises `shim.Unavailable`."""
    if simulated:
        shim.build()
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_server, (simulated,))


@dataclass(frozen=True)
class Gpu:
    """Runs code on a card with bf16 or without, in the test's folder and environment."""

    server: ProcessPoolExecutor
    simulated: bool
    bf16: bool

    def call(self, function, *args, **kwargs):
        """Return `function(*args, **kwargs)`, or raise what it raises.

        The function must be at the top level of a module, and its arguments and result must pickle: return tensors
        as arrays or lists. On the simulated device it can read `state.card`, which starts afresh for each call.
        """
        task = partial(_run, partial(function, *args, **kwargs), os.getcwd(), dict(os.environ), self.bf16)
        return self.server.submit(_in_a_fork, task).result()


def run_command(*argv):
    """Return the exit status, stdout and stderr of an `hf-pairs` command."""
    from hf_pairs.cli import main

    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(word) for word in argv])
    return status, out.getvalue(), err.getvalue()


def _prepare_server(simulated):
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check makes CUDA unusable after a fork
    if simulated:
        shim.simulate()
    for module in SLOW_IMPORTS:
        importlib.import_module(module)


def _in_a_fork(task):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
        return fork.submit(task).result()


def _run(call, folder, environment, bf16):
    from huggingface_hub import constants

    os.chdir(folder)
    os.environ.update(environment)
    constants.HF_ASSETS_CACHE = f"{folder}-assets"  # so that no vectors come from another test's cache
    card.bf16 = bf16
    return call()
