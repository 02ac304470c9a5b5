"""What `duplicates` and `link` find, with and without answers, beside the peers. Writes results/matching.json.

The commands run in this process, which saves their start-up and changes nothing else. Rows marked `unseen` use the
heads that `benchmarks.fit_head` fitted without the corpus at hand.
"""

import io
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.common import MINILM, Row, parser, read_rows, record, write_rows
from benchmarks.corpora import LINKED, family_of, read_csv
from benchmarks.fit_head import ENCODERS, HELD_OUT, HELD_OUT_HEADS
from benchmarks.peers import save_static_model
from hf_pairs import Encoder, Texts, cli
from hf_pairs.inference.cache import cached_vectors
from hf_pairs.matching import matcher
from hf_pairs.matching.head import Head
from hf_pairs.matching.truth import read_truth

ROUNDS, QUESTIONS, DRAWS = 4, 50, 3


class Bench:
    """The jobs.

    Args:
        data: The folder of data sets.
        scratch: An empty folder.
        encoders: The encoders to try on the corpus without duplicates.
        flags: More flags for every command.
    """

    def __init__(self, data: Path, scratch: Path, encoders: Sequence[str], flags: Sequence[str]) -> None:
        self.data = data
        self.scratch = scratch
        self.encoders = encoders
        self.flags = flags
        self.output = scratch / "output.jsonl"
        self.groups = scratch / "groups.jsonl"
        self.ranges_held: list[list[bool]] = []

    def duplicates(self) -> Row:
        """F1 with no labels: with every column named, and with the columns that are found without a flag."""
        found: Row = {"shipped": {}, "unseen": {}, "no flags": {}}
        for name in (*HELD_OUT, "seamonkey"):
            command = self._duplicates_command(name)
            found["shipped"][name] = _f1(self._run(*command))
            if name in HELD_OUT:
                found["no flags"][name] = _f1(self._run(*command[:3], *command[-2:]))
                with _head_without(name):
                    found["unseen"][name] = _f1(self._run(*command))
        return {row: _with_mean(scores) for row, scores in found.items()}

    def peers(self) -> Row:
        """Each peer at several thresholds, so that it can be shown at its best on these very corpora."""
        from model2vec import StaticModel

        save_static_model(MINILM, str(self.scratch / "table"))
        minilm = _CachedModel(Encoder(MINILM, precision="auto"))
        peers = [
            ("SemHash", semhash_groups, StaticModel.from_pretrained(self.scratch / "table")),
            ("SemHash with MiniLM", semhash_groups, minilm),
            ("paraphrase_mining", _mining_groups, minilm),
        ]
        found: Row = {}
        for name in HELD_OUT:
            texts = Texts.read(self.data / "duplicates" / name / "records.csv")
            truth = read_truth(self.data / "duplicates" / name / "truth.csv", texts)
            for peer, find_groups, model in peers:
                for threshold, groups in find_groups(model, texts.texts, (0.8, 0.85, 0.9, 0.95)):
                    found.setdefault(f"{peer} {threshold}", {})[name] = round(100 * truth.of_groups(groups).f1, 1)
        return {row: _with_mean(scores) for row, scores in found.items()}

    def wrong_drops(self) -> Row:
        """The share of a catalogue without duplicates that goes, and of BANKING77's drops that cross intents."""
        found = {}
        for encoder in self.encoders:
            rows = self._grouped(self.data / "duplicates/abt_only/records.csv", "--model", encoder)
            name = encoder if encoder in ENCODERS else "bert-base after tsdae"
            found[f"abt_only, {name}"] = round(100 * np.mean([not row["keep"] for row in rows]), 1)
        rows = self._grouped(self.data / "banking77/test.jsonl")
        crossing = [row["label"] != rows[row["duplicate_of"] - 1]["label"] for row in rows if not row["keep"]]
        return found | {"banking77 dropped": len(crossing), "banking77 other intent": round(100 * np.mean(crossing), 1)}

    def links(self) -> Row:
        """F1 of `link --one_to_one` over the whole tables and over DeepMatcher's test pairs."""
        found = {}
        for name in LINKED:
            command = self._link_command(name)
            found[name] = self._link_scores(name, command)
            with _head_without(name):
                found[f"{name}, unseen"] = self._link_scores(name, command)
        return found

    def answers(self) -> Row:
        """F1 after each round of answers from the truth, and how often the stated ranges held the true values."""
        found = {}
        for name in HELD_OUT:
            truth = {row["id"]: row["group"] for row in read_csv(self.data / "duplicates" / name / "truth.csv")}
            with _head_without(name):
                found[name] = self._mean_rounds(self._duplicates_command(name), partial(_share_a_group, truth))
        found["mean"] = np.mean(list(found.values()), axis=0).round(1).tolist()

        rows = read_rows(self.data / "banking77/test.jsonl")
        intents = {number: row["label"] for number, row in enumerate(rows, 1)}
        truth_file = write_rows(self.scratch / "truth.jsonl", [{"id": n, "group": g} for n, g in intents.items()])
        command = ["duplicates", "--input", self.data / "banking77/test.jsonl", "--truth", truth_file]
        found["banking77"] = self._mean_rounds(command, partial(_share_a_group, intents))
        return found | {"ranges held": np.mean(self.ranges_held, axis=0).round(2).tolist()}

    def link_answers(self) -> Row:
        """F1 on DeepMatcher's test pairs after each round. No test pair is asked about."""
        found = {}
        for name in LINKED:
            folder = self.data / "linking" / name
            matches, test = ({_ids(row) for row in read_csv(folder / file)} for file in ("matches.csv", "test.csv"))
            command = [*self._link_command(name), "--truth", folder / "test.csv"]
            found[name] = self._mean_rounds(command, lambda row, matches=matches: _ids(row) in matches, barred=test)
        return found

    def _mean_rounds(
        self, command: Sequence[object], oracle: Callable[[Row], bool], barred: set[tuple[str, str]] | None = None
    ) -> list[float]:
        draws = [list(self._rounds(command, oracle, barred or set(), seed)) for seed in range(DRAWS)]
        return np.mean(draws, axis=0).round(1).tolist()

    def _rounds(
        self, command: Sequence[object], oracle: Callable[[Row], bool], barred: set[tuple[str, str]], seed: int
    ) -> Iterator[float]:
        answers: list[Row] = []
        for _ in range(ROUNDS + 1):
            labels = ["--labels", write_rows(self.scratch / "labels.jsonl", answers)] if answers else []
            asked = QUESTIONS * 2 if barred else QUESTIONS
            log = self._run(*command, *labels, "--to_label", asked, "--seed", 1000 * seed)
            yield _f1(log)
            if answers:
                self.ranges_held.append([_range_held(log, measure) for measure in ("precision", "recall")])
            questions = [row for row in read_rows(self.output) if _ids(row) not in barred][:QUESTIONS]
            answers += [row | {"label": oracle(row)} for row in questions]

    def _duplicates_command(self, name: str) -> list[object]:
        folder = self.data / "duplicates" / name
        records = folder / "records.csv"
        return ["duplicates", "--input", records, *_all_columns(records), "--truth", folder / "truth.csv"]

    def _link_command(self, name: str) -> list[object]:
        left, right = (self.data / "linking" / name / f"{side}.csv" for side in ("left", "right"))
        return ["link", "--left", left, "--right", right, *_all_columns(left), "--one_to_one"]

    def _link_scores(self, name: str, command: Sequence[object]) -> Row:
        folder = self.data / "linking" / name
        return {part: _f1(self._run(*command, "--truth", folder / f"{part}.csv")) for part in ("matches", "test")}

    def _grouped(self, file: Path, *flags: object) -> list[Row]:
        self._run("duplicates", "--input", file, "--groups", self.groups, *flags)
        return read_rows(self.groups)

    def _run(self, *argv: object) -> str:
        self.output.unlink(missing_ok=True)
        with redirect_stderr(io.StringIO()) as log:
            status = cli.main(list(map(str, [*argv, *self.flags, "--output", self.output])))
        if status:
            raise RuntimeError(log.getvalue())
        return log.getvalue()


