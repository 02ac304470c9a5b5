"""How long `duplicates` and `search` take beside the peers, as whole processes. Writes results/search.json."""

import random
import tempfile
import time
from pathlib import Path

from benchmarks.common import MINILM, Row, Run, hf_pairs, parser, python, read_rows, record, write_rows

_CORPORA = ("captions", "twitter_url", "stackoverflow", "banking77")
_PEER_BATCHES = (32, 64, 128)
_PLANTED = 0.01


class Bench:
    """The jobs. Every run of ours starts with an empty cache of vectors, unless it is called `again`.

    Args:
        data: The folder of data sets.
        scratch: An empty folder.
    """

    def __init__(self, data: Path, scratch: Path) -> None:
        self.data = data
        self.scratch = scratch
        self.output = scratch / "found.jsonl"
        self.cache = scratch / "assets"

    def fast(self) -> Row:
        """`--fast` beside SemHash, each the best of two runs."""
        table = self.scratch / "table"
        python("-m", "benchmarks.peers", "save_static_model", MINILM, table)
        found = {}
        for name, count in (("captions", None), ("twitter_url", None), ("stackoverflow", 500)):
            file = self._write(self._lines(name)[:count])
            ours = [self._duplicates(file, "--fast") for _ in range(2)]
            peer = [python("-m", "benchmarks.peers", "semhash", table, file) for _ in range(2)]
            found[name] = _compared(min(ours, key=lambda run: run.seconds), min(peer, key=lambda run: run.seconds))
        return found

    def default(self) -> Row:
        """The default beside `paraphrase_mining`, on all of the captions."""
        lines = self._lines("captions")
        file = self._write(lines)
        peer = python("-m", "benchmarks.peers", "mining", MINILM, file, _fastest_peer_batch(lines))
        return _compared(self._duplicates(file), peer) | {"again": _cost(self._duplicates(file, again=True))}

    def fp32(self) -> Row:
        """The same job in full precision."""
        return _cost(self._duplicates(self._write(self._lines("captions")), "--precision", "fp32"))

    def growth(self) -> Row:
        """`--fast` on texts made of the halves of real ones, and the share of planted mistyped copies that it finds."""
        found = {}
        for count in (100_000, 1_000_000):
            planted = int(_PLANTED * count)
            texts = _spliced([line for name in _CORPORA for line in self._lines(name)], count - planted)
            run = self._duplicates(self._write(texts + list(map(_mistyped, texts[:planted]))), "--fast")
            hits = sum(pair["id2"] - pair["id1"] == len(texts) for pair in read_rows(self.output))
            found[str(count)] = _cost(run) | {"copies_found": round(hits / planted, 3)}
        return found

    def another_round(self) -> Row:
        """The first questions on 20,000 tweets, and the next ones after 50 answers."""
        file = self._write(self._lines("twitter_url"))
        first = self._duplicates(file, "--to_label", 50)
        answers = [row | {"label": row["similarity"] > 0.4} for row in read_rows(self.output)]
        labels = write_rows(self.scratch / "labels.jsonl", answers)
        second = self._duplicates(file, "--labels", labels, "--to_label", 50, again=True)
        return {"first": _cost(first), "again": _cost(second)}

    def banner(self) -> Row:
        """1,000 questions alone, and behind 16 sentences that they all share."""
        questions = self._lines("banking77")[5::10]
        banner = " ".join(row["sentence2"] for row in read_rows(self.data / "mrpc/train.jsonl")[:16])
        found = {}
        for name, form in (("alone", "{0}"), ("banner", "{1} {0}"), ("footer", "{0} {1}")):
            run = self._duplicates(self._write([form.format(question, banner) for question in questions]))
            found[name] = _cost(run) | {"pairs": len(read_rows(self.output))}
        return found

    def search(self) -> Row:
        """`search` beside `semantic_search`, with a query for each 100 of 5,000 titles."""
        lines = self._lines("stackoverflow")[:5000]
        corpus, queries = self._write(lines), self._write([f"about {line}" for line in lines[::100]], "queries.txt")
        peer = python("-m", "benchmarks.peers", "semantic_search", MINILM, corpus, _fastest_peer_batch(lines), queries)
        flags = ["search", "--corpus", corpus, "--query_file", queries]
        return _compared(self._ours(*flags), peer) | {"again": _cost(self._ours(*flags, again=True))}

    def _duplicates(self, file: Path, *flags: object, again: bool = False) -> Run:
        return self._ours("duplicates", "--input", file, *flags, again=again)

    def _ours(self, *argv: object, again: bool = False) -> Run:
        if not again:
            self.cache = Path(tempfile.mkdtemp(dir=self.scratch))
        return hf_pairs(*argv, "--output", self.output, HF_ASSETS_CACHE=str(self.cache))

    def _lines(self, name: str) -> list[str]:
        return (self.data / name / "sentences.txt").read_text(encoding="utf-8").splitlines()

    def _write(self, lines: list[str], name: str = "texts.txt") -> Path:
        (self.scratch / name).write_text("\n".join(lines), encoding="utf-8")
        return self.scratch / name


def _cost(run: Run) -> Row:
    return {"seconds": run.seconds, "peak_gb": run.peak_gb}


def _compared(ours: Run, peer: Run) -> Row:
    return {"ours": _cost(ours), "peer": _cost(peer), "ratio": round(peer.seconds / ours.seconds, 2)}


def _fastest_peer_batch(texts: list[str]) -> int:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM)

    def seconds(batch: int) -> float:
        start = time.perf_counter()
        model.encode(texts[:1500], batch_size=batch)
        return time.perf_counter() - start

    model.encode(texts[:100])
    return min(_PEER_BATCHES, key=seconds)


def _spliced(lines: list[str], count: int) -> list[str]:
    generator = random.Random(0)
    sentences = [words for words in map(str.split, lines) if len(words) >= 6]
    starts, ends = (generator.choices(sentences, k=count) for _ in range(2))
    return [" ".join(a[: len(a) // 2] + b[len(b) // 2 :]) for a, b in zip(starts, ends, strict=True)]


def _mistyped(text: str) -> str:
    word = max(text.split(), key=lambda word: len(word) * word.isalpha())
    return text.replace(word, word[:2] + word[3:], 1)


JOBS = ("fast", "growth", "default", "fp32", "another_round", "banner", "search")

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    args = options.parse_args()
    for job in args.jobs:
        with tempfile.TemporaryDirectory() as folder:
            record("search", job, getattr(Bench(args.data, Path(folder)), job)())
