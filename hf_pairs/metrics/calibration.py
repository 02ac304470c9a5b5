"""Making a classifier's probabilities mean what they say, and measuring how far they do."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_FOLDS = 5
_FEWEST_PAIRS = 50
_BIN_EDGES = np.linspace(0, 1, 11)[1:-1]


class Calibration(NamedTuple):
    """A change of the logits: `scale` for all of them, and a `shift` for each output."""

    scale: float
    shift: np.ndarray

    def apply(self, logits: np.ndarray) -> np.ndarray:
        """Return `logits`, of shape [pairs, outputs], scaled and shifted."""
        return logits * self.scale + self.shift


class CalibrationBins(NamedTuple):
    """For each tenth of the range that is in use: its size, its mean probability and its share of true outcomes."""

    counts: np.ndarray
    predicted: np.ndarray
    observed: np.ndarray


def fit_calibration(logits: np.ndarray, targets: np.ndarray, may_shift: bool = True) -> Calibration:
    """Find the scale and shift that give the best probabilities.

    The candidates are no change, a temperature, and a temperature with a shift. Each must beat the simpler one
    chosen so far on pairs that it was not fitted to, by more than the standard error of the gain.

    Args:
        logits: [pairs, outputs]. Two classes have one output.
        targets: Each pair's class index.
        may_shift: Whether a shift is among the candidates.
    """
    logits = logits.astype(np.float64)
    targets = targets.astype(np.int64)
    chosen = Calibration(1.0, np.zeros(logits.shape[1]))
    if len(targets) < _FEWEST_PAIRS or len(set(targets)) < 2:
        return chosen

    chosen_losses = _log_losses(logits, targets)
    for with_shift in (False, True) if may_shift else (False,):
        losses = _cross_validated_losses(logits, targets, with_shift)
        gains = chosen_losses - losses
        standard_error = gains.std() / np.sqrt(len(gains))
        if gains.mean() > standard_error:
            chosen = _fit(logits, targets, with_shift)
            chosen_losses = losses
    return chosen


def calibration_bins(probabilities: np.ndarray, outcomes: np.ndarray) -> CalibrationBins:
    """Group `probabilities` into ten equal bins, beside their `outcomes` of 0 or 1."""
    bins = np.searchsorted(_BIN_EDGES, probabilities)
    counts = np.bincount(bins)
    used = counts > 0
    predicted = np.bincount(bins, probabilities)[used]
    observed = np.bincount(bins, outcomes)[used]
    counts = counts[used]
    return CalibrationBins(counts, predicted / counts, observed / counts)


def calibration_error(probabilities: np.ndarray, outcomes: np.ndarray) -> float:
    """Return the mean gap between `probabilities` and the share of true `outcomes`, over ten equal bins."""
    bins = calibration_bins(probabilities, outcomes)
    gaps = np.abs(bins.predicted - bins.observed)
    return float(np.average(gaps, weights=bins.counts))


def _cross_validated_losses(logits: np.ndarray, targets: np.ndarray, with_shift: bool) -> np.ndarray:
    folds = np.random.default_rng(0).permutation(len(targets)) % _FOLDS
    losses = np.empty(len(targets))
    for fold in range(_FOLDS):
        held = folds == fold
        fitted = _fit(logits[~held], targets[~held], with_shift)
        losses[held] = _log_losses(fitted.apply(logits[held]), targets[held])
    return losses


def _fit(logits: np.ndarray, targets: np.ndarray, with_shift: bool) -> Calibration:
    start = np.zeros(1 + logits.shape[1])
    data = (logits, targets, with_shift)
    best = optimize.minimize(_loss_and_gradient, start, data, method="L-BFGS-B", jac=True).x
    return Calibration(float(np.exp(best[0])), best[1:])


def _loss_and_gradient(
    parameters: np.ndarray, logits: np.ndarray, targets: np.ndarray, with_shift: bool
) -> tuple[float, np.ndarray]:
    """`parameters` are the log of the scale, and then the shifts. Without a gradient, those stay at zero."""
    pairs, outputs = logits.shape
    scaled = logits * np.exp(parameters[0])
    log_probabilities = _log_probabilities(scaled + parameters[1:])
    true_cells = (np.arange(pairs), targets)
    loss = -log_probabilities[true_cells].sum()

    errors = np.exp(log_probabilities)
    errors[true_cells] -= 1
    errors = errors[:, -outputs:]
    gradient = np.zeros_like(parameters)
    gradient[0] = (errors * scaled).sum()
    if with_shift:
        gradient[1:] = errors.sum(axis=0)

    # The pull towards no change keeps validation pairs that separate perfectly from promising certainty.
    loss += parameters @ parameters
    gradient += 2 * parameters
    return loss / pairs, gradient / pairs


def _log_losses(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return -_log_probabilities(logits)[np.arange(len(targets)), targets]


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    if logits.shape[1] == 1:  # the negative class's logit is zero
        logits = np.hstack([np.zeros_like(logits), logits])
    return special.log_softmax(logits, axis=1)
