"""What the two training commands share: their flags, and how they end."""

import argparse
import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TypeVar

import datasets
import yaml
from transformers import HfArgumentParser
from transformers.hf_argparser import string_to_bool
from transformers.utils import logging as transformers_logging

from hf_pairs.commands.parsers import Parser
from hf_pairs.data.writing import to_json
from hf_pairs.errors import InputError, Interrupted
from hf_pairs.publishing.access import resolve_repository
from hf_pairs.training import folders
from hf_pairs.training.arguments import Arguments
from hf_pairs.training.trainer import PackedTrainer

Args = TypeVar("Args", bound=Arguments)

_CONFIG_ENDINGS = (".json", ".yaml", ".yml")


@contextmanager
def started(arguments: type[Args], argv: Sequence[str]) -> Iterator[Args]:
    """Parse `argv` as `arguments`, check what can be checked without a model, and hold the output folder."""
    if not sys.stderr.isatty():
        datasets.disable_progress_bars()
        transformers_logging.disable_progress_bar()
    args = _parse(arguments, argv)
    with folders.claimed(Path(str(args.output_dir)), args.should_save):
        folders.check_output_dir(args, resuming=bool(args.resume_from_checkpoint))
        if args.push_to_hub:
            args.hub_model_id = resolve_repository(args.repository, args.hub_token, args.hub_private_repo)
        yield args


def names_data(args: Arguments) -> bool:
    """Return whether `args` say anything of data. A run that names none trains on the built-in sample."""
    files = (args.train_file, args.validation_file, args.test_file)
    return bool(any(files) or args.dataset_name or args.dataset_config_name)


def train_and_save(trainer: PackedTrainer, argv: Sequence[str]) -> None:
    """Run `trainer`, export its model and print its results. If it is stopped, say how to resume `argv`."""
    try:
        with redirect_stdout(sys.stderr):
            trainer.train()
            trainer.save_model()
    except Interrupted as stop:
        if trainer.guard.stopped:
            raise Interrupted(f"{stop} To resume:\n  {_resume_command(trainer.args, argv)}") from None
        raise
    if trainer.is_world_process_zero():
        print(to_json({"output_dir": trainer.args.output_dir, **trainer.results}, indent=2))


def _parse(arguments: type[Args], argv: Sequence[str]) -> Args:
    first = argv[0] if argv else ""
    if first.lower().endswith(_CONFIG_ENDINGS) and not first.startswith("-"):
        argv = [*_flags_in(Path(first)), *argv[1:]]
    stock_parser = HfArgumentParser(arguments, add_help=False)
    parser = Parser(f"hf-pairs {arguments.VERB}", parents=[stock_parser])
    for action in parser._actions:
        if action.type is string_to_bool:  # one whose default is None would otherwise demand a value
            action.nargs = "?"
            action.const = True
    return arguments(**vars(parser.parse(argv)))


def _flags_in(path: Path) -> Iterator[str]:
    """A config file as flags, so that one parser checks both."""
    load = json.loads if path.suffix.lower() == ".json" else yaml.safe_load
    try:
        config = load(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Can't read the config file {path}: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} should map flag names to values. To train on it as data, put --train_file before it.")
    for name, value in config.items():
        if value is not None:
            yield from _as_flag(str(name), value)


def _as_flag(name: str, value: object) -> list[str]:
    if isinstance(value, list):
        return [f"--{name}", *map(str, value or ["none"])]
    if isinstance(value, dict):
        value = json.dumps(value)
    elif value is False and name.endswith("_strategy"):  # YAML reads a bare `no` as false
        value = "no"
    return [f"--{name}={value}"]


def _resume_command(args: Arguments, argv: Sequence[str]) -> str:
    dropped = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("hub_token", "output_dir", "resume_from_checkpoint"):
        dropped.add_argument(f"--{name}", f"--{name.replace('_', '-')}")
    _, kept = dropped.parse_known_args(argv)
    program = ["hf-pairs"]
    if args.world_size > 1:
        program = ["accelerate", "launch", "--multi_gpu", "--num_processes", str(args.world_size), "-m", "hf_pairs"]
    resume = ["--output_dir", str(args.output_dir), "--resume_from_checkpoint", "last"]
    return shlex.join([*program, args.VERB, *kept, *resume])
