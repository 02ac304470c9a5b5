"""What the two training commands share: their flags, their data, and how they end."""

import argparse
import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from hf_pairs.commands.parsers import Parser
from hf_pairs.errors import InputError, Interrupted


def parse_arguments(arguments: Any, argv: Sequence[str]) -> Any:
    """The arguments, once they and the output folder are known to be usable."""
    from transformers import HfArgumentParser
    from transformers.hf_argparser import string_to_bool

    from hf_pairs.commands.inputs import quiet_libraries
    from hf_pairs.publishing.hub import resolve_repository
    from hf_pairs.training.folders import check_output_dir

    quiet_libraries()
    if argv and argv[0].lower().endswith((".json", ".yaml", ".yml")) and not argv[0].startswith("-"):
        argv = [*_flags_in(Path(argv[0])), *argv[1:]]
    parser = Parser(f"hf-pairs {arguments.VERB}", parents=[HfArgumentParser(arguments, add_help=False)])
    for action in parser._actions:
        if action.type is string_to_bool:  # one whose default is None would otherwise demand a value
            action.nargs, action.const = "?", True
    args = arguments(**vars(parser.parse(argv)))
    check_output_dir(args, resuming=bool(args.resume_from_checkpoint))
    if args.push_to_hub:
        args.hub_model_id = resolve_repository(args.repository, args.hub_token, args.hub_private_repo)
    return args


def open_splits(args: Any, streaming: bool = False) -> dict[str, Any]:
    """The `train`, `validation` and `test` tables that the flags name."""
    from hf_pairs.data.reading import pick_split, read_files, read_splits

    splits: dict[str, Any] = {}
    if args.dataset_name:
        found = read_splits(args.dataset_name, args.dataset_config_name, streaming)
        splits["train"] = pick_split(found, args.dataset_name)
        for split, names in (("validation", ("validation", "valid", "dev")), ("test", ("test",))):
            splits[split] = next((table for name, table in found.items() if name.startswith(names)), None)
    for split in ("train", "validation", "test"):
        files = getattr(args, f"{split}_file")
        splits[split] = (
            read_files(files, [*(args.text_columns or ()), args.label_column]) if files else splits.get(split)
        )
    if splits["train"] is None and (args.validation_file or args.test_file or args.dataset_config_name):
        raise InputError("There is no training data. Add --train_file or --dataset_name.")
    return splits


def load_start(model_class: Any, args: Any, default: str, **settings: Any) -> tuple[Any, Any]:
    """The model and its tokenizer: from the checkpoint when resuming, so that the base model needn't be there."""
    from transformers import set_seed

    from hf_pairs.models.base import load_tokenizer
    from hf_pairs.training.folders import checkpoint_to_resume

    set_seed(args.seed)
    options = {"trust_remote_code": args.trust_remote_code}
    checkpoint = checkpoint_to_resume(args, args.resume_from_checkpoint)
    if checkpoint and not args.trust_remote_code:  # a model's own code is only in the base model
        return model_class.from_pretrained(checkpoint), load_tokenizer(checkpoint)
    name = args.model_name_or_path or default
    return model_class.from_encoder(name, **settings, **options), load_tokenizer(name, **options)


@contextmanager
def finishing(trainer: Any, argv: Sequence[str]) -> Iterator[None]:
    """Around the training: afterwards save the model and print the results, or if it is stopped, how to resume."""
    from hf_pairs.data.writing import to_json

    args = trainer.args
    try:
        with redirect_stdout(sys.stderr):
            yield
            trainer.save_model()
    except Interrupted as stop:
        raise Interrupted(f"{stop} To resume:\n  {_resume_command(args, argv)}") from None
    if trainer.is_world_process_zero():
        print(to_json({"output_dir": args.output_dir} | trainer.results, indent=2))


def _resume_command(args: Any, argv: Sequence[str]) -> str:
    dropped = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("hub_token", "output_dir", "resume_from_checkpoint"):
        dropped.add_argument(f"--{name}", f"--{name.replace('_', '-')}")
    flags = [*dropped.parse_known_args(argv)[1], "--output_dir", args.output_dir, "--resume_from_checkpoint", "last"]
    several = ["accelerate", "launch", "--multi_gpu", "--num_processes", str(args.world_size), "-m", "hf_pairs"]
    return shlex.join([*(several if args.world_size > 1 else ["hf-pairs"]), args.VERB, *flags])


def _flags_in(path: Path) -> Iterator[str]:
    """A config file as flags, so that one parser checks both."""
    import yaml

    try:
        config = (json.loads if path.suffix.lower() == ".json" else yaml.safe_load)(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Can't read the config file {path}: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} should map flag names to values. To train on it as data, put --train_file before it.")
    for name, value in config.items():
        if value is False and str(name).endswith("_strategy"):  # YAML reads a bare `no` as false
            value = "no"
        if isinstance(value, list):
            yield from (f"--{name}", *map(str, value or ["none"]))
        elif value is not None:
            yield f"--{name}={json.dumps(value) if isinstance(value, dict) else value}"
