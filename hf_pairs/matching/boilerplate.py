"""Banners, footers and disclaimers: passages that many texts share although they are about different things."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hf_pairs.matching.arrays import Ragged, positions, scramble, unit_rows
from hf_pairs.matching.spelling import idf
from hf_pairs.matching.words import PIECE, number_pieces

logger = logging.getLogger(__name__)

_RUN = 4  # words
_LEAST_RUNS = 8  # so that a passage has 11 words or more, and is no turn of phrase
# A passage that fewer texts share is more likely what makes them copies. In a small file, fewer will do.
_MANY_TEXTS, _FEWEST_TEXTS, _LARGE_SHARE = 10, 3, 0.1
_MOST_SIMILAR_REMAINDERS = 0.25
_LEAST_OWN_WORDS = 2.5  # on average


class OwnParts(NamedTuple):
    """Texts without their boilerplate.

    Attributes:
        columns: The cells that are left. A text that has nothing but boilerplate stays as it is.
        removed: For each text, the pieces that were removed, each as a number.
    """

    columns: list[list[str]]
    removed: Ragged


def remove_boilerplate(columns: Sequence[Sequence[str]]) -> OwnParts:
    """Remove the boilerplate from the distinct texts that these columns make.

    A passage is the runs of words that exactly the same texts hold, so it needs no punctuation to mark its ends, and
    a name or a number in the middle of it is left in the text.
    """
    cells, vocabulary = number_pieces(columns)
    without_case = Ragged.numbered([list(map(str.casefold, vocabulary))])[0].values
    pieces = Ragged(without_case[cells.values], cells.bounds[:: len(columns)])
    is_removed = _boilerplate(pieces, len(vocabulary))
    has_own_part = _sums(is_removed, pieces) < pieces.lengths
    is_removed &= np.repeat(has_own_part, pieces.lengths)
    removed = Ragged.from_lengths(pieces.values[is_removed], _sums(is_removed, pieces))

    own_columns = list(map(list, columns))
    marks = Ragged(is_removed, cells.bounds)
    for cell in np.flatnonzero(_sums(is_removed, cells)).tolist():
        text, column = divmod(cell, len(columns))
        own_columns[column][text] = _without_pieces(columns[column][text], marks[cell])
    if changed := np.count_nonzero(removed.lengths):
        logger.info("%d text(s) are compared without a passage that many share, such as a banner.", changed)
    return OwnParts(own_columns, removed)


def _boilerplate(pieces: Ragged, vocabulary_size: int) -> np.ndarray:
    """Which pieces are boilerplate."""
    runs = pieces.run_hashes(_RUN)
    passages = _shared_passages(runs)
    if passages.max(initial=-1) < 0:
        return np.zeros(len(pieces.values), bool)
    is_own = ~_covered(pieces, runs, passages >= 0)
    remainders = Ragged.from_lengths(pieces.values[is_own], _sums(is_own, pieces))
    similarity = _remainder_similarity(runs, passages, remainders.counts(vocabulary_size))
    return _covered(pieces, runs, np.isin(passages, np.flatnonzero(similarity < _MOST_SIMILAR_REMAINDERS)))


def _shared_passages(runs: Ragged) -> np.ndarray:
    """For each run of words, the number of the long and widely shared passage that it is in, or -1."""
    least_texts = np.clip(_LARGE_SHARE * len(runs), _FEWEST_TEXTS, _MANY_TEXTS)
    passages = np.full(len(runs.values), -1, np.int32)
    hashes, counts = np.unique(runs.values, return_counts=True)
    frequent = hashes[counts >= least_texts]
    if not len(frequent):
        return passages

    numbers = np.searchsorted(frequent, runs.values).clip(max=len(frequent) - 1)
    is_frequent = frequent[numbers] == runs.values
    numbers = numbers[is_frequent]
    holders = _incidence(numbers, runs.owners[is_frequent], len(runs))
    # Runs that the same texts hold get the same sum.
    signatures = np.add.reduceat(scramble(scramble(holders.indices)), holders.indptr[:-1])
    _, passage_of_run, sizes = np.unique(signatures, return_inverse=True, return_counts=True)
    qualifies = (sizes[passage_of_run] >= _LEAST_RUNS) & (np.diff(holders.indptr) >= least_texts)
    passages[is_frequent] = np.where(qualifies, passage_of_run, -1)[numbers]
    return passages


def _remainder_similarity(runs: Ragged, passages: np.ndarray, remainders: sparse.csr_array) -> np.ndarray:
    """For each passage, the mean cosine between what its texts say besides. It is high among copies of one text."""
    remainders.data *= idf(remainders)[remainders.indices]
    holders = _incidence(passages[passages >= 0], runs.owners[passages >= 0], len(runs))
    own_words = np.diff(remainders.indptr)
    counts = holders @ (own_words > 0)
    sums = holders @ unit_rows(remainders)
    similarity = (sums.power(2).sum(axis=1) - counts) / (counts * (counts - 1)).clip(1)
    # A few texts that each have only a word or two besides are copies with slips, whatever those words are.
    texts = np.diff(holders.indptr)
    return np.where((texts < _MANY_TEXTS) & (holders @ own_words < _LEAST_OWN_WORDS * texts), 1, similarity)


def _incidence(rows: np.ndarray, texts: np.ndarray, text_count: int) -> sparse.csr_array:
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), (rows, texts)), (rows.max() + 1, text_count))
    matrix.data[:] = 1
    return matrix


def _covered(pieces: Ragged, runs: Ragged, is_chosen: np.ndarray) -> np.ndarray:
    """Which pieces lie in a chosen run."""
    starts = (pieces.bounds[runs.owners] + positions(runs.lengths))[is_chosen]
    is_covered = np.zeros(len(pieces.values), bool)
    for offset in range(_RUN):
        is_covered[starts + offset] = True
    return is_covered


def _sums(marks: np.ndarray, pieces: Ragged) -> np.ndarray:
    return np.bincount(pieces.owners[marks], minlength=len(pieces))


def _without_pieces(text: str, is_removed: np.ndarray) -> str:
    if text.isascii():
        return " ".join(piece for piece, removed in zip(text.split(), is_removed.tolist(), strict=True) if not removed)
    marks = iter(is_removed.tolist())
    return " ".join(PIECE.sub(lambda piece: " " if next(marks) else piece[0], text).split())
