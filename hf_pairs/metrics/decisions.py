"""From logits to probabilities, and from probabilities to decisions."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from hf_pairs.errors import InputError, setting

logger = logging.getLogger(__name__)

DEFAULT_THRESHOLD = 0.5
FEWEST_FOR_PRECISION = 10  # accepted pairs
_TIE_BREAK = 1e-9  # the weight of a score that only decides between equals


def to_predictions(logits: np.ndarray, regression: bool) -> np.ndarray:
    """Return scores [n], the positive class's probabilities [n], or every class's [n, classes].

    Args:
        logits: [n, outputs].
        regression: Whether a single output is a score, and not the logit of the positive class.
    """
    logits = logits.astype(np.float64)
    if logits.shape[1] > 1:
        return special.softmax(logits, axis=1)
    return logits[:, 0] if regression else special.expit(logits[:, 0])


@dataclass(frozen=True)
class ThresholdCurve:
    """Every distinct threshold, from high to low, with the number of pairs that it accepts and its scores."""

    thresholds: np.ndarray
    accepted: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    accuracy: np.ndarray
    false_positive_rate: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray, targets: np.ndarray) -> Self:
        """Put a threshold midway below each of the `probabilities`. `targets` has both 0 and 1."""
        from sklearn.metrics import roc_curve  # slow to import, and prediction doesn't need it

        points = np.array(roc_curve(targets, probabilities, drop_intermediate=False))
        false_positive_rate, recall, levels = points[:, 1:]  # the first point accepts nothing
        positives = targets.sum()
        negatives = len(targets) - positives
        hits = np.rint(recall * positives)
        false_alarms = np.rint(false_positive_rate * negatives)
        accepted = hits + false_alarms
        next_levels = np.append(levels[1:], 0.0)
        return cls(
            thresholds=(levels + next_levels) / 2,
            accepted=accepted,
            precision=hits / accepted,
            recall=recall,
            f1=2 * hits / (accepted + positives),
            accuracy=(hits + negatives - false_alarms) / len(targets),
            false_positive_rate=false_positive_rate,
        )


@dataclass(frozen=True)
class ThresholdRule:
    """A fixed threshold, or what to choose one for.

    Attributes:
        goal: `f1`, `accuracy`, `precision` or `recall`, or None for a fixed threshold.
        value: The fixed threshold, or the least precision or recall.
    """

    goal: str | None
    value: float

    @classmethod
    def parse(cls, text: str | float) -> Self:
        """Read `text`: a number, `f1`, `accuracy`, `precision:0.95` or `recall:0.95`."""
        if text in ("f1", "accuracy"):
            return cls(str(text), 0.0)
        goal, _, number = str(text).rpartition(":")
        with suppress(ValueError):
            if goal in ("", "precision", "recall") and 0 <= float(number) <= 1:
                return cls(goal or None, float(number))
        raise InputError(
            f"{setting('threshold')} is {text!r}. "
            "Expected a number from 0 to 1, f1, accuracy, precision:0.95 or recall:0.95."
        )

    def fit(self, probabilities: np.ndarray, targets: np.ndarray) -> float:
        """Choose the threshold on `probabilities` with `targets` of 0 or 1. Of equals, the nearest to 0.5 wins."""
        if self.goal is None:
            return self.value
        if len(set(targets)) < 2:
            logger.warning("The validation pairs are all of one class, so the threshold stays at 0.5.")
            return DEFAULT_THRESHOLD
        if self.goal == "precision" and len(targets) < FEWEST_FOR_PRECISION:
            logger.warning("%d validation pairs are too few for a precision; the threshold stays at 0.5.", len(targets))
            return DEFAULT_THRESHOLD
        curve = ThresholdCurve.of(probabilities, targets)
        merit = self._merit(curve)
        best = curve.thresholds[merit == merit.max()]
        return float(best[np.abs(best - DEFAULT_THRESHOLD).argmin()])

    def _merit(self, curve: ThresholdCurve) -> np.ndarray:
        match self.goal:
            case "f1":
                return curve.f1
            case "accuracy":
                return curve.accuracy
            case "precision":
                # The surest pair alone has a precision of 1 as often as not, and it promises nothing.
                is_measured = curve.accepted >= FEWEST_FOR_PRECISION
                merit = np.full(len(is_measured), -np.inf)
                merit[is_measured] = self._merit_above_floor(curve.precision[is_measured], curve.recall[is_measured])
                return merit
            case _:
                return self._merit_above_floor(curve.recall, curve.precision)

    def _merit_above_floor(self, bounded: np.ndarray, other: np.ndarray) -> np.ndarray:
        reached = bounded >= self.value
        if reached.any():
            return np.where(reached, other + _TIE_BREAK * bounded, -1)
        logger.warning("No threshold reaches a %s of %g; using the best, %.3f.", self.goal, self.value, bounded.max())
        return bounded + _TIE_BREAK * other
