"""Vectors kept between runs, each under a hash of its text, in files named for the model that made them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash
from huggingface_hub import constants

from hf_pairs.data.writing import atomic_write
from hf_pairs.errors import InputError
from hf_pairs.inference.batches import chunks
from hf_pairs.inference.encoder import Encoder, Role

logger = logging.getLogger(__name__)

_MOST_FILES = 8


def cached_vectors(encoder: Encoder, texts: Sequence[str], role: Role = None) -> np.ndarray:
    """Unit vectors of distinct texts. Only those that this very model has not seen lately are encoded."""
    folder, model = Path(constants.HF_ASSETS_CACHE, "hf_pairs", "vectors"), encoder.fingerprint(role)
    keys = np.array([xxhash.xxh3_128_digest(text.encode()) for text in texts], "S16")
    entries = np.empty(len(keys), [("key", "S16"), ("vector", "f4", encoder.dim)])
    entries["key"] = keys
    known, outgrown = np.zeros(len(keys), bool), []
    for path, earlier in _files(folder, model):
        if np.array_equal(earlier["key"], keys):
            entries, known[:] = earlier, True
        else:
            _, here, there = np.intersect1d(keys, earlier["key"], assume_unique=True, return_indices=True)
            for part in chunks(range(len(here))):
                entries["vector"][here[part]] = earlier["vector"][there[part]]
            known[here] = True
            outgrown += [path] * (len(there) == len(earlier))
        if known.all():
            logger.info("Using the cached vectors of %d texts", len(texts))
            with suppress(OSError):
                path.touch()
            return entries["vector"]

    missing = np.flatnonzero(~known).tolist()
    logger.info("Encoding %d texts" + f"; {known.sum()} more are cached" * bool(known.any()), len(missing))
    try:
        encoded = encoder.encode_chunks([texts[row] for row in missing], normalize=True, role=role)
        for vectors, rows in zip(encoded, chunks(missing), strict=True):
            entries["vector"][rows], known[rows] = vectors, True
    finally:  # a run that is stopped keeps what it has done
        if known[missing[0]]:
            _store(entries if known.all() else entries[known], folder, model, outgrown)
    return entries["vector"]


def _files(folder: Path, model: str) -> Iterator[tuple[Path, np.ndarray]]:
    for path in _latest_first(folder, f"{model}-*.npy"):
        with suppress(OSError, ValueError, EOFError):  # damaged, or just removed by another run
            yield path, np.load(path, mmap_mode="c")


def _latest_first(folder: Path, pattern: str) -> list[Path]:
    times = {}
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):
            times[path] = path.stat().st_mtime
    return sorted(times, key=times.__getitem__, reverse=True)


def _store(entries: np.ndarray, folder: Path, model: str, outgrown: list[Path]) -> None:
    path = folder / f"{model}-{xxhash.xxh3_128_hexdigest(entries['key'].tobytes())}.npy"
    try:
        with atomic_write(path) as partial, partial.open("wb") as file:
            np.save(file, entries)
        others = [file for file in _latest_first(folder, "*.npy") if file not in outgrown]
        for old in outgrown + others[_MOST_FILES:]:
            old.unlink(missing_ok=True)
    except (OSError, InputError) as error:
        logger.warning("The vectors can't be cached in %s, so the next run will encode again: %s", folder, error)
