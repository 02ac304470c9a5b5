"""Putting a finished model in its folder. Only files that we wrote, and that nobody has changed, are replaced."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import xxhash

from hf_pairs.data.writing import write_json
from hf_pairs.errors import InputError, setting
from hf_pairs.formats.modules import GENERAL_CONFIG, MODULE_LIST, TRANSFORMER_CONFIG
from hf_pairs.formats.saved import EXPORT_CONFIG, EXPORT_WEIGHTS
from hf_pairs.publishing.swapping import Swap, files_in

logger = logging.getLogger(__name__)

MANIFEST = ".hf_pairs.files.json"  # each file that we wrote, with a digest of its contents
CARD = "README.md"

_WRITTEN = (
    *("config.json", "model.safetensors", EXPORT_CONFIG, EXPORT_WEIGHTS),
    *(MODULE_LIST, TRANSFORMER_CONFIG, GENERAL_CONFIG),
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
)
# What an export can have at its root, and what a loader would apply to one if it were left there.
MODEL_FILES = (*_WRITTEN, CARD, "special_tokens_map.json", "added_tokens.json", "adapter_config.json")
_MODULE_KINDS = ("Pooling", "Dense", "Normalize", "WeightedLayerPooling")
_CARD_SIGNATURE = b"Trained with hf_pairs"


@contextmanager
def staging(folder: Path, extra_names: Sequence[str] = ()) -> Iterator[Path]:
    """Yield an empty folder to write a model in, whose files then take the place of our earlier ones in `folder`.

    At every instant, `folder` holds the earlier model or the new one. A file of the user's that is in the way gets
    another name: call `check_replaceable` before the work starts, so that it is only one that appeared since.

    Args:
        folder: Where the model goes. It is made if need be.
        extra_names: The other files that a run writes with its model.
    """
    swap = Swap(folder)
    try:
        yield swap.begin()
        names = files_in(swap.new)
        write_json(swap.new / MANIFEST, {name: _digest(swap.new / name) for name in names})
        ours = our_files(folder, extra_names)
        for name in _in_the_way(folder, names, ours):
            _set_aside(folder / name)
        swap.commit(ours)
        _remove_unused_modules(folder, swap.new)
    finally:
        swap.end()


def check_replaceable(folder: Path, extra_names: Sequence[str] = ()) -> None:
    """Raise an `InputError` if a file that we didn't write is in the way of a model in `folder`.

    Args:
        folder: Where the model will go.
        extra_names: The other files that the run will write with its model.
    """
    names = [*extra_names, *_module_files(folder)]
    if foreign := _in_the_way(folder, names, our_files(folder, extra_names)):
        raise InputError(
            f"{folder} already has {', '.join(foreign)}, which hf_pairs didn't write or which changed since. "
            f"Only its own files are ever replaced. Move yours, or choose another {setting('output_dir')}."
        )


def holds_our_model(folder: Path) -> bool:
    """Whether `folder` holds a finished model that hf_pairs exported."""
    return (folder / EXPORT_CONFIG).is_file() and (folder / "config.json").is_file()


def our_files(folder: Path, extra_names: Sequence[str] = ()) -> set[str]:
    """The files in `folder` that we wrote with a model, and that are as we left them.

    Args:
        folder: The model's folder.
        extra_names: The other files that a run writes with its model.
    """
    manifest = read_manifest(folder)
    if manifest is None:
        return _ours_by_name(folder, extra_names)
    present = (name for name in manifest if (folder / name).is_file())
    return {MANIFEST, *(name for name in present if _digest(folder / name) == manifest[name])}


def read_manifest(folder: Path) -> dict[str, str] | None:
    """The files that we wrote in `folder`, each with its digest, or None if there is no such list."""
    with suppress(OSError, ValueError, AttributeError):
        listed = json.loads((folder / MANIFEST).read_bytes())
        return {name: digest for name, digest in listed.items() if _stays_inside(name)}
    return None


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _ours_by_name(folder: Path, extra_names: Sequence[str]) -> set[str]:
    """A model from the Hub, or from release 0.1, has no manifest."""
    names = [MANIFEST]
    if (folder / EXPORT_CONFIG).is_file():
        names += [*_WRITTEN, *extra_names, *_module_files(folder)]
        if (folder / CARD).is_file() and _CARD_SIGNATURE in (folder / CARD).read_bytes():
            names.append(CARD)
    return {name for name in names if (folder / name).is_file()}


def _module_files(folder: Path) -> list[str]:
    modules = [path.name for kind in _MODULE_KINDS for path in folder.glob(f"[0-9]_{kind}")]
    return [f"{module}/{name}" for module in modules for name in ("config.json", "model.safetensors")]


def _remove_unused_modules(folder: Path, new: Path) -> None:
    """A module without settings is an empty folder, which no list of files covers."""
    for module in folder.glob("[0-9]_Normalize"):
        if not (new / module.name).exists():
            with suppress(OSError):  # the user has files in it
                module.rmdir()


def _in_the_way(folder: Path, new_names: Sequence[str], ours: set[str]) -> list[str]:
    names = dict.fromkeys([*MODEL_FILES, *new_names])
    return [name for name in names if name not in ours and (folder / name).exists()]


def _set_aside(path: Path) -> None:
    candidates = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in count(1))
    kept = next(candidate for candidate in candidates if not candidate.exists())
    shutil.move(path, kept)
    logger.warning("%s was in the way of the model, and hf_pairs didn't write it. It is now %s.", path, kept.name)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
