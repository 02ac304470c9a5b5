"""Which pairs are worth scoring: each item with its nearest by meaning and its nearest by spelling."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hf_pairs.matching.arrays import Ragged, batches, to_unit_length
from hf_pairs.matching.comparison import Comparison
from hf_pairs.matching.index import QUICK, THOROUGH, Effort, build_index
from hf_pairs.matching.pairs import IndexPairs, distinct_pairs
from hf_pairs.matching.spelling import sketch

NO_NEIGHBOUR = -1
_SHARED_DIM = 192
_VECTORS_AT_ONCE = 4096


@dataclass(frozen=True)
class Candidates:
    """Each item's nearest others, the nearest first: one [items, k] table for each way of being near.

    Attributes:
        tables: The tables.
        is_rough: Whether the search was so quick that it missed many of the farther neighbours.
    """

    tables: list[np.ndarray]
    is_rough: bool = False

    @classmethod
    def find(cls, comparison: Comparison, k: int, by_spelling: bool = True) -> Self:
        """Search by meaning, and if asked by spelling, within each block and across the two tables if there are two."""
        items, device = comparison.items, comparison.encoder.device
        if by_spelling and comparison.encoder.is_fast:
            table = nearest(_meaning_and_spelling(comparison), items.blocks, k, items.left_count, effort=QUICK)
            return cls([table], is_rough=np.bincount(items.blocks).max() > QUICK.most_exact)
        tables = [nearest(comparison.meaning.vectors, items.blocks, k, items.left_count, device)]
        if by_spelling:
            tables.append(nearest(sketch(comparison.ngrams), items.blocks, k, items.left_count, device))
        return cls(tables)

    def table(self, k: int) -> np.ndarray:
        """[items, ways * k]: each item's `k` nearest in every way, with none named twice."""
        table = np.sort(np.hstack([table[:, :k] for table in self.tables]), axis=1)
        is_repeat = table[:, 1:] == table[:, :-1]
        table[:, 1:][is_repeat] = NO_NEIGHBOUR
        return table

    def pairs(self, k: int) -> IndexPairs:
        """The distinct pairs of an item and one of its `k` nearest."""
        return distinct_pairs(table_pairs(self.table(k)))


def _meaning_and_spelling(comparison: Comparison) -> np.ndarray:
    """Short vectors whose cosine is about the mean of both similarities, so that one search serves for both.

    That is enough where the meaning comes from token embeddings, and so is itself close to spelling.
    """
    meaning = comparison.meaning
    vectors = sketch(comparison.ngrams, _SHARED_DIM)
    for batch in batches(np.ones(len(vectors), int), _VECTORS_AT_ONCE):
        readable = meaning.vectors[batch] * meaning.readable[batch, None]
        for start in range(0, readable.shape[1], _SHARED_DIM):
            folded = readable[:, start : start + _SHARED_DIM]
            vectors[batch, : folded.shape[1]] += folded
    return to_unit_length(vectors)


def table_pairs(table: np.ndarray) -> IndexPairs:
    """Each item with each neighbour in its row of the table, row by row."""
    is_filled = table != NO_NEIGHBOUR
    return IndexPairs.between(np.nonzero(is_filled)[0], table[is_filled])


def nearest(
    vectors: np.ndarray,
    blocks: np.ndarray,
    k: int,
    left_count: int | None = None,
    device: str = "cpu",
    effort: Effort = THOROUGH,
) -> np.ndarray:
    """[vectors, k]: the nearest others in the same block, padded with `NO_NEIGHBOUR`.

    Args:
        vectors: Unit vectors.
        blocks: Each one's block, from 0.
        k: How many to find.
        left_count: If given, the first this many vectors are searched for among the rest, and the rest among them.
        device: Where an exact search runs.
        effort: How hard to try among many vectors.
    """
    table = np.full((len(vectors), min(k, len(vectors))), NO_NEIGHBOUR, np.int32)

    def note(queries: np.ndarray, corpus: np.ndarray, found: np.ndarray) -> None:
        table[queries, : found.shape[1]] = np.where(found < 0, NO_NEIGHBOUR, corpus[found])

    members = Ragged.from_labels(blocks, blocks.max() + 1)
    for block in map(members.__getitem__, np.flatnonzero(members.lengths > 1).tolist()):
        if left_count is None:
            note(block, block, build_index(_rows(vectors, block), len(block), device, effort).search_self(k).indices)
            continue
        left, right = block[block < left_count], block[block >= left_count]
        if len(left) and len(right):
            for queries, corpus in ((left, right), (right, left)):
                index = build_index(_rows(vectors, corpus), len(queries), device, effort)
                note(queries, corpus, index.search(_rows(vectors, queries), k).indices)
    return table


def _rows(vectors: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Sorted rows of `vectors` in float32, without a copy where they lie together."""
    first, last = indices[0], indices[-1]
    rows = vectors[first : last + 1] if last - first + 1 == len(indices) else vectors[indices]
    return rows.astype(np.float32, copy=False)