class _CachedModel:
    """MiniLM's vectors, as the peers ask for them."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    def encode(self, texts: Sequence[str], **_: object) -> np.ndarray:
        return np.array(cached_vectors(self.encoder, list(texts)))


def semhash_groups(model: object, texts: list[str], thresholds: Sequence[float]) -> Iterator[tuple[float, np.ndarray]]:
    """At each threshold, each row's group: the record that SemHash keeps for it."""
    from semhash import SemHash

    index = SemHash.from_records(texts, model=model)
    for threshold in thresholds:
        kept = {row.record: row.duplicate_of for row in index.self_deduplicate(threshold).filtered if not row.exact}
        yield threshold, np.unique([kept.get(text, text) for text in texts], return_inverse=True)[1]


def _mining_groups(
    model: _CachedModel, texts: list[str], thresholds: Sequence[float]
) -> Iterator[tuple[float, np.ndarray]]:
    import torch
    from scipy import sparse
    from sentence_transformers.util import paraphrase_mining_embeddings

    pairs = np.array(paraphrase_mining_embeddings(torch.tensor(model.encode(texts))))
    for threshold in thresholds:
        scores, *rows = pairs[pairs[:, 0] >= threshold].T
        graph = sparse.coo_array((scores, np.array(rows, int)), (len(texts), len(texts)))
        yield threshold, sparse.csgraph.connected_components(graph, directed=False)[1]


@contextmanager
def _head_without(name: str) -> Iterator[None]:
    head = Head.load(HELD_OUT_HEADS / f"{family_of(name)}.json")
    with patch.object(matcher, "shipped_head", lambda: head):
        yield


def _all_columns(file: Path) -> list[str]:
    return ["--text_columns", *(name for name in read_csv(file)[0] if name != "id")]


def _share_a_group(groups: dict[object, object], row: Row) -> bool:
    return groups[row["id1"]] == groups[row["id2"]]


def _ids(row: Row) -> tuple[str, str]:
    return row["id1"], row["id2"]


def _f1(log: str) -> float:
    return round(100 * float(re.findall(r"F1 ([\d.]+)", log)[-1]), 1)


def _range_held(log: str, measure: str) -> bool:
    ((low, high),) = re.findall(rf"{measure} [\d.]+ \(([\d.]+) to ([\d.]+)\)", log)
    (true,) = re.findall(rf"{measure} ([\d.]+),", log)
    return float(low) <= float(true) <= float(high)


def _with_mean(scores: dict[str, float]) -> dict[str, float]:
    return scores | {"mean": round(float(np.mean([scores[name] for name in HELD_OUT])), 1)}


JOBS = ("duplicates", "peers", "wrong_drops", "links", "answers", "link_answers")

if __name__ == "__main__":
    options = parser(f"{__doc__} Any other flags go to every command.")
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    options.add_argument("--also", nargs="+", default=[], help="more encoders, such as one that `tsdae` trained")
    args, others = options.parse_known_args()
    for job in args.jobs:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(args.data, Path(folder), [*ENCODERS, *args.also], others)
            record("matching", " ".join([job, *others]), getattr(bench, job)())
