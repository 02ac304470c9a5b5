"""Damage to whole words, for a batch of sentences at once.

Every draw is a hash of the sentence's key and the word's place in it. A sentence's noise therefore doesn't depend
on its batch, on the worker that collates it, or on anything drawn before.
"""

from dataclasses import dataclass

import numpy as np

from hf_pairs.batching.packing import token_places
from hf_pairs.batching.words import FIXED, INSIDE

NOISES = ("delete", "swap", "mask", "replace", "add")


def uniform(keys: np.ndarray, counters: np.ndarray, stream: int) -> np.ndarray:
    """One draw in [0, 1) for each key and counter, by the SplitMix64 mixing function."""
    state = keys + (counters.astype(np.uint64) * np.uint64(4) + np.uint64(stream)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return ((state ^ (state >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@dataclass(frozen=True)
class Noise:
    """One kind of damage, done to `ratio` of the words. `fillers` are the tokens that it may put in."""

    kind: str
    ratio: float
    fillers: np.ndarray
    max_length: int

    def __call__(
        self, ids: np.ndarray, word_starts: np.ndarray, lengths: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Damage sentences that lie end to end. Returns their new tokens and lengths."""
        # A unit is a word or a fixed token: `first` and `sizes` say where its tokens are.
        first = np.flatnonzero(word_starts != INSIDE)
        sizes = np.diff(first, append=len(ids))
        owners, places = (column[first] for column in token_places(lengths))
        draws = np.where(word_starts[first] == FIXED, np.inf, uniform(keys[owners], places, 0))
        hit = draws < self.ratio

        if self.kind == "swap":
            chosen = np.flatnonzero(hit)
            shuffled = chosen[np.lexsort((draws[chosen], owners[chosen]))]
            first[chosen], sizes[chosen] = first[shuffled], sizes[shuffled]
        elif self.kind == "add":
            added = np.cumsum(hit)
            added = added - (added - hit)[np.searchsorted(owners, owners)]  # so far in this sentence
            at = np.flatnonzero(hit & (lengths[owners] + added <= self.max_length))
            new = len(ids) + np.arange(len(at))
            ids = np.append(ids, self._draw_fillers(keys[owners[at]], places[at]))
            first, sizes, owners = np.insert(first, at, new), np.insert(sizes, at, 1), np.insert(owners, at, owners[at])
        else:
            # The word with the highest draw is spared, so that one always remains.
            highest = np.zeros(len(lengths))
            np.maximum.at(highest, owners, np.where(np.isinf(draws), 0, draws))
            hit &= draws < highest[owners]
            sizes[hit] = self.kind != "delete"
            if self.kind != "delete":
                ids = ids.copy()
                ids[first[hit]] = self._draw_fillers(keys[owners[hit]], places[hit])

        units, offsets = token_places(sizes)
        return ids[first[units] + offsets], np.bincount(owners[units], minlength=len(lengths))

    def _draw_fillers(self, keys: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self.fillers[(uniform(keys, places, 1) * len(self.fillers)).astype(np.int64)]
