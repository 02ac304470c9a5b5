"""Which pairs are in doubt, and which of them to ask the user about."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from hf_pairs.matching.grouping import Verdicts
from hf_pairs.matching.matcher import Matcher
from hf_pairs.matching.pairs import ScoredPairs
from hf_pairs.matching.scoring import PROBABILITIES

_FOCUS = 1.5  # the most doubtful pairs alone would all be alike, and would teach less than a spread
_IN_DOUBT = 0.16  # the variance of a yes or no whose chance is between 0.2 and 0.8
_MOST_HELD_SHARE = 0.2  # of the questions, for pairs that only a contrast keeps apart
_POOL = 2  # times as many pairs as are wanted, among which to find some with no text in common


@dataclass(frozen=True)
class Doubts:
    """The scored pairs that have no answer, and how much each is in doubt.

    Attributes:
        pairs: The pairs.
        variances: For each, p (1 - p) for its chance p of being a match.
        is_held: Which of them score as a match, and are kept apart by a contrast.
    """

    pairs: ScoredPairs
    variances: np.ndarray
    is_held: np.ndarray

    @classmethod
    def of(cls, matcher: Matcher, verdicts: Verdicts) -> Self:
        """Those of a result."""
        pairs = verdicts.book.scored
        pairs = pairs[~pairs.are_in(matcher.answers) & np.isfinite(pairs.scores)]
        chances = _chances(pairs.scores, verdicts.threshold, matcher)
        is_held = pairs.scores >= verdicts.threshold
        is_held[is_held] = verdicts.are_apart(pairs[is_held])
        return cls(pairs, np.where(is_held, 0.25, chances * (1 - chances)), is_held)

    @property
    def count(self) -> int:
        """How many pairs could well go either way."""
        return int(np.count_nonzero(self.variances >= _IN_DOUBT))

    def questions(self, count: int, seed: int = 0) -> ScoredPairs:
        """Pairs drawn at random, the doubtful ones most often, and as far as possible no item twice."""
        weights = self.variances**_FOCUS + 1e-12
        held, others = weights[self.is_held].sum(), weights[~self.is_held].sum()
        most_held = others * _MOST_HELD_SHARE / (1 - _MOST_HELD_SHARE)
        if held > most_held and len(weights) > count:
            weights[self.is_held] *= max(most_held, count * _MOST_HELD_SHARE / 8) / held
        waits = np.random.default_rng(seed).exponential(size=len(weights)) / weights
        pool = np.argsort(waits)[: _POOL * count]
        return self.pairs[self._spread(pool, count)]

    def _spread(self, pool: np.ndarray, count: int) -> np.ndarray:
        """The first of the pool, but a pair about an item that is already asked about goes to the back."""
        fresh, repeats = [], []
        seen: set[int] = set()
        for place in pool.tolist():
            items = (int(self.pairs.left[place]), int(self.pairs.right[place]))
            if seen.isdisjoint(items):
                seen.update(items)
                fresh.append(place)
            else:
                repeats.append(place)
        return np.array((fresh + repeats)[:count], np.int64)


def _chances(scores: np.ndarray, threshold: float, matcher: Matcher) -> np.ndarray:
    """A head's scores as they are, and any others as a chance that is one half at the threshold."""
    if matcher.scorer.score_range == PROBABILITIES and not matcher.is_plain:
        return scores
    if not len(scores):
        return scores
    return special.expit(8 * (scores - threshold) / max(scores.std(), 1e-9))
