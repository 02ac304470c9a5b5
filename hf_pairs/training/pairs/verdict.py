"""Setting a run's scores beside those that need no training, in its results, its model and its log."""

import logging
import math

import numpy as np

from hf_pairs.data.labels import TaskKind
from hf_pairs.errors import setting
from hf_pairs.metrics.verdicts import HEADLINES, beats_chance, headline
from hf_pairs.models.pair_model import PairModel
from hf_pairs.reports.run import Results

logger = logging.getLogger(__name__)


def beats_baseline(kind: TaskKind, results: Results, logits: np.ndarray, targets: np.ndarray) -> bool | None:
    """Return whether `logits` for the validation `targets` of this `kind` score above the baseline in `results`.

    The gain must be more than one pair's share of the score, or a single label could have made it.
    The answer is None if either score is undefined, or if the run began in a release that took no baseline.
    """
    baseline = results.get(f"baseline_eval_{HEADLINES[kind]}")
    score = headline(kind, logits, targets)
    if not isinstance(baseline, float) or math.isnan(baseline) or len(set(targets)) < 2:
        return None
    return score - baseline > 1 / len(targets)


def record_verdict(
    model: PairModel, results: Results, logits: np.ndarray, targets: np.ndarray, has_helped: bool | None
) -> None:
    """Save with `model` and in `results` whether training helped and whether it beats chance, and log both.

    Args:
        model: The finished model.
        results: The run's results, with its scores.
        logits: The model's, for the validation pairs.
        targets: Those pairs' class indices or scores.
        has_helped: What `beats_baseline` said of the trained weights.
    """
    config = model.config
    config.beats_baseline = results["beats_baseline"] = has_helped
    config.beats_chance = results["beats_chance"] = beats_chance(model.kind, logits, targets)
    _log_scores(model.kind, results)
    if has_helped is False and model.architecture == "siamese":
        logger.warning("Training didn't beat the cosine, so the starting encoder is kept. More labels may help.")
    elif has_helped is False:
        logger.warning("Training didn't beat the baseline. %s", _advice(model))
    if config.beats_chance is False:
        message = "On its %d validation pairs the model is no better than chance, and `duplicates` will refuse it. %s"
        logger.warning(message, len(targets), _advice(model))


def _log_scores(kind: TaskKind, results: Results) -> None:
    measure = HEADLINES[kind]
    baseline = "the commonest class" if kind is TaskKind.MULTICLASS else "the starting encoder's cosine"
    for prefix, split in (("eval", "validation"), ("test", "test")):
        name = f"{prefix}_{measure}"
        score, untrained = results.get(name), results.get(f"baseline_{name}")
        if isinstance(score, float) and isinstance(untrained, float) and math.isfinite(score + untrained):
            message = "%s on %d %s pairs: %.3f, against %.3f for %s."
            title = measure.replace("_", " ").capitalize()
            logger.info(message, title, results[f"{prefix}_samples"], split, score, untrained, baseline)


def _advice(model: PairModel) -> str:
    if model.architecture == "cross" and model.kind is not TaskKind.MULTICLASS:
        return f"Label more pairs, or use {setting('architecture', 'siamese')}."
    return "Check the labels, or label more pairs."
