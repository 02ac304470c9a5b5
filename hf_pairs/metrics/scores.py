"""Scores as `evaluate` metrics. They are classes of our own, so nothing is downloaded."""

import warnings
from collections.abc import Callable, Sequence

import datasets
import evaluate
import numpy as np
from scipy import stats
from sklearn import metrics

from hf_pairs.metrics.calibration import calibration_error

Scores = dict[str, float]

_RESAMPLES = 1000


class _Metric(evaluate.Metric):
    # float64 throughout: with an integer feature, `evaluate` would turn a probability of 0.9 into 0.
    prediction_feature = datasets.Value("float64")

    def __init__(self, **options: object) -> None:
        super().__init__(keep_in_memory=True, **options)

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features(predictions=self.prediction_feature, references=datasets.Value("float64"))
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)

    def _compute(self, predictions: Sequence[float], references: Sequence[float], **options: object) -> Scores:
        with warnings.catch_warnings(action="ignore"):  # a score that is undefined is NaN, and needs no warning
            scores = self.score(np.asarray(predictions), np.asarray(references), **options)
        return {name: float(value) for name, value in scores.items()}

    def score(self, predictions: np.ndarray, references: np.ndarray) -> Scores:
        """Return the scores of a model's `predictions` against the true `references`."""
        raise NotImplementedError


class Correlation(_Metric):
    """Spearman and Pearson correlation between predicted and true scores."""

    def score(self, predictions: np.ndarray, references: np.ndarray) -> Scores:
        """Return `spearman` and `pearson` for `predictions` against `references`."""
        return {
            "spearman": spearman(predictions, references),
            "pearson": np.corrcoef(predictions, references)[0, 1],
        }


class Ranking(_Metric):
    """How well scores put pairs labelled 1 above pairs labelled 0, with no threshold."""

    def score(self, predictions: np.ndarray, references: np.ndarray) -> Scores:
        """Return `average_precision` and `roc_auc` for `predictions` against `references` of 0 or 1."""
        if not np.isfinite(predictions).all():
            return {"average_precision": np.nan, "roc_auc": np.nan}
        return {
            "average_precision": metrics.average_precision_score(references, predictions),
            "roc_auc": metrics.roc_auc_score(references, predictions),
        }


class BinaryClassification(Ranking):
    """Decisions at `threshold`, ranking and calibration, from the probabilities of class 1."""

    def score(self, predictions: np.ndarray, references: np.ndarray, threshold: float = 0.5) -> Scores:
        """Return the scores of `predictions` against `references` of 0 or 1, where `threshold` and above is 1."""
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
        """Return the scores of `predictions`, of shape [n, classes], against the class indices in `references`."""
        decisions = predictions.argmax(1)
        return {
            "accuracy": metrics.accuracy_score(references, decisions),
            "f1": metrics.f1_score(references, decisions, average="macro"),
            "mcc": metrics.matthews_corrcoef(references, decisions),
            "calibration_error": calibration_error(predictions.max(1), decisions == references),
        }


def spearman(predictions: np.ndarray, references: np.ndarray) -> float:
    """Return the rank correlation of `predictions` and `references`."""
    return stats.spearmanr(predictions, references).statistic


def pair_scores(predictions: np.ndarray, targets: np.ndarray, classes: int, threshold: float, interval: bool) -> Scores:
    """Return every score of a pair classifier.

    Args:
        predictions: What `to_predictions` returns.
        targets: Each pair's class index or true score.
        classes: The number of classes, or 0 for a regression.
        threshold: With two classes, the least probability that means yes.
        interval: Whether to add the 95% bounds of the accuracy, or of a regression's Spearman correlation.
    """
    data = {"predictions": predictions, "references": targets}
    if classes == 0:
        scores = Correlation().compute(**data)
        if interval:
            scores |= _bounds("spearman", spearman, predictions, targets)
        return scores

    if classes == 2:
        scores = BinaryClassification().compute(**data, threshold=threshold)
        decisions = predictions >= threshold
    else:
        scores = MulticlassClassification().compute(**data)
        decisions = predictions.argmax(1)
    if interval:
        scores |= _bounds("accuracy", np.mean, decisions == targets)
    return scores


def _bounds(name: str, statistic: Callable[..., object], *columns: np.ndarray) -> Scores:
    """The middle 95% of the statistic over resamplings of the rows, leaving out those where it is undefined."""
    low = high = np.nan
    if len(columns[0]) > 1:
        with warnings.catch_warnings(action="ignore"):
            resampled = stats.bootstrap(
                columns,
                statistic,
                n_resamples=_RESAMPLES,
                batch=20,
                vectorized=False,
                paired=True,
                method="percentile",
                random_state=np.random.default_rng(0),
            )
            low, high = np.nanpercentile(resampled.bootstrap_distribution, (2.5, 97.5))
    return {f"{name}_low": float(low), f"{name}_high": float(high)}
