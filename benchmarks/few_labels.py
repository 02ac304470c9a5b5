"""`pair-cls` on few labels, beside the cosine. Writes results/few_labels.json and docs/labels.svg."""

import io
import json
import random
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.common import MINILM, RESULTS, parser, record
from hf_pairs import cli

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CORPORA = ("mrpc", "parade", "pit2015", "amazon_google", "lcqmc")

_LINES = {"default": ("siamese, from MiniLM", "#2563eb"), "cross": ("cross-encoder, from ALBERT", "#d9610b")}


class Corpus(NamedTuple):
    """A data set's files, the flags that read them, and the encoder to start from if it is not the default."""

    train: Path
    test: Path
    flags: tuple[object, ...] = ()
    encoder: str | None = None


def find_corpus(data: Path, name: str) -> Corpus:
    """Return the corpus of this `name` in the folder `data`."""
    if name == "amazon_google":
        folder = data / "linking" / name
        tables = ("--left", folder / "left.csv", "--right", folder / "right.csv")
        columns = ("--text_columns", "title", "manufacturer", "price")
        return Corpus(folder / "train.csv", folder / "test.csv", (*tables, *columns))
    encoder = MULTILINGUAL if name == "lcqmc" else None
    return Corpus(data / name / "train.jsonl", data / name / "test.jsonl", encoder=encoder)


def command(*argv: object) -> dict[str, Any]:
    """Run an `hf-pairs` command in this process, which saves its start-up, and return what it prints."""
    with redirect_stdout(io.StringIO()) as output:
        status = cli.main(list(map(str, argv)))
    if status:
        raise SystemExit(status)
    return json.loads(output.getvalue())


def score(model: object, corpus: Corpus) -> float:
    """Return the average precision of `model` on the test pairs of `corpus`, times 100."""
    scores = command("evaluate", "--model", model, "--input", corpus.test, *corpus.flags)
    return round(100 * scores["average_precision"], 2)


def draw_labels(source: Path, count: int, draw: int, folder: Path) -> Path:
    """Write `count` random rows of `source` into `folder`, under any header. `draw` seeds the choice."""
    lines = source.read_text(encoding="utf-8").strip("\n").split("\n")
    header = [lines.pop(0)] if source.suffix == ".csv" else []
    path = folder / source.name
    path.write_text("\n".join(header + random.Random(draw).sample(lines, count)), encoding="utf-8")
    return path


def train(corpus: Corpus, count: int, draw: int, flags: list[str]) -> dict[str, Any]:
    """Train with these `flags` on one `draw` of `count` labels of `corpus`, and return its score and verdict."""
    with tempfile.TemporaryDirectory() as scratch:
        labels, model = draw_labels(corpus.train, count, draw, Path(scratch)), Path(scratch, "model")
        results = command("pair-cls", "--train_file", labels, *corpus.flags, *flags, "--output_dir", model)
        verdict = {name: results[name] for name in ("architecture", "beats_baseline", "beats_chance")}
        return {"labels": count, "average_precision": score(model, corpus), **verdict}


def plot() -> None:
    """Draw the recorded runs: a panel for each corpus, with each draw as a dot and their means as a line."""
    results = json.loads((RESULTS / "few_labels.json").read_text())
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    panels = figure.subplots(1, len(CORPORA))
    for name, axes in zip(CORPORA, panels, strict=True):
        axes.axhline(results[f"{name}, cosine"]["average_precision"], color="#1f2937", linestyle=":", label="cosine")
        for kind, (label, colour) in _LINES.items():
            runs = [run for key, run in results.items() if key.startswith(f"{name}, {kind},")]
            _plot_runs(axes, runs, label, colour)
        axes.set(title=name, xscale="log", xlabel="labels", xlim=(35, 2800))
        axes.set_xticks([50, 200, 1000], ["50", "200", "1,000"])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("test average precision")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(RESULTS.parents[1] / "docs/labels.svg", metadata={"Date": None})


def _plot_runs(axes: Axes, runs: list[dict[str, Any]], label: str, colour: str) -> None:
    counts = sorted({run["labels"] for run in runs})
    means = [mean(run["average_precision"] for run in runs if run["labels"] == count) for count in counts]
    axes.scatter([run["labels"] for run in runs], [run["average_precision"] for run in runs], 9, colour, alpha=0.4)
    axes.plot(counts, means, "o-", color=colour, markersize=4, label=label)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--corpora", nargs="*", choices=CORPORA, default=CORPORA, help="none: only draw the plot")
    options.add_argument("--labels", nargs="+", type=int, default=[50, 200, 1000])
    options.add_argument("--draws", nargs="+", type=int, default=[1, 2, 3])
    options.add_argument("--architecture", choices=("cross", "siamese"), help="in place of the default")
    options.add_argument("--start", help="a model to start from, in place of the default")
    options.add_argument("--no_cosine", action="store_true", help="keep the recorded score of the cosine")
    args = options.parse_args()
    kind = " from ".join(filter(None, (args.architecture or "default", args.start)))
    for name in args.corpora:
        corpus = find_corpus(args.data, name)
        if not args.no_cosine:
            record("few_labels", f"{name}, cosine", {"average_precision": score(corpus.encoder or MINILM, corpus)})
        flags = ["--architecture", args.architecture] if args.architecture else []
        if start := args.start or corpus.encoder:
            flags += ["--model_name_or_path", start]
        for count in args.labels:
            for draw in args.draws:
                record("few_labels", f"{name}, {kind}, {count} labels, draw {draw}", train(corpus, count, draw, flags))
    if not args.corpora:
        plot()


if __name__ == "__main__":
    main()
