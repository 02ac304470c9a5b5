"""Nearest neighbours among unit vectors, in bounded memory."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

_TILE = 1024  # a CPU is fastest when a tile of cosines stays in its cache
_ACCELERATOR_TILE = 8192
_SAMPLES_PER_CELL = 24
_CLUSTERING_ROUNDS = 6
_MOST_CODES = 96  # 4-bit codes for each vector
_QUERIES_AT_ONCE = 8192


class Neighbours(NamedTuple):
    """Each query's nearest vectors, the nearest first. Both are [queries, k], and an index of -1 is no neighbour."""

    cosines: np.ndarray
    indices: np.ndarray


class Effort(NamedTuple):
    """How hard a search on a CPU tries.

    Attributes:
        most_exact: Up to this many vectors on each side, the search is exact.
        cells_searched: Beyond it, how many cells of an approximate index a query looks in.
        shortlist_factor: How many times as many vectors as are wanted are then scored exactly. With 1, none are.
    """

    most_exact: int
    cells_searched: int
    shortlist_factor: int


THOROUGH = Effort(most_exact=10_000, cells_searched=40, shortlist_factor=3)
QUICK = Effort(most_exact=6_000, cells_searched=16, shortlist_factor=1)


class Index(Protocol):
    """Some unit vectors that can be searched. Where there are fewer than `k`, a search gives them all."""

    def search(self, queries: np.ndarray, k: int) -> Neighbours:
        """The `k` nearest vectors to each of these."""

    def search_self(self, k: int) -> Neighbours:
        """The `k` nearest others to each of its own."""


def build_index(vectors: np.ndarray, queries: int, device: str = "cpu", effort: Effort = THOROUGH) -> Index:
    """An exact index where that is quick enough for this many queries, and else an approximate one."""
    is_small = min(len(vectors), queries) < QUICK.most_exact or len(vectors) * queries <= effort.most_exact**2
    if device == "cpu" and not is_small:
        return ApproximateIndex(vectors, effort)
    return exact_index(vectors, device)


def exact_index(vectors: np.ndarray, device: str = "cpu") -> Index:
    """An index that compares each query with every vector, on this device."""
    return ExactIndex(vectors) if device == "cpu" else AcceleratorIndex(vectors, device)


@dataclass
class ExactIndex:
    """Every cosine, a tile at a time."""

    vectors: np.ndarray

    def search(self, queries: np.ndarray, k: int) -> Neighbours:
        """The `k` nearest vectors to each query."""
        best = _no_neighbours(len(queries), min(k, len(self.vectors)))
        for first in range(0, len(queries), _TILE):
            for start in range(0, len(self.vectors), _TILE):
                tile = queries[first : first + _TILE] @ self.vectors[start : start + _TILE].T
                _keep_best(best, tile, first, start)
        return best

    def search_self(self, k: int) -> Neighbours:
        """Each tile also serves as its own transpose, which halves the work."""
        vectors = self.vectors
        best = _no_neighbours(len(vectors), min(k, len(vectors) - 1))
        for start in range(0, len(vectors), _TILE):
            for first in range(0, start + 1, _TILE):
                tile = vectors[first : first + _TILE] @ vectors[start : start + _TILE].T
                if first == start:
                    np.fill_diagonal(tile, -np.inf)
                else:
                    _keep_best(best, tile.T, start, first)
                _keep_best(best, tile, first, start)
        return best


