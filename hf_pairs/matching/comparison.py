"""Items, prepared so that any two can be compared by meaning and by spelling."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from hf_pairs.inference.encoder import Encoder
from hf_pairs.matching.arrays import batches, in_threads, row_products
from hf_pairs.matching.boilerplate import remove_boilerplate
from hf_pairs.matching.items import Items, joined
from hf_pairs.matching.meaning import Meaning
from hf_pairs.matching.pairs import IndexPairs
from hf_pairs.matching.spelling import ngram_vectors
from hf_pairs.matching.words import Words

_CHARACTERS_AT_ONCE = 2**21
_PAIR_OVERHEAD = 100  # a pair's vectors take as much memory as the n-grams of this many characters


class Comparison:
    """The items without their boilerplate: their words, their letter n-grams and the encoder's vectors.

    Args:
        items: What to compare.
        encoder: The model that gives their meaning.
    """

    def __init__(self, items: Items, encoder: Encoder) -> None:
        self.items = items
        self.encoder = encoder
        self.own_parts = remove_boilerplate(items.columns)
        self.texts: Sequence[str] = joined(self.own_parts.columns)
        self.meaning = Meaning.of(encoder, self.texts)
        self._lengths = np.array(list(map(len, self.texts)))

    @cached_property
    def words(self) -> Words:
        """The texts' words."""
        return Words.of(self.own_parts.columns)

    @cached_property
    def ngrams(self) -> sparse.csr_array:
        """Each text's unit vector of letter n-grams."""
        return ngram_vectors(self.words.pieces, self.words.letters)

    @property
    def is_readable(self) -> bool:
        """Whether the encoder reads every text."""
        return bool(self.meaning.readable.min() == 1)

    def cosines(self, pairs: IndexPairs) -> np.ndarray:
        """The encoder's cosine for each pair. Spelling stands in for it where a text can't be read."""
        cosines = self.in_batches(self.meaning.cosines, pairs)
        if self.is_readable:
            return cosines
        return self._where_readable(cosines, self.similarities(pairs)[:, 1], pairs)

    def similarities(self, pairs: IndexPairs) -> np.ndarray:
        """[pairs, 2]: by meaning and by spelling, each from about 0 for unrelated texts to 1."""
        ngrams = self.ngrams

        def measure(batch: IndexPairs) -> np.ndarray:
            spelling = row_products(ngrams, batch.left, batch.right)
            meaning = self.meaning.rescaled(self.meaning.cosines(batch))
            return np.stack([self._where_readable(meaning, spelling, batch), spelling], axis=1)

        return self.in_batches(measure, pairs)

    def in_batches(self, measure: Callable[[IndexPairs], np.ndarray], pairs: IndexPairs) -> np.ndarray:
        """`measure` of all the pairs, taken a few at a time so that its memory is bounded."""
        sizes = self._lengths[pairs.left] + self._lengths[pairs.right] + _PAIR_OVERHEAD
        return np.concatenate(in_threads(lambda batch: measure(pairs[batch]), batches(sizes, _CHARACTERS_AT_ONCE)))

    def _where_readable(self, meaning: np.ndarray, spelling: np.ndarray, pairs: IndexPairs) -> np.ndarray:
        trust = self.meaning.trust(pairs)
        return trust * meaning + (1 - trust) * spelling
