"""Vectors kept between runs, each under a hash of its text.

Each run that encodes something writes one file, named for the model and for a checksum of its contents. Vectors say
much about their texts, so only the user can read them.
"""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from hf_pairs.inference.backends.protocols import Role
from hf_pairs.inference.progress import chunks
from hf_pairs.inference.store import Store, mark_used, remove

if TYPE_CHECKING:
    from hf_pairs.inference.encoder import Encoder

logger = logging.getLogger(__name__)

VECTORS = Store("vectors", most_files=8, most_bytes=4 * 2**30)


def cached_vectors(encoder: "Encoder", texts: Sequence[str], role: Role = None) -> np.ndarray:
    """[texts, dim] unit vectors. Only the texts that this very model has not seen lately are encoded.

    Args:
        encoder: The model.
        texts: The texts.
        role: "query" or "document", for a model that has a prompt or a route for each.
    """
    if not encoder.uses_cache:
        return encoder.encode(list(texts), normalize=True, role=role)
    encoder.choose_precision(texts)  # by all the texts, and not by those that happen to be missing
    cache = _Cache(encoder.fingerprint(role), encoder.dim)
    entries = np.empty(len(texts), cache.dtype)
    entries["key"] = _keys(texts)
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


def uncached_texts(encoder: "Encoder", texts: Sequence[str]) -> list[str]:
    """The distinct `texts` that `cached_vectors` would give to the `encoder`, found without reading a vector."""
    encoder.choose_precision(texts)
    distinct = list(dict.fromkeys(texts))
    known = _Cache(encoder.fingerprint(), encoder.dim).has(_keys(distinct))
    return [distinct[index] for index in np.flatnonzero(~known)]


class _Cache:
    """One model's files in the cache. An entry has a text's hash as its `key`, and its `vector`."""

    def __init__(self, model: str, dim: int) -> None:
        self.model = model
        self.dtype = np.dtype([("key", "S16"), ("vector", "f4", (dim,))])
        self.superseded: list[Path] = []

    def has(self, keys: np.ndarray) -> np.ndarray:
        """Which of the keys are in a file, intact or not."""
        known = np.zeros(len(keys), bool)
        for _, stored in self._files():
            here, _ = _matches(keys, stored["key"])
            known[here] = True
        return known

    def fill(self, entries: np.ndarray) -> np.ndarray:
        """Give the entries their cached vectors, and return which of them have one."""
        known = np.zeros(len(entries), bool)
        for path, stored in self._files():
            here, there = _matches(entries["key"], stored["key"])
            if not len(here) or not self._is_intact(path, stored):
                continue
            for part in chunks(range(len(here))):
                entries["vector"][here[part]] = stored["vector"][there[part]]
            known[here] = True
            mark_used(path)
            if len(np.unique(there)) == len(stored):  # a new file will hold all of this one
                self.superseded.append(path)
            if known.all():
                break
        return known

    def store(self, entries: np.ndarray) -> None:
        """Keep as many of these entries as fit, in place of the files that were used longest ago."""
        entries = entries[: VECTORS.most_bytes // entries.itemsize]
        with VECTORS.doing_without(), VECTORS.writing(self._name(entries), self.superseded) as file:
            np.save(file, entries)

    def _files(self) -> Iterator[tuple[Path, np.ndarray]]:
        for path in VECTORS.latest_first(f"{self.model}-*.npy"):
            try:
                stored = np.load(path, mmap_mode="r")
            except Exception:  # a damaged header fails in many ways
                stored = None
            if stored is not None and stored.dtype == self.dtype and stored.ndim == 1 and len(stored):
                yield path, stored
            else:
                remove(path)

    def _is_intact(self, path: Path, stored: np.ndarray) -> bool:
        if path.name == self._name(stored):
            return True
        remove(path)
        return False

    def _name(self, entries: np.ndarray) -> str:
        checksum = xxhash.xxh3_128_hexdigest(entries.view(np.uint8).data)
        return f"{self.model}-{checksum}.npy"


def _keys(texts: Sequence[str]) -> np.ndarray:
    return np.array([xxhash.xxh3_128_digest(text.encode()) for text in texts], "S16")


def _matches(wanted: np.ndarray, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the `wanted` keys that are `stored`, and where each one is."""
    if np.array_equal(wanted, stored):  # the same file again, which spares the sort
        return np.arange(len(wanted)), np.arange(len(wanted))
    order = np.argsort(stored)
    in_order = stored[order]
    places = np.searchsorted(in_order, wanted).clip(max=len(stored) - 1)
    found = np.flatnonzero(in_order[places] == wanted)
    return found, order[places[found]]
