"""From logits to probabilities and decisions: calibration and the threshold."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from hf_pairs.errors import InputError

logger = logging.getLogger(__name__)

_FOLDS = 5
_LEAST_PAIRS = 50


def to_predictions(logits: np.ndarray, regression: bool) -> np.ndarray:
    """Scores [n], the positive class's probabilities [n], or every class's [n, classes]."""
    logits = logits.astype(np.float64)
    if logits.shape[1] > 1:
        return special.softmax(logits, axis=1)
    return logits[:, 0] if regression else special.expit(logits[:, 0])


def fit_calibration(logits: np.ndarray, targets: np.ndarray, may_shift: bool = True) -> tuple[float, np.ndarray]:
    """The scale and shift for the logits that make the best probabilities.

    The candidates are no change, a temperature, and a temperature with a shift. Each must beat the simpler one
    chosen so far on pairs that it was not fitted to, by more than the standard error of the gain.
    """
    logits, targets = logits.astype(np.float64), targets.astype(np.int64)
    chosen, best = (1.0, np.zeros(logits.shape[1])), _log_losses(logits, targets)
    if len(targets) < _LEAST_PAIRS or len(set(targets)) < 2:
        return chosen
    folds = np.random.default_rng(0).permutation(len(targets)) % _FOLDS
    for with_shift in (False, True) if may_shift else (False,):
        losses = np.empty(len(targets))
        for fold in range(_FOLDS):
            held = folds == fold
            scale, shift = _fit(logits[~held], targets[~held], with_shift)
            losses[held] = _log_losses(logits[held] * scale + shift, targets[held])
        gains = best - losses
        if gains.mean() > gains.std() / np.sqrt(len(gains)):
            chosen, best = _fit(logits, targets, with_shift), losses
    return chosen


def calibration_bins(probabilities: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each tenth of the range that has any: its count, its mean probability and its share of true outcomes."""
    bins = np.searchsorted(np.linspace(0, 1, 11)[1:-1], probabilities)
    counts, predicted, observed = (np.bincount(bins, weights) for weights in (None, probabilities, outcomes))
    used = counts > 0
    return counts[used], predicted[used] / counts[used], observed[used] / counts[used]


def _log_losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    return -special.log_softmax(logits, axis=1)[np.arange(len(targets)), targets]


def _fit(logits: np.ndarray, targets: np.ndarray, with_shift: bool) -> tuple[float, np.ndarray]:
    def loss(values: np.ndarray) -> float:
        # The pull towards no change keeps validation pairs that separate perfectly from promising certainty.
        total = _log_losses(logits * np.exp(values[0]) + values[1:] * with_shift, targets).sum()
        return (total + values @ values) / len(targets)

    values = optimize.minimize(loss, np.zeros(1 + logits.shape[1]), method="L-BFGS-B").x
    return float(np.exp(values[0])), values[1:] * with_shift


@dataclass(frozen=True)
class ThresholdRule:
    """A fixed threshold, or what to choose one for: `f1`, `accuracy`, `precision:0.95` or `recall:0.95`."""

    goal: str | None
    value: float

    @classmethod
    def parse(cls, text: str | float) -> Self:
        if text in ("f1", "accuracy"):
            return cls(str(text), 0.0)
        goal, _, number = str(text).rpartition(":")
        try:
            if goal in ("", "precision", "recall") and 0 <= float(number) <= 1:
                return cls(goal or None, float(number))
        except ValueError:
            pass
        raise InputError(
            f"--threshold is {text!r}. Expected a number from 0 to 1, f1, accuracy, precision:0.95 or recall:0.95."
        )

    def fit(self, probabilities: np.ndarray, targets: np.ndarray) -> float:
        if self.goal is None:
            return self.value
        if len(set(targets)) < 2:
            logger.warning("The validation pairs are all of one class, so the threshold stays at 0.5.")
            return 0.5
        curve = threshold_curve(probabilities, targets)
        if self.goal in ("f1", "accuracy"):
            merit = curve[self.goal]
        elif (reached := curve[self.goal] >= self.value).any():
            other = curve["recall" if self.goal == "precision" else "precision"]
            merit = np.where(reached, other + 1e-9 * curve[self.goal], -1)
        else:
            merit = curve[self.goal] + 1e-9 * curve["recall"]
            logger.warning("No threshold reaches a %s of %g; using the best, %.3f.", self.goal, self.value, merit.max())
        ties = curve["threshold"][merit == merit.max()]
        return float(ties[np.abs(ties - 0.5).argmin()])


def threshold_curve(probabilities: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Every distinct threshold, from high to low, with its scores. Each lies midway between two probabilities."""
    order = np.argsort(-probabilities)
    ranked = probabilities[order]
    last = np.flatnonzero(np.diff(ranked, append=-1.0))
    accepted, hits, positives = last + 1, np.cumsum(targets[order])[last], targets.sum()
    return {
        "threshold": (ranked[last] + np.append(ranked[1:], 0.0)[last]) / 2,
        "accepted": accepted,
        "precision": hits / accepted,
        "recall": hits / positives,
        "f1": 2 * hits / (accepted + positives),
        "accuracy": (len(targets) - positives - accepted + 2 * hits) / len(targets),
        "false_positive_rate": (accepted - hits) / (len(targets) - positives),
    }
