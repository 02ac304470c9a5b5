"""The precision and recall to expect, from what the answers taught."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hf_pairs.matching.answers import Answer, Answers
from hf_pairs.matching.learning import LearnedScorer
from hf_pairs.matching.pairs import ScoredPairs

_DRAWS = 400
_PAIRS_SAMPLED = 5000
_LEAST_WEIGHT = 0.002
# No answer is about the pairs that the model is sure of, so it may be more wrong about them than it can know.
_EXTRA_SLOPE_SPREAD = 0.2
_EXTRA_INTERCEPT_SPREAD = 0.3


@dataclass(frozen=True)
class Interval:
    """A share, and the range that should hold it 19 times in 20."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class Estimate:
    """What to expect of a result, over the pairs that were scored. A match that was no candidate doesn't count."""

    precision: Interval
    recall: Interval

    def __str__(self) -> str:
        return f"precision {self.precision} and recall {self.recall}"


def estimate(scorer: LearnedScorer, scored: ScoredPairs, is_found: np.ndarray, answers: Answers) -> Estimate:
    """Imagine the truth of every scored pair many times, by weights that the answers allow, and score each time.

    The questions favour doubtful pairs, so the share of them that the result gets right would be far too low. But
    they are chosen by the evidence alone, and a model of the answers given that evidence holds for all of the pairs.

    Args:
        scorer: The model of the answers.
        scored: The pairs.
        is_found: Which of them the result has.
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
    logits *= generator.lognormal(0, _EXTRA_SLOPE_SPREAD, _DRAWS)
    logits += generator.normal(0, _EXTRA_INTERCEPT_SPREAD, _DRAWS)
    is_true = generator.random(logits.shape) < special.expit(logits)
    is_true[pairs.scores == 1] = True
    is_true[np.isin(pairs.keys, answers.saying(Answer.NO).keys)] = False

    found = stands_for * is_found[sample]
    right = found @ is_true
    return Estimate(_interval(right / max(1, found.sum())), _interval(right / (stands_for @ is_true).clip(1)))


def _interval(draws: np.ndarray) -> Interval:
    return Interval(*np.percentile(draws, [50, 2.5, 97.5]).tolist())
