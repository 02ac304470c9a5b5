"""What speaks for and against a pair: a few dozen numbers that don't depend on which of its texts comes first."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hf_pairs.matching.arrays import row_max, row_products
from hf_pairs.matching.comparison import Comparison
from hf_pairs.matching.neighbourhoods import Neighbourhoods
from hf_pairs.matching.pairs import IndexPairs
from hf_pairs.matching.spelling import idf, ngram_vectors
from hf_pairs.matching.words import Kind, Words

Features = dict[str, np.ndarray]

_SHORTEST_MODEL_CODE = 5
_USUAL_QUANTITY_GAP = 0.15  # what a missing price counts as: neither for nor against
# The head has seen no larger file, and beyond this size a file's neighbours say what its size would.
_LARGEST_FILE_SEEN = 5000


class Evidence:
    """Measures pairs of items, in bulk.

    Args:
        comparison: The items.
        neighbourhoods: Their similarities to their neighbours.
    """

    def __init__(self, comparison: Comparison, neighbourhoods: Neighbourhoods) -> None:
        self.comparison = comparison
        self._neighbourhoods = neighbourhoods
        words = comparison.words
        self._words = words.sequences.counts(len(words.vocabulary)).sign()
        self._word_rarity = idf(self._words)
        self._is_kind = {kind: (words.kinds == kind).astype(np.float32) for kind in Kind}
        codes, vocabulary = words.codes()
        self._codes = codes.counts(len(vocabulary)).sign()
        self._code_rarity = idf(self._codes)
        is_model_code = [len(code) >= _SHORTEST_MODEL_CODE and not code.isdigit() for code in vocabulary]
        self._model_code_rarity = self._code_rarity * np.array(is_model_code, bool)
        self._columns = _column_ngrams(words, len(comparison.items.columns))

    def features(self, pairs: IndexPairs) -> Features:
        """Every kind of evidence for each pair, by name. Those that end in a number are for one column."""
        meaning, spelling = self._neighbourhoods.similarities(pairs).T
        return {
            **self._standing(pairs, meaning, spelling),
            **self._word_evidence(pairs),
            **self._code_evidence(pairs),
            **self._column_evidence(pairs, spelling),
            **self._quantity_evidence(pairs),
            **self._setting(pairs),
        }

    def _standing(self, pairs: IndexPairs, meaning: np.ndarray, spelling: np.ndarray) -> Features:
        """The similarities, and how they compare with those of each text's neighbours."""
        around = self._neighbourhoods
        items = np.stack([pairs.left, pairs.right])
        overall = (meaning + spelling) / 2
        neighbours = around.overall[items]
        nearer = (neighbours > overall[:, None] + 1e-6).sum(axis=2)
        distance_ratio = (1.02 - overall) / (1.02 - neighbours.mean(axis=2))
        background = around.background[items].mean(axis=0)
        return {
            "meaning": meaning,
            "spelling": spelling,
            "meaning_background": background[:, 0],
            "spelling_background": background[:, 1],
            **_low_and_high("meaning_margin", meaning - around.mean[items, 0]),
            **_low_and_high("spelling_margin", spelling - around.mean[items, 1]),
            **_low_and_high("lead", overall - around.best_rival(items, items[::-1])),
            **_low_and_high("rank", np.log1p(nearer)),
            **_low_and_high("depth", overall - neighbours[..., -1]),
            **_low_and_high("distance_ratio", np.log(distance_ratio)),
        }

    def _word_evidence(self, pairs: IndexPairs) -> Features:
        overlap, rarity = _Overlap.of(self._words, pairs), self._word_rarity
        is_number = self._is_kind[Kind.NUMBER] + self._is_kind[Kind.LINK]
        shared, unshared = overlap.shared @ rarity, overlap.unshared_sums(rarity)
        return {
            "shared_words": np.log1p(shared),
            "rarest_shared_word": row_max(overlap.shared, rarity),
            "shared_numbers": np.log1p(overlap.shared @ (rarity * is_number)),
            "negation": overlap.unshared_sums(self._is_kind[Kind.NEGATION]).max(axis=0).clip(max=1),
            **_low_and_high("contained", shared / (shared + unshared).clip(1e-9)),
            **_low_and_high("own_words", np.log1p(unshared)),
            **_low_and_high("rarest_own_word", overlap.unshared_max(rarity * self._is_kind[Kind.CONTENT])),
            **_low_and_high("own_numbers", np.log1p(overlap.unshared_sums(is_number))),
            **_low_and_high("rarest_own_number", overlap.unshared_max(rarity * is_number)),
        }

    def _code_evidence(self, pairs: IndexPairs) -> Features:
        overlap = _Overlap.of(self._codes, pairs)
        return {
            "rarest_shared_code": row_max(overlap.shared, self._code_rarity),
            "rarest_shared_model": row_max(overlap.shared, self._model_code_rarity),
            **_low_and_high("rarest_own_code", overlap.unshared_max(self._code_rarity)),
            **_low_and_high("rarest_own_model", overlap.unshared_max(self._model_code_rarity)),
        }

    def _column_evidence(self, pairs: IndexPairs, spelling: np.ndarray) -> Features:
        """How much more alike the columns are spelt than the texts as a whole. An empty cell says nothing."""
        gains = np.zeros((max(1, len(self._columns)), len(pairs)), np.float32)
        for gain, ngrams in zip(gains, self._columns, strict=False):
            is_filled = np.diff(ngrams.indptr) > 0
            both = is_filled[pairs.left] & is_filled[pairs.right]
            gain[both] = row_products(ngrams, pairs.left[both], pairs.right[both]) - spelling[both]
        each = {f"column_{number}": gain for number, gain in enumerate(gains, 1)}
        return {**each, **_low_and_high("column", gains)}

    def _quantity_evidence(self, pairs: IndexPairs) -> Features:
        quantities = self.comparison.items.quantities
        left, right = quantities[pairs.left], quantities[pairs.right]
        gaps = np.abs(left - right) / (np.abs(left) + np.abs(right) + 1e-9)
        known = np.isfinite(gaps).sum(axis=1).clip(1)
        return {
            "quantity_gap": np.nansum(gaps - _USUAL_QUANTITY_GAP, axis=1) / known,
            "equal_quantity": (gaps == 0).sum(axis=1) / known,
        }

    def _setting(self, pairs: IndexPairs) -> Features:
        """It is less surprising to stand out in a small file, or among the rows of another table."""
        items = self.comparison.items
        return {
            "file_size": np.full(len(pairs), np.log(min(len(items), _LARGEST_FILE_SEEN))),
            "two_tables": np.full(len(pairs), float(items.left_count is not None)),
        }


