"""The checkpoints in an output folder: which are ours, which can be resumed, and removing them."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from safetensors import SafetensorError, safe_open
from transformers.trainer_utils import sort_checkpoints

from hf_pairs.errors import InputError

logger = logging.getLogger(__name__)

RUN_WEIGHTS = "run.safetensors"  # written first, and so marks a checkpoint as ours
RUN_NOTES = "run.json"
TRAINER_STATE = "trainer_state.json"  # written last, and so marks a checkpoint as finished

_NEEDED = (
    TRAINER_STATE,
    "config.json",
    "model.safetensors",
    "optimizer.pt",
    "scheduler.pt",
    "tokenizer.json",
    "tokenizer_config.json",
    RUN_NOTES,
    RUN_WEIGHTS,
)
_RANDOM_STATES = "rng_state*.pth"
_OPTIONAL = (
    _RANDOM_STATES,
    "scaler.pt",
    "training_args.bin",
    "added_tokens.json",
    "chat_template.jinja",
    "special_tokens_map.json",
    "tokenizer.model",
)
_TEMPORARY = (".*.partial", ".tmp??????")  # what a killed `atomic_write` or `save_file` leaves


def means_last(wanted: object) -> bool:
    """Return whether `wanted`, a value of `resume_from_checkpoint`, asks for the newest checkpoint."""
    return str(wanted).lower() in ("last", "true")


def checkpoint_path(folder: str | Path, step: int) -> Path:
    """Return where the run in `folder` saves its checkpoint of `step`."""
    return Path(folder, f"checkpoint-{step}")


def step_of(checkpoint: Path) -> int:
    """Return the step at which `checkpoint` was saved."""
    return int(checkpoint.name.removeprefix("checkpoint-"))


def checkpoints(folder: str | Path) -> list[Path]:
    """Return the checkpoints in `folder`, whoever wrote them, oldest first."""
    found = map(Path, sort_checkpoints(str(folder)))
    numbered = [path for path in found if path.name.removeprefix("checkpoint-").isdecimal()]
    return list(filter(_files, numbered))


def is_ours(checkpoint: Path) -> bool:
    """Return whether a run of hf_pairs wrote `checkpoint` where it is. A link was put there by someone else."""
    has_mark = any(checkpoint.glob(f"*{RUN_WEIGHTS}*"))
    notes = checkpoint / RUN_NOTES
    has_notes = notes.is_file() and b'"identity"' in notes.read_bytes()
    return (has_mark or has_notes) and not checkpoint.is_symlink()


def is_finished(checkpoint: Path) -> bool:
    """Return whether the writing of `checkpoint` came to its end."""
    return _is_sound(checkpoint / TRAINER_STATE)


def is_whole(checkpoint: Path) -> bool:
    """Return whether training can go on from `checkpoint`: no file of it is missing or damaged."""
    needed = [checkpoint / name for name in _NEEDED]
    random_states = list(checkpoint.glob(_RANDOM_STATES))
    scaler = list(checkpoint.glob("scaler.pt"))
    return bool(random_states) and all(map(_is_sound, needed + random_states + scaler))


def checkpoint_to_resume(folder: str | Path, wanted: str | os.PathLike[str] | bool | None) -> Path | None:
    """Return the checkpoint to go on from, or None to start.

    Args:
        folder: The run's output folder.
        wanted: A checkpoint's folder, or `last` or True for the newest whole one, if there is any yet.

    Raises:
        InputError: If the checkpoint that is named can't be resumed, or none of the finished ones can.
    """
    if not wanted:
        return None
    if not means_last(wanted):
        return _resumable(Path(str(wanted)))

    finished = list(filter(is_finished, checkpoints(folder)))
    for checkpoint in reversed(finished[1:]):
        if is_whole(checkpoint):
            return checkpoint
        logger.warning("%s is damaged or lacks a file; trying the checkpoint before it.", checkpoint)
    return _resumable(finished[0]) if finished else None


def remove_checkpoint(checkpoint: Path) -> None:
    """Delete the files that we wrote in `checkpoint`, and the folder unless it holds any others."""
    if not is_ours(checkpoint):
        return
    for path in _files(checkpoint):
        path.unlink()
    with suppress(OSError):
        checkpoint.rmdir()


def remove_old_checkpoints(newest: Path, limit: int | None, best: str | None) -> None:
    """Delete the oldest checkpoints up to `newest` until `limit` are left, but neither that one nor the `best`."""
    if not limit or limit < 0:
        return
    earlier = [path for path in checkpoints(newest.parent) if step_of(path) <= step_of(newest)]
    kept = {newest.name, Path(best or newest).name}
    spare = [path for path in earlier if path.name not in kept]
    excess = max(0, len(earlier) - limit)
    for checkpoint in spare[:excess]:
        remove_checkpoint(checkpoint)


def _files(checkpoint: Path) -> list[Path]:
    """In an order to delete them in: the mark of being finished goes before the rest, and that of being ours last."""
    patterns = (TRAINER_STATE, *_TEMPORARY, *_OPTIONAL, *_NEEDED)
    found = (path for pattern in patterns for path in checkpoint.glob(pattern))
    return list(dict.fromkeys(found))


def _resumable(checkpoint: Path) -> Path:
    if is_whole(checkpoint):
        return checkpoint
    raise InputError(f"{checkpoint} is not a whole checkpoint of hf_pairs, with its optimiser, so it can't be resumed.")


def _is_sound(path: Path) -> bool:
    try:
        if path.suffix == ".json":
            return bool(json.loads(path.read_bytes()))
        if path.suffix == ".safetensors":
            with safe_open(path, "pt"):
                return True
        with ZipFile(path) as archive:  # as `torch.save` writes
            return archive.testzip() is None
    except (OSError, ValueError, EOFError, SafetensorError, BadZipFile):
        return False
