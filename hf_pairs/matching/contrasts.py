"""The contrasts between items: those of their words, and those of their boilerplate and their quantities."""

from functools import cached_property

import numpy as np

from hf_pairs.matching.comparison import Comparison
from hf_pairs.matching.edits import Contrast, find_contrast
from hf_pairs.matching.pairs import IndexPairs, ScoreBook
from hf_pairs.matching.screening import Screen
from hf_pairs.matching.slips import dictionary

_SENTENCE_ENDS = (".", "!", "?", "。", "！", "？")
_STRAY_WORDS = 3  # that may be removed along with a passage, because several texts go on with them


class Contrasts:
    """Finds the contrasts between items, and remembers them.

    Args:
        comparison: The items.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._book = ScoreBook(self._find_all)
        self._is_known = dictionary(comparison)

    def of(self, pairs: IndexPairs) -> np.ndarray:
        """Each pair's `Contrast`, as a number."""
        return self._book.scores(pairs).astype(np.int8)

    def _find_all(self, pairs: IndexPairs) -> np.ndarray:
        has_boilerplate = self._comparison.own_parts.removed.lengths > 0
        is_read = self._comparison.in_batches(self._screen.may_contrast, pairs)
        is_read |= has_boilerplate[pairs.left] & has_boilerplate[pairs.right]
        contrasts = np.full(len(pairs), Contrast.NONE)
        contrasts[is_read] = list(map(self._find, pairs.left[is_read].tolist(), pairs.right[is_read].tolist()))
        return contrasts

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self._comparison.words)

    def _find(self, left: int, right: int) -> Contrast:
        if self._have_other_boilerplate(left, right):
            return Contrast.WORD
        first, second = map(self._comparison.words.of_text, (left, right))
        if first == second:
            return Contrast.NUMBER if self._have_other_quantities(left, right) else Contrast.NONE
        is_sentence = any(self._comparison.texts[item].endswith(_SENTENCE_ENDS) for item in (left, right))
        return find_contrast(first, second, self._is_known, is_sentence)

    def _have_other_quantities(self, left: int, right: int) -> bool:
        """Two sources seldom agree on a price, so between tables only a factor of two counts."""
        items = self._comparison.items
        first, second = items.quantities[left], items.quantities[right]
        allowed = 0 if items.left_count is None else np.minimum(np.abs(first), np.abs(second))
        return bool(np.any(np.abs(first - second) > allowed))

    def _have_other_boilerplate(self, left: int, right: int) -> bool:
        """What was removed from the two may have been what each of them says."""
        removed = self._comparison.own_parts.removed
        if not (len(removed[left]) and len(removed[right])):
            return False
        first, second = set(removed[left].tolist()), set(removed[right].tolist())
        return min(len(first - second), len(second - first)) > _STRAY_WORDS