@dataclass
class AcceleratorIndex:
    """Every cosine, on a GPU."""

    vectors: np.ndarray
    device: str

    def search(self, queries: np.ndarray, k: int) -> Neighbours:
        """The `k` nearest vectors to each query."""
        import torch

        best = _no_neighbours(len(queries), min(k, len(self.vectors)))
        for start in range(0, len(self.vectors), 8 * _ACCELERATOR_TILE):
            block = torch.tensor(self.vectors[start : start + 8 * _ACCELERATOR_TILE], device=self.device)
            for first in range(0, len(queries), _ACCELERATOR_TILE // 2):
                batch = torch.tensor(queries[first : first + _ACCELERATOR_TILE // 2], device=self.device)
                top = (batch @ block.T).topk(min(k, len(block)))
                found = Neighbours(top.values.cpu().numpy(), top.indices.cpu().numpy() + start)
                _merge(best, np.arange(first, first + len(batch)), found)
        return best

    def search_self(self, k: int) -> Neighbours:
        """The `k` nearest others to each vector."""
        return _without_self(self.search(self.vectors, k + 1))


class ApproximateIndex:
    """FAISS makes a shortlist from 4-bit codes, which may then be scored exactly."""

    def __init__(self, vectors: np.ndarray, effort: Effort = THOROUGH) -> None:
        import faiss

        self.vectors = vectors
        self._shortlist_factor = effort.shortlist_factor
        count, dim = vectors.shape
        cells = 2 * math.isqrt(count)
        dims_per_code = math.gcd(dim, 2 if dim <= 2 * _MOST_CODES else 4)
        # By distance, which ranks unit vectors as the cosine does. By inner product, the codes would lose the small
        # differences between vectors that all point much the same way, as those of many encoders do.
        self._codes = faiss.index_factory(dim, f"IVF{cells},PQ{dim // dims_per_code}x4fs", faiss.METRIC_L2)
        self._codes.nprobe = effort.cells_searched
        self._codes.cp.spherical = True
        self._codes.cp.min_points_per_centroid = 1  # or FAISS warns of the small sample
        self._codes.cp.niter = self._codes.pq.cp.niter = _CLUSTERING_ROUNDS
        self._codes.pq.cp.max_points_per_centroid = 64
        sample = np.random.default_rng(0).permutation(count)[: cells * _SAMPLES_PER_CELL]
        self._codes.train(vectors[sample])
        for start in range(0, count, _QUERIES_AT_ONCE):
            self._codes.add(vectors[start : start + _QUERIES_AT_ONCE])

    def search(self, queries: np.ndarray, k: int) -> Neighbours:
        """The `k` nearest vectors to each query."""
        best = _no_neighbours(len(queries), min(k, len(self.vectors)))
        for first in range(0, len(queries), _QUERIES_AT_ONCE):
            batch = queries[first : first + _QUERIES_AT_ONCE]
            distances, shortlists = self._codes.search(batch, self._shortlist_factor * best.indices.shape[1])
            cosines = 1 - distances / 2
            if self._shortlist_factor > 1:
                cosines[:] = [self.vectors[near] @ query for query, near in zip(batch, shortlists, strict=True)]
            cosines[shortlists < 0] = -np.inf
            _merge(best, np.arange(first, first + len(batch)), Neighbours(cosines, shortlists))
        return best

    def search_self(self, k: int) -> Neighbours:
        """The `k` nearest others to each vector."""
        return _without_self(self.search(self.vectors, k + 1))


def _no_neighbours(queries: int, k: int) -> Neighbours:
    return Neighbours(np.full((queries, k), -np.inf, np.float32), np.full((queries, k), -1))


def _keep_best(best: Neighbours, tile: np.ndarray, first_query: int, first_index: int) -> None:
    """Take into `best` those cosines of a tile that improve on it."""
    k = best.cosines.shape[1]
    if k == 0:
        return
    worst_kept = best.cosines[first_query : first_query + len(tile), -1]
    gaining = np.flatnonzero(tile.max(axis=1) > worst_kept)  # soon few, and far cheaper to find than a top k
    tile = tile[gaining]
    top = np.argpartition(tile, max(0, tile.shape[1] - k), axis=1)[:, -k:]
    _merge(best, first_query + gaining, Neighbours(np.take_along_axis(tile, top, 1), top + first_index))


def _merge(best: Neighbours, queries: np.ndarray, found: Neighbours) -> None:
    cosines = np.hstack([best.cosines[queries], found.cosines])
    indices = np.hstack([best.indices[queries], found.indices])
    order = np.argsort(-cosines, axis=1, kind="stable")[:, : best.cosines.shape[1]]
    best.cosines[queries] = np.take_along_axis(cosines, order, 1)
    best.indices[queries] = np.take_along_axis(indices, order, 1)


def _without_self(found: Neighbours) -> Neighbours:
    """Drop each vector from its own list, or the last neighbour from a list that lacks it."""
    is_self = found.indices == np.arange(len(found.indices))[:, None]
    others = np.argsort(is_self, axis=1, kind="stable")[:, :-1]
    return Neighbours(np.take_along_axis(found.cosines, others, 1), np.take_along_axis(found.indices, others, 1))
