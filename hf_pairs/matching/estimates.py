"""The precision and recall to expect, from what the answers taught."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from hf_pairs.matching.answers import Answer, Answers
from hf_pairs.matching.learning import LearnedScorer
from hf_pairs.matching.pairs import IndexPairs, ScoredPairs

_DRAWS = 400
_PAIRS_SAMPLED = 5000
_LEAST_WEIGHT = 0.002
# What the model of the answers can't know, each as the range that it was seen to have on corpora with known truth.
_SHARPENING = (0.85, 1.5)  # few answers are about the pairs that it is sure of
_BIAS = (-0.8, 0.8)  # in log odds
_WORTH_OF_SUPPORT = (0.0, 1.3)  # in log odds, for each unit of it
_SHARE_SCORED = (0.75, 1.0)  # of the true matches; the rest were never candidates


@dataclass(frozen=True)
class Interval:
    """A share, and the range in which it very likely lies."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class Estimate:
    """What to expect of a result."""

    precision: Interval
    recall: Interval

    def __str__(self) -> str:
        return f"precision {self.precision} and recall {self.recall}"


def estimate(
    scorer: LearnedScorer,
    scored: ScoredPairs,
    is_found: np.ndarray,
    support: Callable[[IndexPairs], np.ndarray],
    answers: Answers,
) -> Estimate:
    """Imagine the truth of every scored pair many times, by weights that the answers allow, and score each time.

    The questions favour doubtful pairs, so the share of them that the result gets right would be far too low. But
    they are chosen by the evidence alone, and a model of the answers given that evidence holds for all of the pairs.

    Args:
        scorer: The model of the answers.
        scored: The pairs.
        is_found: Which of them the result has.
        support: How much the result as a whole speaks for each of some pairs, beyond their own scores.
        answers: Pairs whose truth is known.
    """
    generator = np.random.default_rng(0)
    importance = np.where(is_found, 1, scored.scores + _LEAST_WEIGHT)
    chances = (importance * max(1, _PAIRS_SAMPLED / importance.sum())).clip(max=1)
    chances *= min(1, _PAIRS_SAMPLED / chances.sum())
    sample = np.flatnonzero(generator.random(len(scored)) < chances)
    pairs, stands_for = scored[sample], 1 / chances[sample]

    weights = generator.multivariate_normal(scorer.weights, scorer.covariance, _DRAWS, method="cholesky")
    logits = scorer.inputs(pairs) @ weights.T
    logits *= generator.uniform(*_SHARPENING, _DRAWS)
    logits += np.outer(np.where(is_found[sample], 1, -0.5), generator.uniform(*_BIAS, _DRAWS))
    logits += np.outer(support(pairs), generator.uniform(*_WORTH_OF_SUPPORT, _DRAWS))
    is_true = generator.random(logits.shape) < special.expit(logits)
    is_true[pairs.scores == 1] = True
    is_true[pairs.are_in(answers.saying(Answer.NO))] = False

    found = stands_for * is_found[sample]
    right = found @ is_true
    true = stands_for @ is_true / generator.triangular(*_SHARE_SCORED, 1, _DRAWS)
    return Estimate(_interval(right / max(1, found.sum())), _interval(right / true.clip(1)))


def _interval(draws: np.ndarray) -> Interval:
    return Interval(*np.percentile(draws, [50, 2.5, 97.5]).tolist())