@dataclass(frozen=True)
class _Overlap:
    """For each pair, the columns of a 0/1 matrix that both of its rows have, and those that only one has."""

    shared: sparse.csr_array
    only_left: sparse.csr_array
    only_right: sparse.csr_array

    @classmethod
    def of(cls, matrix: sparse.csr_array, pairs: IndexPairs) -> "_Overlap":
        left, right = matrix[pairs.left], matrix[pairs.right]
        shared = left.multiply(right)
        return cls(shared, left - shared, right - shared)

    def unshared_sums(self, weights: np.ndarray) -> np.ndarray:
        return np.stack([self.only_left @ weights, self.only_right @ weights])

    def unshared_max(self, weights: np.ndarray) -> np.ndarray:
        return np.stack([row_max(self.only_left, weights), row_max(self.only_right, weights)])


def _low_and_high(name: str, values: np.ndarray) -> Features:
    """A value that each text of a pair has, in a form that doesn't depend on their order."""
    return {f"{name}_low": values.min(axis=0), f"{name}_high": values.max(axis=0)}


def _column_ngrams(words: Words, count: int) -> list[sparse.csr_array]:
    if count == 1:
        return []
    cells = (words.cells.take(np.arange(column, len(words.cells), count)) for column in range(count))
    return [ngram_vectors(column, words.letters) for column in cells]
