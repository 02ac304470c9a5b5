"""Ruling out a contrast in bulk. Most pairs differ in too many words to have one, and needn't be read word by word."""

import numpy as np
from scipy import sparse

from hf_pairs.matching.arrays import Ragged, scramble
from hf_pairs.matching.claims import DENIALS, SHORT_TEXT, is_amount, opposite_stems
from hf_pairs.matching.edits import FEW_WORDS, LONG_PASSAGE, SEVERAL, WORDS_FOR_EACH_SLOT
from hf_pairs.matching.pairs import IndexPairs
from hf_pairs.matching.slips import inflections
from hf_pairs.matching.words import Kind, Words


class Screen:
    """Tells which pairs of texts `find_contrast` must read. It never misses one in which that would find something.

    Args:
        words: The texts.
    """

    def __init__(self, words: Words) -> None:
        self._sequences = words.sequences
        vocabulary = words.vocabulary
        codes = np.frombuffer("".join(vocabulary).encode("utf-32-le", "surrogatepass"), np.uint32)
        letters = Ragged.from_lengths(codes, np.array(list(map(len, vocabulary)), np.int64))
        starts = letters.bounds[:-1]
        # A sum over its letters, so that two words which are joined have the sum of their sums.
        self._letter_sums = np.add.reduceat(scramble(scramble(codes)), starts)
        distinct, initials = np.unique(codes[starts], return_inverse=True)
        self._is_negation = (words.kinds == Kind.NEGATION).astype(np.float32)
        self._is_denial = np.array([word in DENIALS for word in vocabulary], np.float32)
        self._is_amount = np.array(list(map(is_amount, vocabulary)), np.float32)
        self._opposites = _opposite_words(vocabulary)
        is_content = (words.kinds == Kind.CONTENT).astype(np.float32)
        shape = (len(vocabulary), len(distinct))
        self._content_initials = sparse.csr_array((is_content, initials, np.arange(len(vocabulary) + 1)), shape)

    def may_contrast(self, pairs: IndexPairs) -> np.ndarray:
        """Which of these pairs may have a contrast."""
        first, second = self._sequences.take(pairs.left), self._sequences.take(pairs.right)
        are_long = np.minimum(first.lengths, second.lengths) >= LONG_PASSAGE
        may_be_split = self._may_join_words(first, second) | self._may_join_words(second, first)
        left, right = (texts.counts(len(self._letter_sums)) for texts in (first, second))
        are_alike = self._may_say_little_else(left, right) | _go_word_for_word(first, second)
        return are_long | may_be_split | are_alike | self._may_clash(left, right)

    def _may_clash(self, left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
        """By these counts of each word, whether only one text has a negation, or short ones may be at odds."""
        are_short = np.maximum(left.sum(axis=1), right.sum(axis=1)) <= SHORT_TEXT
        one_denies = (left @ self._is_denial > 0) != (right @ self._is_denial > 0)
        have_other_amounts = abs(left - right) @ self._is_amount > 0
        have_opposites = (left @ self._opposites).multiply(right).sum(axis=1) > 0
        return one_denies | (are_short & (have_other_amounts | have_opposites))

    def _may_say_little_else(self, left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
        """Whether they have few words of their own, or one only adds to the other, or negates it.

        Any two words with the same initial may be respellings, and then aren't their texts' own.
        """
        ours = (left - left.multiply(right.sign())) @ self._content_initials
        theirs = (right - right.multiply(left.sign())) @ self._content_initials
        own = np.stack([ours.sum(axis=1), theirs.sum(axis=1)]) - ours.minimum(theirs).sum(axis=1)

        shorter, longer = np.sort([left.sum(axis=1), right.sum(axis=1)], axis=0)
        may_add = (left.minimum(right).sum(axis=1) == shorter) | (longer >= SEVERAL * shorter)
        may_negate = abs(left - right) @ self._is_negation > 0
        return (own.sum(axis=0) <= FEW_WORDS) | ((own.min(axis=0) == 0) & (may_add | may_negate))

    def _may_join_words(self, joining: Ragged, splitting: Ragged) -> np.ndarray:
        """Whether a word of one text has the letters of two neighbouring words of the other."""
        whole = self._letter_sums[joining.values] + scramble(joining.owners)
        parts, owners = self._letter_sums[splitting.values], splitting.owners
        joined = parts[:-1] + parts[1:] + scramble(owners[1:])
        return np.bincount(owners[1:][np.isin(joined, whole)], minlength=len(splitting)) > 0


def _opposite_words(vocabulary: list[str]) -> sparse.csr_array:
    """[words, words]: more than 0 where one may be the other's opposite."""
    numbers = {word: number for number, word in enumerate(vocabulary)}
    found = [
        (numbers[word], numbers[form])
        for word in vocabulary
        for stem in opposite_stems(word)
        for form in inflections(stem)
        if form in numbers
    ]
    places = np.array(found, np.int64).reshape(-1, 2).T
    one_way = sparse.csr_array((np.ones(len(found), np.float32), places), (len(numbers), len(numbers)))
    return one_way + one_way.T


def _go_word_for_word(first: Ragged, second: Ragged) -> np.ndarray:
    are_alike = first.lengths == second.lengths
    ours, theirs = (texts.take(np.flatnonzero(are_alike)) for texts in (first, second))
    slots = np.bincount(ours.owners[ours.values != theirs.values], minlength=len(ours))
    are_alike[are_alike] = slots <= np.maximum(1, ours.lengths // WORDS_FOR_EACH_SLOT)
    return are_alike
