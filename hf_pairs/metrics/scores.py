"""Scores as `evaluate` metrics. They are classes of our own, so nothing is downloaded."""

import warnings
from collections.abc import Callable
from typing import Any

import datasets
import evaluate
import numpy as np
from scipy import stats
from sklearn import metrics

from hf_pairs.metrics.decisions import calibration_bins

Scores = dict[str, float]


class _Metric(evaluate.Metric):
    # float64 throughout: with an integer feature, `evaluate` would turn a probability of 0.9 into 0.
    prediction_feature: Any = datasets.Value("float64")

    def __init__(self, **options: Any) -> None:
        super().__init__(keep_in_memory=True, **options)

    def _info(self) -> Any:
        features = datasets.Features(predictions=self.prediction_feature, references=datasets.Value("float64"))
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)

    def _compute(self, predictions: Any, references: Any, **options: Any) -> Scores:
        with warnings.catch_warnings(action="ignore"):  # a score that is undefined is NaN, and needs no warning
            scores = self.score(np.asarray(predictions), np.asarray(references), **options)
        return {name: float(value) for name, value in scores.items()}

    def score(self, predictions: np.ndarray, references: np.ndarray) -> Scores:
        raise NotImplementedError


class Correlation(_Metric):
    """Spearman and Pearson correlation between predicted and true scores."""

    def score(self, predictions: np.ndarray, references: np.ndarray) -> Scores:
        return {"spearman": spearman(predictions, references), "pearson": np.corrcoef(predictions, references)[0, 1]}


class Ranking(_Metric):
    """How well scores put pairs labelled 1 above pairs labelled 0, with no threshold."""

    def score(self, predictions: np.ndarray, references: np.ndarray) -> Scores:
        if not np.isfinite(predictions).all():
            return {"average_precision": np.nan, "roc_auc": np.nan}
        return {
            "average_precision": metrics.average_precision_score(references, predictions),
            "roc_auc": metrics.roc_auc_score(references, predictions),
        }


class BinaryClassification(Ranking):
    """Decisions at `threshold`, ranking and calibration, from the probabilities of class 1."""

    def score(self, predictions: np.ndarray, references: np.ndarray, threshold: float = 0.5) -> Scores:
        decisions = (predictions >= threshold).astype(float)
        return {
            "accuracy": metrics.accuracy_score(references, decisions),
            "f1": metrics.f1_score(references, decisions),
            "precision": metrics.precision_score(references, decisions),
            "recall": metrics.recall_score(references, decisions),
            "mcc": metrics.matthews_corrcoef(references, decisions),
            **super().score(predictions, references),
            "calibration_error": calibration_error(predictions, references),
        }


class MulticlassClassification(_Metric):
    """Accuracy, macro F1, MCC and calibration, from each class's probability."""

    prediction_feature = datasets.List(datasets.Value("float64"))

    def score(self, predictions: np.ndarray, references: np.ndarray) -> Scores:
        decisions = predictions.argmax(1)
        return {
            "accuracy": metrics.accuracy_score(references, decisions),
            "f1": metrics.f1_score(references, decisions, average="macro"),
            "mcc": metrics.matthews_corrcoef(references, decisions),
            "calibration_error": calibration_error(predictions.max(1), decisions == references),
        }


def spearman(predictions: np.ndarray, references: np.ndarray) -> float:
    return stats.spearmanr(predictions, references).statistic


def calibration_error(probabilities: np.ndarray, outcomes: np.ndarray) -> float:
    counts, predicted, observed = calibration_bins(probabilities, outcomes)
    return float(np.average(np.abs(predicted - observed), weights=counts))


def bootstrap_interval(statistic: Callable[..., Any], *columns: np.ndarray) -> tuple[float, float]:
    """The middle 95% of the statistic over 1,000 resamplings of the rows."""
    generator, count = np.random.default_rng(0), len(columns[0])
    samples = (generator.integers(count, size=count) for _ in range(1000))
    with warnings.catch_warnings(action="ignore"):
        low, high = np.nanpercentile(
            [statistic(*(column[rows] for column in columns)) for rows in samples], (2.5, 97.5)
        )
    return float(low), float(high)


def pair_scores(predictions: np.ndarray, targets: np.ndarray, classes: int, threshold: float, interval: bool) -> Scores:
    """Every score of a pair classifier with this many classes (0 for a regression).

    With `interval`, also the bounds of the headline score: accuracy, or a regression's Spearman correlation.
    """
    bounds: tuple[Any, ...]
    if classes == 0:
        scores = Correlation().compute(predictions=predictions, references=targets)
        headline, bounds = "spearman", (spearman, predictions, targets)
    elif classes == 2:
        scores = BinaryClassification().compute(predictions=predictions, references=targets, threshold=threshold)
        headline, bounds = "accuracy", (np.mean, (predictions >= threshold) == targets)
    else:
        scores = MulticlassClassification().compute(predictions=predictions, references=targets)
        headline, bounds = "accuracy", (np.mean, predictions.argmax(1) == targets)
    if interval:
        scores[f"{headline}_low"], scores[f"{headline}_high"] = bootstrap_interval(*bounds)
    return scores
