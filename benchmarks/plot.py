"""Draws the recorded results as docs/speed.svg and docs/tradeoff.svg."""

import json

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.common import RESULTS, Row

_BLUE, _GREY = "#2563eb", "#6b7280"


def speed() -> None:
    """Our throughput over the peer's, for each job of `benchmarks.speed`."""
    results = _read("speed")
    axes = _axes(0.9 + 0.4 * len(results))
    bars = axes.barh(list(results), [job["ratio"] for job in results.values()], 0.6, color=_BLUE)
    axes.bar_label(bars, fmt=" %.2fx")
    axes.axvline(1, color="#1f2937", linestyle=":")
    axes.set(xlabel="hf_pairs' throughput over that of the peer at its best", xmargin=0.1)
    axes.invert_yaxis()
    _save(axes, "speed")


def tradeoff() -> None:
    """Mean F1 on the five corpora against the time for the captions, for our settings and the peers."""
    times, scores = _read("search"), _read("matching")
    axes = _axes(3.4)
    ours = {
        "--fast": (times["fast"]["captions"]["ours"], scores["duplicates --fast"]),
        "default": (times["default"]["ours"], scores["duplicates"]),
    }
    for name, (run, f1) in ours.items():
        shipped, unseen = f1["shipped"]["mean"], f1["unseen"]["mean"]
        axes.plot([run["seconds"]] * 2, [unseen, shipped], color=_BLUE, linewidth=1)
        (seen_point,) = axes.plot(run["seconds"], shipped, "o", color=_BLUE)
        (unseen_point,) = axes.plot(run["seconds"], unseen, "o", color=_BLUE, markerfacecolor="white")
        _label(axes, name, run["seconds"], shipped)
    peers = {"SemHash": times["fast"]["captions"]["peer"], "paraphrase_mining": times["default"]["peer"]}
    for name, run in peers.items():
        best = max(row["mean"] for key, row in scores["peers"].items() if key.startswith(f"{name} 0."))
        (peer_point,) = axes.plot(run["seconds"], best, "o", color=_GREY)
        _label(axes, name, run["seconds"], best)
    names = ["hf_pairs", "hf_pairs, on corpora that it was not fitted on", "a peer, at its best threshold"]
    axes.legend([seen_point, unseen_point, peer_point], names, loc="lower left", frameon=False, fontsize=9)
    axes.set(xscale="log", xlim=(3, 500), ylim=(0, 80), xlabel="seconds for 77,550 texts", ylabel="mean F1, no labels")
    axes.set_xticks([3, 10, 30, 100, 300], ["3", "10", "30", "100", "300"])
    _save(axes, "tradeoff")


def _read(name: str) -> Row:
    return json.loads((RESULTS / f"{name}.json").read_text())


def _axes(height: float) -> Axes:
    axes = Figure(figsize=(7, height), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _label(axes: Axes, name: str, seconds: float, f1: float) -> None:
    axes.annotate(name, (seconds, f1), (0, 7), textcoords="offset points", ha="center")


def _save(axes: Axes, name: str) -> None:
    axes.figure.savefig(RESULTS.parents[1] / f"docs/{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    speed()
    tradeoff()
