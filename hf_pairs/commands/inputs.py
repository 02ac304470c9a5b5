"""Opening the tables and the models that the flags name, once the outputs are known to be safe to write."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from hf_pairs.data.reading import ReadOptions, matching_paths, read_files
from hf_pairs.data.table import Table
from hf_pairs.data.writing import check_ending, check_writable, is_stream
from hf_pairs.errors import InputError

_INPUT_FLAGS = ("table", "query_file", "left", "right", "labels", "truth")
_OUTPUT_FLAGS = ("output", "groups", "deduplicated", "unmatched", "report")
# The endings of what a model's folder holds, and of nothing that rows are usually saved in.
_MODEL_FILE_ENDINGS = (".json", ".safetensors", ".bin", ".txt", ".model", ".md", ".py", ".jinja", ".onnx", ".pt")


class ModelOptions(TypedDict):
    """The keywords that `Encoder` and `Classifier` share."""

    precision: str
    device: str | None
    trust_remote_code: bool


def open_table(flags: Namespace) -> Table:
    """Check the command's outputs, and open its main input."""
    check_outputs(flags)
    return open_files(flags.table, flags, flags.text_columns)


def open_files(patterns: Sequence[str], flags: Namespace, text_columns: Sequence[str] | None) -> Table:
    """Open some files as one table. The columns that the flags name help to find its header."""
    named = [*(text_columns or ()), *(getattr(flags, "same", None) or ())]
    named += [getattr(flags, name, None) for name in ("label_column", "id_column")]
    return read_files(patterns, named, read_options(flags))


def read_options(flags: Namespace) -> ReadOptions:
    """What the flags say about how the files were saved."""
    return ReadOptions(encoding=flags.encoding, sheet=flags.sheet, no_header=flags.no_header)


def model_options(flags: Namespace) -> ModelOptions:
    """What the flags say about how to run a model."""
    return ModelOptions(precision=flags.precision, device=flags.device, trust_remote_code=flags.trust_remote_code)


def check_outputs(flags: Namespace) -> None:
    """Refuse an output that would fail once the work is done, or would replace an input, a model's file or another."""
    taken = {path.resolve(): "an input" for path in _input_paths(flags)}
    for flag in _OUTPUT_FLAGS:
        name = getattr(flags, flag, None)
        if not name or is_stream(name):
            continue
        path = Path(name)
        if path.resolve() in taken:
            raise InputError(f"{path} is both --{flag} and {taken[path.resolve()]}. Write to another file.")
        if _is_model_file(path):
            raise InputError(f"{path} is a file of the model in {path.parent}. Give --{flag} another file.")
        check_writable(path)
        _check_ending(path, ".html" if flag == "report" else getattr(flags, "output_suffix", None))
        taken[path.resolve()] = f"--{flag}"


def _input_paths(flags: Namespace) -> Iterator[Path]:
    for flag in _INPUT_FLAGS:
        given = getattr(flags, flag, None) or []
        for pattern in [given] if isinstance(given, str) else given:
            yield from matching_paths(pattern)


def _is_model_file(path: Path) -> bool:
    """Whether a file is there already, in a model's folder or in that of one of its modules."""
    if not path.is_file() or path.suffix not in _MODEL_FILE_ENDINGS:
        return False
    folder = path.parent
    has_weights = any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
    is_module = path.name == "config.json" and (folder.resolve().parent / "modules.json").exists()
    return is_module or (has_weights and (folder / "config.json").exists())


def _check_ending(path: Path, required: str | None) -> None:
    if required is None:
        check_ending(path)
    elif path.suffix.lower() not in (required, ""):
        raise InputError(f"Can't write {path}: this command writes a {required} file there.")
