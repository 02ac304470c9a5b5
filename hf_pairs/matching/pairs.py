"""Pairs of items, by their indices."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class IndexPairs:
    """Pair i is the items `left[i]` and `right[i]`, where `left[i] < right[i]`."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def between(cls, first: np.ndarray, second: np.ndarray) -> "IndexPairs":
        """The pairs of `first[i]` and `second[i]`, whichever of the two is the lower."""
        return IndexPairs(np.minimum(first, second), np.maximum(first, second))

    @classmethod
    def from_keys(cls, keys: np.ndarray) -> "IndexPairs":
        """The inverse of `keys`."""
        return IndexPairs((keys >> 32).astype(np.int32), keys.astype(np.int32))

    @property
    def keys(self) -> np.ndarray:
        """One number for each pair, to sort and look up by."""
        return self.left.astype(np.int64) << 32 | self.right

    def are_in(self, others: "IndexPairs") -> np.ndarray:
        """Which of these pairs are among the others."""
        known, keys = np.sort(others.keys), self.keys
        if not len(known):
            return np.zeros(len(keys), bool)
        return known[np.searchsorted(known, keys).clip(max=len(known) - 1)] == keys

    def __len__(self) -> int:
        return len(self.left)

    def __getitem__(self, which: slice | np.ndarray) -> Self:
        return type(self)(*(column[which] for column in vars(self).values()))


@dataclass(frozen=True)
class ScoredPairs(IndexPairs):
    """Pairs with a score each, the rejected ones too."""

    scores: np.ndarray

    def surest_first(self) -> Self:
        """The same pairs from the highest score to the lowest. Equal scores keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]

    def at_least(self, threshold: float) -> Self:
        """The pairs whose score reaches `threshold`."""
        return self[self.scores >= threshold]


class ScoreBook:
    """Scores any pair when it is first asked for, and remembers it.

    Args:
        score: Gives one score for each of some pairs.
    """

    def __init__(self, score: Callable[[IndexPairs], np.ndarray]) -> None:
        self._score = score
        self._keys = np.empty(0, np.int64)
        self._scores = np.empty(0)

    @property
    def scored(self) -> ScoredPairs:
        """Every pair that has been asked for."""
        pairs = IndexPairs.from_keys(self._keys)
        return ScoredPairs(pairs.left, pairs.right, self._scores)

    def copy(self) -> Self:
        """A book that starts with these scores, and whose later ones this one doesn't see."""
        return copy.copy(self)

    def scores(self, pairs: IndexPairs) -> np.ndarray:
        """One score for each pair."""
        keys, inverse = np.unique(pairs.keys, return_inverse=True)
        places = np.searchsorted(self._keys, keys)
        is_new = np.searchsorted(self._keys, keys, "right") == places
        if is_new.any():
            new_scores = self._score(IndexPairs.from_keys(keys[is_new]))
            self._keys = np.insert(self._keys, places[is_new], keys[is_new])
            self._scores = np.insert(self._scores, places[is_new], new_scores)
            places = np.searchsorted(self._keys, keys)
        return self._scores[places][inverse]


def distinct_pairs(pairs: IndexPairs) -> IndexPairs:
    """These pairs once each, in order, without those of an item with itself."""
    keys = np.sort(pairs.keys[pairs.left != pairs.right])  # several times faster than `unique`, which hashes
    return IndexPairs.from_keys(keys[np.diff(keys, prepend=-1) != 0])
