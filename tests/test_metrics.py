import io
import time
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn import calibration, metrics

from hf_pairs import InputError
from hf_pairs.metrics import retrieval
from hf_pairs.metrics.calibration import _loss_and_gradient, fit_calibration
from hf_pairs.metrics.decisions import FEWEST_FOR_PRECISION, ThresholdRule
from hf_pairs.metrics.retrieval import reranking_scores, same_label_map
from hf_pairs.metrics.scores import pair_scores


def sample(size=400, seed=0):
    """Logits that are calibrated by construction, and their outcomes."""
    generator = np.random.default_rng(seed)
    logits = generator.normal(0, 2, size)
    return logits, (generator.random(size) < special.expit(logits)).astype(float)


def test_binary_scores_equal_scikit_learns():
    logits, truth = sample()
    probabilities = special.expit(logits)
    found, decided = pair_scores(probabilities, truth, 2, 0.3, interval=True), probabilities >= 0.3
    observed, predicted = calibration.calibration_curve(truth, probabilities, n_bins=10)
    accuracy = metrics.accuracy_score(truth, decided)
    margin = 1.96 * np.sqrt(accuracy * (1 - accuracy) / len(truth))
    assert [found.pop("accuracy_low"), found.pop("accuracy_high")] == pytest.approx(
        [accuracy - margin, accuracy + margin], abs=0.006
    )
    assert found == pytest.approx(
        {
            "accuracy": accuracy,
            "f1": metrics.f1_score(truth, decided),
            "precision": metrics.precision_score(truth, decided),
            "recall": metrics.recall_score(truth, decided),
            "mcc": metrics.matthews_corrcoef(truth, decided),
            "roc_auc": metrics.roc_auc_score(truth, probabilities),
            "average_precision": metrics.average_precision_score(truth, probabilities),
            "calibration_error": np.average(
                abs(observed - predicted), weights=np.histogram(probabilities, 10, (0, 1))[0]
            ),
        }
    )


def test_scores_for_more_classes_and_for_regression():
    generator = np.random.default_rng(0)
    probabilities, truth = generator.dirichlet([1, 1, 1], 90), generator.integers(3, size=90)
    found = pair_scores(probabilities, truth, 3, 0.5, interval=False)
    assert found["f1"] == pytest.approx(metrics.f1_score(truth, probabilities.argmax(1), average="macro"))
    first, second = probabilities.T[:2]
    expected = {"spearman": stats.spearmanr(first, second)[0], "pearson": stats.pearsonr(first, second)[0]}
    assert pair_scores(first, second, 0, 0.5, interval=False) == pytest.approx(expected)


@pytest.mark.parametrize("decimals", [0, 9])  # whole numbers tie
def test_same_label_map_equals_scikit_learns(decimals):
    generator = np.random.default_rng(0)
    vectors, labels = generator.normal(size=(40, 5)).round(decimals), generator.integers(4, size=40)
    others = [np.arange(40) != row for row in range(40)]
    expected = [
        metrics.average_precision_score(labels[o] == labels[i], vectors[o] @ vectors[i]) for i, o in enumerate(others)
    ]
    assert same_label_map(vectors, labels) == pytest.approx(expected)


def test_a_model_that_scores_everything_alike_does_not_rank_well():
    assert reranking_scores([(np.ones(4), np.arange(4) < 1)])["mrr"] == 0.25


def test_calibration_is_kept_only_where_it_helps():
    logits, truth = sample(2000)
    assert fit_calibration(logits[:, None], truth)[0] == 1
    scale, shift = fit_calibration(3 * logits[:, None], truth)
    assert scale == pytest.approx(1 / 3, abs=0.04) and not shift.any()
    assert fit_calibration(logits[:, None] + 1, truth)[1] == pytest.approx([-1], abs=0.15)
    assert fit_calibration(np.stack([-logits, logits, logits * 0 - 30], 1), truth)[0] == pytest.approx(0.5, abs=0.06)


@given(st.integers(0, 1000))
def test_each_threshold_rule_finds_its_best(seed):
    logits, truth = sample(40, seed)
    probabilities = special.expit(logits).round(1).clip(0.01, 0.99)

    def scores(threshold):
        hits = truth[probabilities >= threshold]
        return {
            "accepted": len(hits),
            "precision": hits.mean(),
            "recall": hits.sum() / truth.sum(),
            "f1": 2 * hits.sum() / (len(hits) + truth.sum()),
            "accuracy": np.mean((probabilities >= threshold) == truth),
        }

    every = [scores(threshold) for threshold in set(probabilities)]
    for rule, goal in (
        ("f1", "f1"),
        ("accuracy", "accuracy"),
        ("recall:0.9", "precision"),
        ("precision:0.7", "recall"),
    ):
        bound, _, floor = rule.partition(":")
        options = [option for option in every if bound != "precision" or option["accepted"] >= FEWEST_FOR_PRECISION]
        if allowed := [option[goal] for option in options if option[bound] >= float(floor or 0)]:
            found = scores(ThresholdRule.parse(rule).fit(probabilities, truth))
            assert found[goal] == pytest.approx(max(allowed)) and found[bound] >= float(floor or 0)


@pytest.mark.parametrize("text", ["1.5", "best", "precision", "recall:2", "f1:0.5", "nan"])
def test_a_bad_threshold_is_refused(text):
    with pytest.raises(InputError, match="`threshold`"):
        ThresholdRule.parse(text)


@pytest.mark.parametrize("outputs", [1, 4])
def test_the_calibrations_gradient_is_that_of_its_loss(outputs):
    generator = np.random.default_rng(0)
    data = (generator.normal(size=(60, outputs)), generator.integers(max(2, outputs), size=60), True)
    point = generator.normal(size=1 + outputs)
    numeric = optimize.approx_fprime(point, lambda at: _loss_and_gradient(at, *data)[0])
    assert _loss_and_gradient(point, *data)[1] == pytest.approx(numeric, abs=1e-5)


def test_600_classes_calibrate_in_seconds():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 3, (1200, 600))
    truth = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    start = time.process_time()
    assert fit_calibration(2 * logits, truth).scale == pytest.approx(0.5, abs=0.03)
    assert time.process_time() - start < 10


def test_the_map_of_15000_texts_takes_seconds():
    labels = np.arange(15_000) % 50
    start = time.process_time()
    assert same_label_map(np.eye(50, dtype=np.float32)[labels], labels).min() == 1
    assert time.process_time() - start < 10


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_map_shows_progress_on_a_terminal(monkeypatch, is_terminal):
    stderr, bar = io.StringIO(), partial(retrieval.tqdm)
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(retrieval, "tqdm", lambda rows, **options: bar(rows, **options | {"delay": 0, "file": stderr}))
    precisions = same_label_map(np.eye(3), np.array([0, 0, 1]), progress=True)
    assert ("queries" in stderr.getvalue()) == is_terminal and np.isnan(precisions[2])
