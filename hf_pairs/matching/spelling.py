"""How alike texts are spelt: the cosine of their TF-IDF vectors of letter n-grams."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from hf_pairs.matching.arrays import Ragged, batches, in_threads, scramble, to_unit_length, unit_rows

_SIZES = (3, 4)  # in bytes of UTF-8, so that a Chinese character counts for as much as three Latin letters
_IMAGINED_TEXTS = 20
_ENTRIES_AT_ONCE = 2**20


def idf(matrix: sparse.csr_array) -> np.ndarray:
    """A weight for each column, from 1 for one that a single row has towards 0 for one that every row has.

    A few imagined rows are added: in a file of five, a word that two of them share is not yet a common word.
    """
    total = matrix.shape[0] + _IMAGINED_TEXTS
    parts = np.array_split(matrix.indices, matrix.nnz // (8 * _ENTRIES_AT_ONCE) + 1)
    holders = np.sum([np.bincount(part, minlength=matrix.shape[1]) for part in parts], axis=0)
    return (np.log(total / holders.clip(1)) / np.log(total)).astype(np.float32)


def ngram_vectors(texts: Ragged, pieces: Sequence[str]) -> sparse.csr_array:
    """A sparse unit vector for each text.

    Args:
        texts: Each text as indices into `pieces`.
        pieces: The strings to take n-grams of.
    """
    counts = texts.counts(len(pieces)) @ _ngram_counts(pieces)
    rarity = idf(counts)

    def weigh(batch: slice) -> None:
        """In place, since the matrix is the largest thing in memory after the encoder's vectors."""
        part = counts[batch]
        part.sort_indices()
        part.data = (1 + np.log(part.data)) * rarity[part.indices]
        entries = slice(counts.indptr[batch.start], counts.indptr[batch.stop])
        counts.data[entries], counts.indices[entries] = unit_rows(part).data, part.indices

    in_threads(weigh, batches(np.diff(counts.indptr), _ENTRIES_AT_ONCE))
    return counts


def run_counts(lists: Ragged, size: int) -> sparse.csr_array:
    """[lists, distinct runs]: how often each list holds each run of `size` neighbouring values."""
    hashes = lists.run_hashes(size)
    distinct, numbers = np.unique(hashes.values, return_inverse=True)
    return Ragged(numbers.astype(np.int32), hashes.bounds).counts(len(distinct))


def sketch(vectors: sparse.csr_array, dim: int = 256) -> np.ndarray:
    """Dense unit vectors with about the same cosines, for an index to search (a count sketch)."""
    hashes = scramble(scramble(np.arange(vectors.shape[1])))
    columns = (hashes >> np.uint64(40)).astype(np.int32) % dim
    signs = np.where(hashes >> np.uint64(63), np.float32(1), np.float32(-1))
    dense = np.zeros((vectors.shape[0], dim), np.float32)
    for batch in batches(np.diff(vectors.indptr), _ENTRIES_AT_ONCE):
        part = vectors[batch]
        folded = (part.data * signs[part.indices], columns[part.indices], part.indptr)
        sparse.csr_array(folded, dense[batch].shape).toarray(out=dense[batch])
    return to_unit_length(dense)


def _ngram_counts(pieces: Sequence[str]) -> sparse.csr_array:
    """[pieces, n-grams]. A space stands on each side of a piece, so that its ends count as such."""
    encoded = [f" {piece} ".encode() for piece in pieces]
    lengths = np.array(list(map(len, encoded)), np.int64)
    letters = Ragged.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), lengths)
    return sparse.hstack([run_counts(letters, size) for size in _SIZES], "csr")
