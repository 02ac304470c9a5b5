"""The things that can score a pair of items: the head, the plain cosine, and a pair classifier."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from hf_pairs.inference.classifier import Classifier
from hf_pairs.matching.comparison import Comparison
from hf_pairs.matching.evidence import Evidence
from hf_pairs.matching.head import Head
from hf_pairs.matching.pairs import IndexPairs

PROBABILITIES = (0.0, 1.0)
COSINES = (-1.0, 1.0)
ANY_NUMBER = (-math.inf, math.inf)

# Below one half, since the F1 of a result is highest at a cut of about half of that F1.
MIN_PROBABILITY = 0.3


class PairScorer(Protocol):
    """Gives each pair a number that is higher the surer its items are to be the same."""

    @property
    def default_threshold(self) -> float | None:
        """The least score of a match, if the scorer knows one."""

    @property
    def score_range(self) -> tuple[float, float]:
        """The lowest and the highest score."""

    def scores(self, pairs: IndexPairs) -> np.ndarray:
        """One score for each pair."""


@dataclass(frozen=True)
class HeadScorer:
    """The probability that a head gives to each pair's evidence."""

    evidence: Evidence
    head: Head
    default_threshold: float = MIN_PROBABILITY
    score_range: tuple[float, float] = PROBABILITIES

    def scores(self, pairs: IndexPairs) -> np.ndarray:
        """One probability for each pair."""

        def probabilities(batch: IndexPairs) -> np.ndarray:
            return special.expit(self.head.logits(self.head.standardised(self.evidence.features(batch))))

        return self.evidence.comparison.in_batches(probabilities, pairs)


@dataclass(frozen=True)
class CosineScorer:
    """The encoder's plain cosine."""

    comparison: Comparison
    default_threshold: None = None
    score_range: tuple[float, float] = COSINES

    def scores(self, pairs: IndexPairs) -> np.ndarray:
        """One cosine for each pair."""
        return self.comparison.cosines(pairs)


@dataclass(frozen=True)
class ClassifierScorer:
    """A pair classifier's probability or score.

    Attributes:
        comparison: The items.
        classifier: The model.
        min_cosine: A pair below it gets the lowest score, unread. A classifier has seen only pairs that look alike,
            and can say yes to anything else.
    """

    comparison: Comparison
    classifier: Classifier
    min_cosine: float

    @property
    def default_threshold(self) -> float | None:
        """The classifier's saved one. A regression has none."""
        return self.classifier.threshold if self.classifier.classes else None

    @property
    def score_range(self) -> tuple[float, float]:
        """A regression's scores are on the scale of its labels."""
        return PROBABILITIES if self.classifier.classes else ANY_NUMBER

    def scores(self, pairs: IndexPairs) -> np.ndarray:
        """One score for each pair."""
        scores = np.full(len(pairs), self.score_range[0])
        is_read = self.comparison.cosines(pairs) >= self.min_cosine
        if is_read.any():
            scores[is_read] = self._read(pairs[is_read], self.comparison.texts)
        return scores

    def _read(self, pairs: IndexPairs, texts: Sequence[str]) -> np.ndarray:
        """In one table neither text is the first, so both orders are read. A symmetric model does that itself."""
        forward = [(texts[left], texts[right]) for left, right in zip(pairs.left, pairs.right, strict=True)]
        if self.comparison.items.left_count is not None:
            return self.classifier.similarities(forward)
        backward = [(second, first) for first, second in forward]
        return self.classifier.similarities(forward + backward).reshape(2, -1).mean(axis=0)
