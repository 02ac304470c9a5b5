"""How alike texts are spelt: the cosine of their TF-IDF vectors of letter n-grams."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from hf_pairs.matching.arrays import Ragged, batches, scramble, unit_rows

SKETCH_DIM = 256
_SIZES = (3, 4)  # in bytes of UTF-8, so that a Chinese character counts for as much as three Latin letters
_IMAGINED_TEXTS = 20
_ENTRIES_AT_ONCE = 2**22


def idf(matrix: sparse.csr_array) -> np.ndarray:
    """A weight for each column, from 1 for one that a single row has towards 0 for one that every row has.

    A few imagined rows are added: in a file of five, a word that two of them share is not yet a common word.
    """
    total = matrix.shape[0] + _IMAGINED_TEXTS
    holders = np.bincount(matrix.indices, minlength=matrix.shape[1])
    return (np.log(total / holders.clip(1)) / np.log(total)).astype(np.float32)


def ngram_vectors(texts: Ragged, pieces: Sequence[str]) -> sparse.csr_array:
    """A sparse unit vector for each text.

    Args:
        texts: Each text as indices into `pieces`.
        pieces: The strings to take n-grams of.
    """
    counts = texts.counts(len(pieces)) @ _ngram_counts(pieces)
    counts.sort_indices()
    counts.data = (1 + np.log(counts.data)) * idf(counts)[counts.indices]
    return unit_rows(counts)


def run_counts(lists: Ragged, size: int) -> sparse.csr_array:
    """[lists, distinct runs]: how often each list holds each run of `size` neighbouring values."""
    hashes = lists.run_hashes(size)
    distinct, numbers = np.unique(hashes.values, return_inverse=True)
    return Ragged(numbers.astype(np.int32), hashes.bounds).counts(len(distinct))


def sketch(vectors: sparse.csr_array) -> np.ndarray:
    """Dense unit vectors with about the same cosines, for an index to search (a count sketch)."""
    hashes = scramble(scramble(np.arange(vectors.shape[1])))
    columns = (hashes >> np.uint64(40)).astype(np.int32) % SKETCH_DIM
    signs = np.where(hashes >> np.uint64(63), np.float32(1), np.float32(-1))
    dense = np.zeros((vectors.shape[0], SKETCH_DIM), np.float32)
    for batch in batches(np.diff(vectors.indptr), _ENTRIES_AT_ONCE):
        part = vectors[batch]
        folded = (part.data * signs[part.indices], columns[part.indices], part.indptr)
        sparse.csr_array(folded, dense[batch].shape).toarray(out=dense[batch])
    dense /= np.sqrt(np.einsum("ij,ij->i", dense, dense)).clip(1e-12)[:, None]
    return dense


def _ngram_counts(pieces: Sequence[str]) -> sparse.csr_array:
    """[pieces, n-grams]. A space stands on each side of a piece, so that its ends count as such."""
    encoded = [f" {piece} ".encode() for piece in pieces]
    lengths = np.array(list(map(len, encoded)), np.int64)
    letters = Ragged.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), lengths)
    return sparse.hstack([run_counts(letters, size) for size in _SIZES], "csr")
