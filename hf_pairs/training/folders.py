"""The output folder: claiming it for one run, and making sure that the run destroys nothing in it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from hf_pairs.data.reading import matching_paths
from hf_pairs.errors import InputError, setting
from hf_pairs.publishing.staging import check_replaceable, holds_our_model, our_files
from hf_pairs.training.arguments import Arguments
from hf_pairs.training.checkpoints import checkpoints, is_finished, is_ours, remove_checkpoint

RESULTS = "all_results.json"
REPORT = "report.html"
PREDICTIONS = "predictions.jsonl"
BESIDE_THE_MODEL = (RESULTS, REPORT, PREDICTIONS)

_LOCK = ".hf_pairs.lock"
_held_locks: ContextVar[tuple[Path, ...]] = ContextVar("held_locks", default=())


@contextmanager
def claimed(folder: Path, is_writer: bool = True) -> Iterator[None]:
    """While open, refuse `folder` to every other run. The lock ends with the process, however that ends.

    Args:
        folder: It is made if need be, and removed again if it stays empty.
        is_writer: False in the processes of a run that write nothing, which claim nothing.
    """
    lock_path = Path(os.path.realpath(folder), _LOCK)
    if not is_writer or lock_path in _held_locks.get():  # a command's claim covers its trainer's
        yield
        return
    made = [path for path in (folder, *folder.parents) if not os.path.exists(path)]
    lock = _lock(folder, lock_path)
    token = _held_locks.set((*_held_locks.get(), lock_path))
    try:
        yield
    finally:
        _held_locks.reset(token)
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
        for path in made:
            with suppress(OSError):
                path.rmdir()


def check_output_dir(args: Arguments, resuming: bool, other_inputs: Iterable[str] = ()) -> None:
    """Refuse a folder in which the run would replace the user's files, its own input, or unasked, an earlier run.

    Args:
        args: Names the folder, the starting model and the data.
        resuming: Whether the run goes on from a checkpoint, if there is one.
        other_inputs: Paths and globs that the run reads, beside those in `args`.
    """
    folder = Path(str(args.output_dir))
    found = checkpoints(folder)
    check_replaceable(folder, BESIDE_THE_MODEL)
    for checkpoint in found:
        if not is_ours(checkpoint):
            raise InputError(f"{checkpoint} was not written by hf_pairs. Move it, or {_elsewhere()}.")

    inputs = [*args.input_patterns, *other_inputs]
    if args.model_name_or_path:
        inputs.append(args.model_name_or_path)
    exported = [folder / name for name in our_files(folder, BESIDE_THE_MODEL)]
    _check_inputs_survive(inputs, found + exported)
    if args.overwrite_output_dir:
        return

    overwrite = setting("overwrite_output_dir", True)
    if holds_our_model(folder):
        raise InputError(f"{folder} already has a model. Add {overwrite}, or {_elsewhere()}.")
    if found and not resuming:
        raise InputError(
            f"{folder} has the checkpoints of an unfinished run. "
            f"Add {setting('resume_from_checkpoint', 'last')} to go on, or {overwrite} to start again."
        )


def clear_checkpoints(folder: Path, resuming: bool) -> None:
    """Remove an earlier run's checkpoints from `folder`, or if `resuming`, only the half-written ones."""
    for checkpoint in checkpoints(folder):
        if not (resuming and is_finished(checkpoint)):
            remove_checkpoint(checkpoint)


def _lock(folder: Path, lock_path: Path) -> BaseFileLock:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_path, timeout=0)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another run is using {folder}. Wait for it, or {_elsewhere()}.") from error
    except OSError as error:
        raise InputError(f"Can't write to {folder}: {error.strerror}. Fix that, or {_elsewhere()}.") from error
    return lock


def _check_inputs_survive(patterns: Iterable[str], replaced: Iterable[Path]) -> None:
    doomed = {path.resolve() for path in replaced}
    for pattern in patterns:
        for path in matching_paths(os.fspath(pattern)):
            if path.resolve() in doomed:
                raise InputError(f"This run reads {path}, and would delete it. Move it, or {_elsewhere()}.")


def _elsewhere() -> str:
    return f"choose another {setting('output_dir')}"
