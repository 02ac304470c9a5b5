"""Whether a pair model has learnt anything: one headline score, and a test against guessing."""

import warnings

import numpy as np
from scipy import stats
from sklearn import metrics

from hf_pairs.data.labels import TaskKind
from hf_pairs.metrics.scores import spearman

# No calibration or threshold changes the first two, so a cosine can be scored by them.
HEADLINES = {TaskKind.BINARY: "average_precision", TaskKind.REGRESSION: "spearman", TaskKind.MULTICLASS: "accuracy"}

_SIGNIFICANCE = 0.05


def headline(kind: TaskKind, outputs: np.ndarray, targets: np.ndarray) -> float:
    """Return the score that `HEADLINES` names, or NaN where the `targets` are all the same.

    Args:
        kind: What the model predicts.
        outputs: [pairs, outputs]: logits, scores or cosines.
        targets: Each pair's class index or true score.
    """
    if len(set(targets)) < 2 or not np.isfinite(outputs).all():
        return float("nan")
    if kind is TaskKind.MULTICLASS:
        return float(np.mean(outputs.argmax(1) == targets))
    if kind is TaskKind.BINARY:
        return float(metrics.average_precision_score(targets, outputs[:, 0]))
    with warnings.catch_warnings(action="ignore"):  # of outputs that are all the same
        return float(spearman(outputs[:, 0], targets))


def commonest_share(targets: np.ndarray) -> float:
    """Return the accuracy of always answering with the commonest class among `targets`."""
    return float(np.bincount(targets.astype(int)).max() / len(targets))


def beats_chance(kind: TaskKind, outputs: np.ndarray, targets: np.ndarray) -> bool | None:
    """Return whether guessing would do as well less than one time in twenty. The parameters are those of `headline`.

    It is None where the pairs are too few to tell: all of one label, or all right and yet that could be luck.
    """
    if len(set(targets)) < 2:
        return None
    if _p_value(kind, outputs, targets) < _SIGNIFICANCE:
        return True
    return None if np.isclose(headline(kind, outputs, targets), 1) else False


def _p_value(kind: TaskKind, outputs: np.ndarray, targets: np.ndarray) -> float:
    if kind is TaskKind.MULTICLASS:
        hits = int(np.sum(outputs.argmax(1) == targets))
        return stats.binomtest(hits, len(targets), commonest_share(targets), alternative="greater").pvalue
    scores = outputs[:, 0]
    with warnings.catch_warnings(action="ignore"):  # of outputs that are all the same
        if kind is TaskKind.BINARY:
            return stats.mannwhitneyu(scores[targets == 1], scores[targets == 0], alternative="greater").pvalue
        return stats.kendalltau(scores, targets, alternative="greater").pvalue
