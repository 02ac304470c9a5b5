"""The training report's plots, each an SVG image."""

import base64
import io
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import ConfusionMatrixDisplay

from hf_pairs.data.cells import Label
from hf_pairs.data.labels import TaskKind
from hf_pairs.metrics.calibration import calibration_bins
from hf_pairs.metrics.decisions import ThresholdCurve
from hf_pairs.reports.run import EncoderEvidence, PairEvidence, Run

_BLUE = "#2563eb"
_ORANGE = "#d9610b"
_GREEN = "#15803d"
_GREY = "#9aa3af"
_STYLE: Any = {  # matplotlib types each key as a literal
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[_BLUE, _ORANGE, _GREEN]),
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a label such as $5 is text
}
_MOST_CLASSES_SHOWN = 20
_MOST_POINTS_SHOWN = 2000
_LONGEST_LABEL = 18

Figures = Iterator[tuple[str, Axes]]  # each with its title


class Plot(NamedTuple):
    """A `title`, and an image as a data URI in `source`."""

    title: str
    source: str


def draw(run: Run) -> list[Plot]:
    """Return the plots for a finished training `run`."""
    # A glyph that matplotlib's font lacks is no fault: the browser has its own fonts.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        return [Plot(title, _svg(axes)) for title, axes in _figures(run)]


def _figures(run: Run) -> Figures:
    yield "Loss", _losses(run)
    if isinstance(run.evidence, EncoderEvidence):
        yield from _encoder_figures(run, run.evidence)
    else:
        yield from _pair_figures(run.evidence)


def _axes(x: str, y: str) -> Axes:
    figure = Figure(figsize=(4.4, 3.2), layout="constrained")
    return figure.add_subplot(xlabel=x, ylabel=y)


def _svg(axes: Axes) -> str:
    image = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _series(run: Run, name: str, at_start: object = None) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which `name` was logged, and its values."""
    points: list[tuple[float, object]] = [(log["step"], log[name]) for log in run.history if name in log]
    if at_start is not None:
        points.insert(0, (0, at_start))
    steps = np.array([step for step, _ in points])
    return steps, np.array([value for _, value in points], dtype=float)


def _evaluations(run: Run, measure: str) -> tuple[np.ndarray, np.ndarray]:
    return _series(run, f"eval_{measure}", run.results.get(f"before_{measure}"))


def _losses(run: Run) -> Axes:
    steps, losses = _series(run, "loss")
    smoothed = gaussian_filter1d(losses, max(0.5, len(losses) / 50), mode="nearest")
    axes = _axes("step", "loss")
    axes.plot(steps, losses, color=_BLUE, alpha=0.2)
    axes.plot(steps, smoothed, label="training, smoothed")
    if "folds" not in run.settings:  # cross-validation holds no pairs out while the model trains
        axes.plot(*_evaluations(run, "loss"), "o-", label="validation")
    axes.legend()
    return axes


def _encoder_figures(run: Run, evidence: EncoderEvidence) -> Figures:
    measure = evidence.measure
    scores = np.array([run.results[f"before_{measure}"], run.results[f"eval_{measure}"]], dtype=float)
    axes = _axes("", measure)
    bars = axes.bar(["before", "after"], scores, width=0.5, color=[_GREY, _BLUE])
    axes.bar_label(bars, fmt="%.3f")
    yield "Score before and after", axes

    if evidence.best_step is not None:
        axes = _axes("step", measure)
        axes.plot(*_evaluations(run, measure), "o-")
        axes.axvline(evidence.best_step, color=_ORANGE, linestyle=":", label="weights kept")
        axes.legend()
        yield "Score during training", axes


def _pair_figures(evidence: PairEvidence) -> Figures:
    predictions, targets = evidence.predictions, evidence.targets
    if evidence.kind is TaskKind.REGRESSION:
        yield "Predictions", _scatter(predictions, targets)
        return

    if evidence.kind is TaskKind.BINARY:
        if len(set(targets)) == 2:
            yield from _threshold_figures(evidence)
        yield "Calibration", _calibration(predictions, targets)
    else:
        yield "Calibration", _calibration(predictions.max(1), evidence.choices == targets)
    if len(evidence.classes) <= _MOST_CLASSES_SHOWN:
        yield "Confusion matrix", _confusion(evidence)


def _scatter(predictions: np.ndarray, targets: np.ndarray) -> Axes:
    step = len(targets) // _MOST_POINTS_SHOWN + 1
    axes = _axes("true score", "predicted score")
    axes.scatter(targets[::step], predictions[::step], s=8, alpha=0.4)
    return axes


def _calibration(probabilities: np.ndarray, outcomes: np.ndarray) -> Axes:
    bins = calibration_bins(probabilities, outcomes)
    axes = _axes("predicted probability", "observed share")
    axes.plot([0, 1], [0, 1], ":", color=_GREY)
    axes.plot(bins.predicted, bins.observed, "o-")
    return axes


def _threshold_figures(evidence: PairEvidence) -> Figures:
    threshold = evidence.threshold
    curve = ThresholdCurve.of(evidence.predictions, evidence.targets)
    accepted = evidence.choices.sum()
    is_chosen = curve.accepted == accepted  # no point, if the threshold accepts nothing

    def marked(axes: Axes, x: np.ndarray, y: np.ndarray) -> Axes:
        axes.plot(x, y)
        axes.plot(x[is_chosen], y[is_chosen], "o", label=f"threshold {threshold:.3g}")
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.legend(frameon=True)  # or its dot would pass for a point of the plot
        return axes

    yield "ROC curve", marked(_axes("false positive rate", "recall"), curve.false_positive_rate, curve.recall)
    yield "Precision and recall", marked(_axes("recall", "precision"), curve.recall, curve.precision)

    axes = _axes("threshold", "score")
    axes.plot(curve.thresholds, curve.precision, label="precision")
    axes.plot(curve.thresholds, curve.recall, label="recall")
    axes.plot(curve.thresholds, curve.f1, label="f1")
    axes.axvline(threshold, color=_GREY, linestyle=":", label="chosen")
    axes.legend()
    yield "The threshold's trade-off", axes


def _confusion(evidence: PairEvidence) -> Axes:
    names = [_printable(label) for label in evidence.classes]
    axes = _axes("", "")
    ConfusionMatrixDisplay.from_predictions(
        evidence.targets.astype(int),
        evidence.choices,
        labels=range(len(names)),
        display_labels=names,
        xticks_rotation="vertical" if len(names) > 3 else "horizontal",
        values_format="d",
        cmap="Blues",
        colorbar=False,
        ax=axes,
    )
    axes.set(xlabel="predicted", ylabel="true", aspect="auto")
    return axes


def _printable(label: Label) -> str:
    return "".join(filter(str.isprintable, str(label)))[:_LONGEST_LABEL]
