"""The report's plots, each an SVG image."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from scipy.ndimage import gaussian_filter1d

from hf_pairs.metrics.decisions import calibration_bins, threshold_curve

_BLUE, _ORANGE, _GREY = "#2563eb", "#d9610b", "#9aa3af"
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[_BLUE, _ORANGE, "#15803d"]),
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a label such as $5 is text
}
_MOST_CLASSES_SHOWN = 20


class Plot(NamedTuple):
    title: str
    source: str  # a data URI


def draw(run: dict[str, Any]) -> list[Plot]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # the browser has its own fonts
        figures = [_losses(run), *(_pair_figures(run) if "scored" in run else _encoder_figures(run))]
        return [Plot(title, _svg(axes.figure)) for title, axes in figures]


def _axes(x: str, y: str) -> Any:
    return Figure(figsize=(4.4, 3.2), layout="constrained").add_subplot(xlabel=x, ylabel=y)


def _svg(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _series(run: dict[str, Any], name: str) -> np.ndarray:
    """[2, points]: steps and values, from before training if that was measured."""
    before = run["results"].get(name.replace("eval_", "before_")) if name != "loss" else None
    points = [(0, before), *((log["step"], log.get(name)) for log in run["history"])]
    return np.array([point for point in points if point[1] is not None], dtype=float).reshape(-1, 2).T


def _losses(run: dict[str, Any]) -> tuple[str, Any]:
    axes, (steps, losses) = _axes("step", "loss"), _series(run, "loss")
    axes.plot(steps, losses, color=_BLUE, alpha=0.2)
    axes.plot(steps, gaussian_filter1d(losses, max(0.5, len(losses) / 50), mode="nearest"), label="training, smoothed")
    axes.plot(*_series(run, "eval_loss"), "o-", label="validation")
    axes.legend()
    return "Loss", axes


def _encoder_figures(run: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    measure = run["measure"]
    axes = _axes("", measure)
    scores = np.array([run["results"][f"{when}_{measure}"] for when in ("before", "eval")], dtype=float)
    axes.bar_label(axes.bar(["before", "after"], scores, width=0.5, color=[_GREY, _BLUE]), fmt="%.3f")
    yield "Score before and after", axes
    if "best" in run:
        axes = _axes("step", measure)
        axes.plot(*_series(run, f"eval_{measure}"), "o-")
        axes.axvline(run["best"]["step"], color=_ORANGE, linestyle=":", label="weights kept")
        axes.legend()
        yield "Score during training", axes


def _pair_figures(run: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    predictions, targets = (np.array(run["scored"][name]) for name in ("predictions", "targets"))
    if not (classes := run["settings"]["classes"]):
        axes = _axes("true score", "predicted score")
        step = len(targets) // 2000 + 1
        axes.scatter(targets[::step], predictions[::step], s=8, alpha=0.4)
        yield "Predictions", axes
        return
    if len(classes) == 2:
        threshold = run["results"]["threshold"]
        decisions, confidence, outcomes = predictions >= threshold, predictions, targets
        yield from _threshold_figures(threshold_curve(predictions, targets), threshold, decisions.sum())
    else:
        decisions = predictions.argmax(1)
        confidence, outcomes = predictions.max(1), decisions == targets
    axes = _axes("predicted probability", "observed share")
    axes.plot([0, 1], [0, 1], ":", color=_GREY)
    axes.plot(*calibration_bins(confidence, outcomes)[1:], "o-")
    yield "Calibration", axes
    if len(classes) <= _MOST_CLASSES_SHOWN:
        yield "Confusion matrix", _confusion(classes, targets.astype(int), decisions.astype(int))


def _threshold_figures(curve: dict[str, np.ndarray], threshold: float, accepted: int) -> Iterator[tuple[str, Any]]:
    chosen = curve["accepted"] == accepted  # no point, if the threshold accepts nothing
    for title, x, y in (
        ("ROC curve", "false_positive_rate", "recall"),
        ("Precision and recall", "recall", "precision"),
    ):
        axes = _axes(x.replace("_", " "), y)
        axes.plot(curve[x], curve[y])
        axes.plot(curve[x][chosen], curve[y][chosen], "o", label=f"threshold {threshold:.3g}")
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.legend(frameon=True)  # or its dot would pass for a point of the plot
        yield title, axes
    axes = _axes("threshold", "score")
    for name in ("precision", "recall", "f1"):
        axes.plot(curve["threshold"], curve[name], label=name)
    axes.axvline(threshold, color=_GREY, linestyle=":", label="chosen")
    axes.legend()
    yield "The threshold's trade-off", axes


def _confusion(classes: Sequence[Any], targets: np.ndarray, decisions: np.ndarray) -> Any:
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (targets, decisions), 1)
    axes, names = _axes("predicted", "true"), ["".join(filter(str.isprintable, str(label)))[:18] for label in classes]
    axes.pcolormesh(counts, cmap="Blues", vmin=0, vmax=2 * counts.max())
    middles = np.arange(len(classes)) + 0.5
    axes.set_xticks(middles, names, rotation=90 if len(classes) > 3 else 0)
    axes.set_yticks(middles, names)
    axes.invert_yaxis()
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column + 0.5, row + 0.5, str(count), ha="center", va="center")
    return axes
