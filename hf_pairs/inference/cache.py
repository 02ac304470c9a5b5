"""Vectors kept between runs, each under a hash of its text.

Each run that encodes something writes one file, named for the model and for a checksum of its contents. Vectors say
much about their texts, so only the user can read them.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash
from huggingface_hub import constants

from hf_pairs.data.writing import atomic_write
from hf_pairs.errors import InputError
from hf_pairs.inference.encoder import Encoder, Role
from hf_pairs.inference.progress import chunks

logger = logging.getLogger(__name__)

_MOST_BYTES = 4 * 2**30
_MOST_FILES = 8
_OWNER_ONLY = 0o700


def cached_vectors(encoder: Encoder, texts: Sequence[str], role: Role = None) -> np.ndarray:
    """[texts, dim] unit vectors. Only the texts that this very model has not seen lately are encoded.

    A fast encoder makes vectors about as quickly as they could be read, so none of its are kept.

    Args:
        encoder: The model.
        texts: The texts.
        role: "query" or "document", for a model that has a prompt or a route for each.
    """
    if encoder.is_fast:
        return encoder.encode(list(texts), role=role)
    cache = _Cache(encoder.fingerprint(role))
    entries = np.empty(len(texts), [("key", "S16"), ("vector", "f4", (encoder.dim,))])
    entries["key"] = [xxhash.xxh3_128_digest(text.encode()) for text in texts]
    known = cache.fill(entries)
    if known.all():
        logger.info("Using the cached vectors of %d texts", len(texts))
        return entries["vector"]

    missing = np.flatnonzero(~known).tolist()
    if known.any():
        logger.info("Encoding %d texts; %d more are cached", len(missing), known.sum())
    else:
        logger.info("Encoding %d texts", len(missing))
    try:
        encoded = encoder.encode_chunks([texts[index] for index in missing], normalize=True, role=role)
        for vectors, indices in zip(encoded, chunks(missing), strict=True):
            entries["vector"][indices] = vectors
            known[indices] = True
    finally:  # a run that is stopped keeps what it has done
        if known[missing[0]]:
            cache.store(entries if known.all() else entries[known])
    return entries["vector"]


class _Cache:
    """One model's files in the cache. An entry has a text's hash as its `key`, and its `vector`."""

    def __init__(self, model: str) -> None:
        self.folder = Path(constants.HF_ASSETS_CACHE, "hf_pairs", "vectors")
        self.model = model
        self.superseded: list[Path] = []

    def fill(self, entries: np.ndarray) -> np.ndarray:
        """Give the entries their cached vectors, and return which of them have one."""
        known = np.zeros(len(entries), bool)
        for path, stored in self._files(entries.dtype):
            here, there = _matches(entries["key"], stored["key"])
            if not len(here) or not self._is_intact(path, stored):
                continue
            for part in chunks(range(len(here))):
                entries["vector"][here[part]] = stored["vector"][there[part]]
            known[here] = True
            with suppress(OSError):
                path.touch()
            if len(np.unique(there)) == len(stored):  # a new file will hold all of this one
                self.superseded.append(path)
            if known.all():
                break
        return known

    def store(self, entries: np.ndarray) -> None:
        """Keep as many of these entries as fit, in place of the files that were used longest ago."""
        entries = entries[: _MOST_BYTES // entries.itemsize]
        path = self._path(entries)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.folder.chmod(_OWNER_ONLY)
            with atomic_write(path, private=True) as partial, partial.open("wb") as file:
                np.save(file, entries)
            self._make_room(path, entries.nbytes)
        except (OSError, InputError) as error:
            logger.warning("The vectors can't be cached in %s, so the next run encodes again: %s", self.folder, error)

    def _files(self, dtype: np.dtype) -> Iterator[tuple[Path, np.ndarray]]:
        for path in self._latest_first(f"{self.model}-*.npy"):
            try:
                stored = np.load(path, mmap_mode="r")
            except Exception:  # a damaged header fails in many ways
                stored = None
            if stored is not None and stored.dtype == dtype and stored.ndim == 1 and len(stored):
                yield path, stored
            else:
                _remove(path)

    def _is_intact(self, path: Path, stored: np.ndarray) -> bool:
        if path == self._path(stored):
            return True
        _remove(path)
        return False

    def _path(self, entries: np.ndarray) -> Path:
        checksum = xxhash.xxh3_128_hexdigest(entries.view(np.uint8).data)
        return self.folder / f"{self.model}-{checksum}.npy"

    def _make_room(self, newest: Path, size: int) -> None:
        """The bounds also take in what a killed run left half written."""
        count = 1
        for path in self._latest_first("*"):
            if path == newest:
                continue
            with suppress(FileNotFoundError):  # just removed by another run
                own_size = path.stat().st_size
                if path in self.superseded or count == _MOST_FILES or size + own_size > _MOST_BYTES:
                    _remove(path)
                else:
                    count += 1
                    size += own_size

    def _latest_first(self, pattern: str) -> list[Path]:
        times = {}
        with suppress(OSError):
            for path in self.folder.glob(pattern):
                with suppress(FileNotFoundError):
                    times[path] = path.stat().st_mtime
        return sorted(times, key=times.__getitem__, reverse=True)


def _matches(wanted: np.ndarray, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the `wanted` keys that are `stored`, and where each one is."""
    if np.array_equal(wanted, stored):  # the same file again, which spares the sort
        return np.arange(len(wanted)), np.arange(len(wanted))
    order = np.argsort(stored)
    in_order = stored[order]
    places = np.searchsorted(in_order, wanted).clip(max=len(stored) - 1)
    found = np.flatnonzero(in_order[places] == wanted)
    return found, order[places[found]]


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
