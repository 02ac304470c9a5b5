"""Answers move the shipped head: a logistic regression that starts at the head's own opinion."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from hf_pairs.matching.answers import Answer, Answers
from hf_pairs.matching.evidence import Evidence
from hf_pairs.matching.head import Head
from hf_pairs.matching.items import Items
from hf_pairs.matching.pairs import IndexPairs, ScoreBook, distinct_pairs
from hf_pairs.matching.scoring import MIN_PROBABILITY, PROBABILITIES, ClassifierScorer

# How far the answers may move each weight: the standard deviations of its prior.
_HEAD_SPREAD = 0.4
_EVIDENCE_SPREAD = 0.2
_CLASSIFIER_SPREAD = 0.5
_INTERCEPT_SPREAD = 1.5
_CLASSIFIER_WEIGHT = 0.5  # before any answer
_FARTHEST = 4  # standard deviations
_COLUMN_SCALE = 0.15
_SLIP = 0.02  # the share of answers that are taken to be wrong
_MOST_STRANGERS = 100
_NEWTON_STEPS = 50
_LOWEST_CUT = 0.2
_SUREST = 0.999


class LearnedScorer:
    """The probability that this user would call a pair the same.

    Args:
        evidence: The items' evidence.
        head: Gives the log odds to start from.
        answers: What to learn from.
        classifier: A model whose score is one more piece of evidence.

    Attributes:
        weights: The likeliest weights of `inputs`.
        covariance: How uncertain those are.
    """

    default_threshold = None
    score_range = PROBABILITIES

    def __init__(
        self, evidence: Evidence, head: Head, answers: Answers, classifier: ClassifierScorer | None = None
    ) -> None:
        self.evidence = evidence
        self._head = head
        self._classifier = classifier and ScoreBook(partial(_classifier_evidence, classifier))
        sure = answers[answers.values != Answer.UNSURE]
        inputs = self._raw_inputs(sure)
        prior = self._prior(inputs.shape[1])
        # Centred, a piece of evidence says how the answered pairs differ, and the intercept how many are the same.
        self._centre = np.where(prior.mean == 1, 0, inputs.mean(axis=0)).astype(np.float32)
        self._centre[-1] = 0
        # The questions are all about near pairs. If most are answered yes, only these say that not everything is.
        strangers = _random_pairs(evidence.comparison.items)
        strangers = strangers[~strangers.are_in(answers)]
        outcomes = np.append(sure.values == Answer.YES, np.zeros(len(strangers), bool))
        inputs = np.vstack([inputs - self._centre, self.inputs(strangers)])
        self.weights, self.covariance = fit_logistic(inputs, outcomes, prior)

    def scores(self, pairs: IndexPairs) -> np.ndarray:
        """One probability for each pair."""

        def probabilities(batch: IndexPairs) -> np.ndarray:
            return special.expit(self.inputs(batch) @ self.weights.astype(np.float32))

        if self._classifier:
            self._classifier.scores(pairs)  # in one pass, and not from several threads
        return self.evidence.comparison.in_batches(probabilities, pairs)

    def inputs(self, pairs: IndexPairs) -> np.ndarray:
        """[pairs, weights]: the head's log odds, the evidence, any classifier's score, and a constant."""
        return self._raw_inputs(pairs) - self._centre

    def _raw_inputs(self, pairs: IndexPairs) -> np.ndarray:
        features = self.evidence.features(pairs)
        standardised = self._head.standardised(features)
        unseen = [values / _COLUMN_SCALE for name, values in features.items() if name not in self._head.names]
        columns = [self._head.logits(standardised), *standardised.clip(-_FARTHEST, _FARTHEST).T, *unseen]
        if self._classifier:
            columns.append(self._classifier.scores(pairs))
        return np.array([*columns, np.ones(len(pairs))], np.float32).T

    def _prior(self, count: int) -> "Prior":
        prior = Prior(np.zeros(count), np.full(count, _EVIDENCE_SPREAD))
        prior.mean[0], prior.spread[0] = 1, _HEAD_SPREAD
        prior.spread[-1] = _INTERCEPT_SPREAD
        if self._classifier:
            prior.mean[-2], prior.spread[-2] = _CLASSIFIER_WEIGHT, _CLASSIFIER_SPREAD
        return prior


def _random_pairs(items: Items) -> IndexPairs:
    """A few pairs that are drawn blindly, and so are next to never a match."""
    count = min(_MOST_STRANGERS, len(items) // 2)
    generator = np.random.default_rng(0)
    first = generator.integers(0, items.left_count or len(items), count)
    second = generator.integers(items.left_count or 0, len(items), count)
    return distinct_pairs(IndexPairs.between(first, second))


def _classifier_evidence(classifier: ClassifierScorer, pairs: IndexPairs) -> np.ndarray:
    """A classifier's log odds, from about -3 to 3."""
    return special.logit(classifier.scores(pairs).clip(1 - _SUREST, _SUREST)) / 2


@dataclass(frozen=True)
class Prior:
    """Independent normal distributions, one for each weight."""

    mean: np.ndarray
    spread: np.ndarray


def fit_logistic(inputs: np.ndarray, outcomes: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest weights and their covariance (Laplace's approximation), allowing for a few wrong outcomes."""
    weights = prior.mean.copy()
    prior_precision = prior.spread**-2.0
    for _ in range(_NEWTON_STEPS):
        probabilities = special.expit(inputs @ weights)
        if_same = probabilities * np.where(outcomes, 1 - _SLIP, _SLIP)
        if_different = (1 - probabilities) * np.where(outcomes, _SLIP, 1 - _SLIP)
        truly_same = if_same / (if_same + if_different)
        gradient = inputs.T @ (truly_same - probabilities) - prior_precision * (weights - prior.mean)
        variances = probabilities * (1 - probabilities)
        precision = (inputs.T * variances) @ inputs + np.diag(prior_precision)
        weights += np.linalg.solve(precision, gradient) / 2  # a full step can overshoot from a wrong start
    return weights, np.linalg.inv(precision)


def best_cut(probabilities: np.ndarray) -> float:
    """The least probability to accept for the highest expected F1, which is half of that F1.

    The candidates flatter that F1, since they lack the far pairs of large groups. So the cut never goes up.
    """
    ranked = -np.sort(-probabilities)
    expected_f1 = 2 * np.cumsum(ranked) / (np.arange(1, len(ranked) + 1) + ranked.sum())
    return float(np.clip(expected_f1.max(initial=0) / 2, _LOWEST_CUT, MIN_PROBABILITY))
