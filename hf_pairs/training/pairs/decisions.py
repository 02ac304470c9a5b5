"""Fitting a trained model's calibration and threshold to the validation pairs."""

import logging

import numpy as np
from accelerate.utils import broadcast_object_list
from scipy import special

from hf_pairs.data.labels import TaskKind
from hf_pairs.errors import setting
from hf_pairs.metrics.calibration import Calibration, fit_calibration
from hf_pairs.metrics.decisions import DEFAULT_THRESHOLD, FEWEST_FOR_PRECISION, ThresholdRule, to_predictions
from hf_pairs.models.pair_model import PairModel
from hf_pairs.reports.run import PairEvidence, Results

logger = logging.getLogger(__name__)


def fit_decisions(
    model: PairModel, rule: str | None, results: Results, logits: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Calibrate a model with classes, set its threshold if it has two, and return the logits as it now gives them.

    Args:
        model: The trained model.
        rule: The user's `threshold`.
        results: Gains what was chosen.
        logits: The model's, for the validation pairs.
        targets: Those pairs' class indices.
    """
    if model.is_regression:
        return logits
    # A shift would undo the class weights. With two classes, the threshold can move to keep their effect.
    may_shift = model.kind is TaskKind.BINARY or not model.config.class_weights
    calibration = broadcast_object_list([fit_calibration(logits, targets, may_shift)])[0]
    model.rescale(calibration.scale, calibration.shift)
    results["calibration_scale"] = calibration.scale
    results["calibration_shift"] = calibration.shift.tolist()
    logits = calibration.apply(logits)
    if model.kind is TaskKind.BINARY:
        model.config.threshold = results["threshold"] = _threshold(model, rule, calibration, logits, targets)
        results["positive_label"] = model.config.classes[1]
    return logits


def withhold_precision(results: Results, prefix: str, evidence: PairEvidence) -> None:
    """Take out of `results` the precision with this `prefix`, if the `evidence` for it is only a few pairs."""
    if evidence.kind is not TaskKind.BINARY or (accepted := evidence.choices.sum()) >= FEWEST_FOR_PRECISION:
        return
    results[f"{prefix}_precision"] = None
    logger.info("%d %s pair(s) got the positive label: too few to state a precision.", accepted, evidence.split)


def check_collapse(results: Results, evidence: PairEvidence) -> None:
    """Note in `results` and in the log if the `evidence` shows one class for every pair."""
    chosen = np.unique(evidence.choices)
    if evidence.classes and len(chosen) == 1 and len(set(evidence.targets)) > 1:
        results["collapsed"] = True
        logger.warning(
            "The model has collapsed to one class: it predicts %r for every validation pair. "
            "Try more epochs, a lower %s, or %s.",
            evidence.classes[chosen[0]],
            setting("learning_rate"),
            setting("class_weights", "balanced"),
        )


def _threshold(
    model: PairModel, rule: str | None, calibration: Calibration, logits: np.ndarray, targets: np.ndarray
) -> float:
    if rule is not None:
        return ThresholdRule.parse(rule).fit(to_predictions(logits, regression=False), targets)
    if model.config.class_weights:
        return float(special.expit(calibration.shift[0]))
    return DEFAULT_THRESHOLD
