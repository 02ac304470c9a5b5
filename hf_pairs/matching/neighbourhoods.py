"""How far a pair stands out from the neighbours of its two items."""

import numpy as np

from hf_pairs.matching.candidates import NO_NEIGHBOUR, Candidates, table_pairs
from hf_pairs.matching.comparison import Comparison
from hf_pairs.matching.pairs import IndexPairs

NEIGHBOURS = 10
# The meaning and spelling of the neighbours that a small file lacks: those of texts that are loosely related.
_IMAGINED = np.array([0.2, 0.05], np.float32)
_IMAGINED_TEXTS = 20
# A rough search's last neighbours are farther than the true ones, which would make every pair seem to stand out.
_TRUSTED_IF_ROUGH = 5


class Neighbourhoods:
    """Each item's similarities to its nearest neighbours, and to the texts at large.

    Args:
        comparison: The items.
        candidates: Their neighbours, at least `NEIGHBOURS` of them in each way.

    Attributes:
        mean: [items, 2]: the mean meaning and the mean spelling of the nearest by each.
        background: [items, 2]: the same over all of the items.
        overall: [items, NEIGHBOURS]: the highest means of meaning and spelling, from high to low.
        nearest: The item that each is most like overall.
    """

    def __init__(self, comparison: Comparison, candidates: Candidates) -> None:
        self._comparison = comparison
        table = candidates.table(NEIGHBOURS)
        self._keys, inverse = np.unique(table_pairs(table).keys, return_inverse=True)
        self._similarities = comparison.similarities(IndexPairs.from_keys(self._keys))

        grid = np.full((*table.shape, 2), -np.inf, np.float32)
        grid[table != NO_NEIGHBOUR] = self._similarities[inverse]
        overall = grid.mean(axis=2)
        trusted = _TRUSTED_IF_ROUGH if candidates.is_rough else NEIGHBOURS
        highest = [_highest(grid[..., way], _IMAGINED[way], trusted) for way in (0, 1)]
        self.mean = np.mean(highest, axis=2).T
        self.overall = _highest(overall, _IMAGINED.mean(), trusted)
        self.nearest = np.take_along_axis(table, overall.argmax(axis=1)[:, None], 1)[:, 0]
        self.background = _background(comparison)

    def similarities(self, pairs: IndexPairs) -> np.ndarray:
        """`Comparison.similarities`, which for neighbours are known already."""
        keys = pairs.keys
        places = np.searchsorted(self._keys, keys)
        is_known = places < len(self._keys)
        is_known[is_known] = self._keys[places[is_known]] == keys[is_known]
        similarities = np.empty((len(pairs), 2), np.float32)
        similarities[is_known] = self._similarities[places[is_known]]
        if not is_known.all():
            similarities[~is_known] = self._comparison.similarities(pairs[~is_known])
        return similarities

    def best_rival(self, items: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """Each item's highest overall similarity to any but its partner."""
        return np.where(self.nearest[items] == partners, self.overall[items, 1], self.overall[items, 0])


def _highest(similarities: np.ndarray, imagined: float, trusted: int) -> np.ndarray:
    """Each row's `NEIGHBOURS` highest, from high to low. An imagined one is never above a real one."""
    missing = max(0, NEIGHBOURS - similarities.shape[1])
    padded = np.pad(similarities, ((0, 0), (0, missing)), constant_values=-np.inf)
    highest = -np.sort(-padded, axis=1)[:, :NEIGHBOURS]
    is_real = np.isfinite(highest)
    lowest = highest.min(axis=1, where=is_real, initial=imagined, keepdims=True)
    highest = np.where(is_real, highest, lowest)
    highest[:, trusted:] = highest[:, trusted - 1, None]
    return highest


def _background(comparison: Comparison) -> np.ndarray:
    meaning, ngrams = comparison.meaning, comparison.ngrams
    others = len(meaning.vectors) - 1
    by_meaning = others * meaning.rescaled(meaning.mean_cosines())
    by_spelling = (ngrams @ ngrams.sum(axis=0) - 1).clip(0)
    by_meaning = meaning.readable * by_meaning + (1 - meaning.readable) * by_spelling
    sums = np.stack([by_meaning, by_spelling], axis=1) + _IMAGINED_TEXTS * _IMAGINED / 2
    return sums / (others + _IMAGINED_TEXTS)
