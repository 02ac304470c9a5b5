"""Draws results/speed.json as docs/speed.svg."""

import json

from matplotlib.figure import Figure

from benchmarks.common import RESULTS

if __name__ == "__main__":
    results = json.loads((RESULTS / "speed.json").read_text())
    axes = Figure(figsize=(7, 0.9 + 0.4 * len(results)), layout="constrained").add_subplot()
    axes.bar_label(
        axes.barh(list(results), [job["ratio"] for job in results.values()], 0.6, color="#2563eb"), fmt=" %.2fx"
    )
    axes.axvline(1, color="#1f2937", linestyle=":")
    axes.set(xlabel="hf_pairs' throughput over that of the peer at its best", xmargin=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    axes.figure.savefig(RESULTS.parents[1] / "docs/speed.svg", metadata={"Date": None})
