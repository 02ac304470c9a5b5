"""The output folder: claiming it, and the checkpoints in it."""

import json
import shutil
import tempfile
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list

from hf_pairs.errors import InputError
from hf_pairs.publishing.export import EXPORTED

RESULTS, REPORT, PREDICTIONS = "all_results.json", "report.html", "predictions.jsonl"
RUN_NOTES, RUN_WEIGHTS, TRAINER_STATE = "run.json", "run.safetensors", "trainer_state.json"


def new_run_folder(verb: str) -> str:
    """A name under runs/ that no other run has, the same in every process."""
    stem = f"runs/{verb}-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return broadcast_object_list([next(name for name in names if not Path(name).exists())])[0]


def checkpoints(folder: str | Path) -> list[Path]:
    """Oldest first."""
    found = [path for path in Path(folder).glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]
    return sorted(found, key=lambda path: int(path.name.removeprefix("checkpoint-")))


def is_finished(checkpoint: Path) -> bool:
    """The Trainer's state is the last file written."""
    try:
        return bool(json.loads((checkpoint / TRAINER_STATE).read_bytes()))
    except (OSError, ValueError):
        return False


def is_whole(checkpoint: Path) -> bool:
    """Whether training can go on from it: it was finished, and nothing has been removed from it since."""
    needed = (RUN_NOTES, RUN_WEIGHTS, "model.safetensors", "optimizer.pt")
    return is_finished(checkpoint) and all((checkpoint / name).exists() for name in needed)


def checkpoint_to_resume(args: Any, wanted: str | bool | None) -> Path | None:
    """The checkpoint that `wanted` names. `last` is the newest whole one, or with none yet, the start."""
    if not wanted:
        return None
    if str(wanted).lower() in ("last", "true"):
        if "output_dir" not in args.given:
            raise InputError("--resume_from_checkpoint last needs the --output_dir of the run to resume.")
        found = checkpoints(args.output_dir)
        wanted = next((str(path) for test in (is_whole, is_finished) for path in reversed(found) if test(path)), None)
        if wanted is None:
            return None
    if not is_whole(path := Path(str(wanted))):
        raise InputError(f"{wanted} is not a whole checkpoint of hf_pairs, with its optimiser, so it can't be resumed.")
    return path


def check_output_dir(args: Any, resuming: bool) -> None:
    """Refuse a folder that can't be written, or in which this run would replace another's work."""
    folder = Path(args.output_dir)
    try:
        tempfile.TemporaryFile(dir=next(path for path in (folder, *folder.parents) if path.exists())).close()
    except OSError as error:
        raise InputError(f"Can't write to {folder}: {error.strerror}. Choose another --output_dir.") from error
    if args.overwrite_output_dir:
        return
    # An export puts config.json in place last, so without it a resumed run replaces only its own leftovers.
    names = ("config.json",) if resuming else (*EXPORTED, RESULTS, REPORT, PREDICTIONS)
    if found := next((name for name in names if (folder / name).exists()), None):
        raise InputError(f"{folder} already has {found}. Choose another --output_dir, or add --overwrite_output_dir.")
    if not resuming and checkpoints(folder):
        raise InputError(
            f"{folder} has the checkpoints of an unfinished run. "
            "Add --resume_from_checkpoint last to go on, or --overwrite_output_dir to start again."
        )


def clear_checkpoints(folder: str | Path, resuming: bool) -> None:
    """Remove an earlier run's checkpoints, or on resuming, half-written ones that would crowd out whole ones."""
    for checkpoint in checkpoints(folder):
        is_ours = any(checkpoint.glob(f"*{RUN_WEIGHTS}*")) or not any(checkpoint.iterdir())
        if not resuming or (is_ours and not is_finished(checkpoint)):
            shutil.rmtree(checkpoint)
