"""`search` and `duplicates`: their time beside the peer, and what they find. Writes results/search.json."""

import random
import tempfile
import time
from ast import literal_eval
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import MINILM, Run, hf_pairs, parser, python, read_rows, record, write_rows

# The peer at its best: with our five neighbours in place of its 100, and at the fastest of its batch sizes.
PEER = """
import sys
from sentence_transformers import SentenceTransformer, util
verb, name, batch, *files = sys.argv[1:]
model, (texts, *queries) = SentenceTransformer(name), (open(file).read().splitlines() for file in files)
if verb == "duplicates":
    util.paraphrase_mining(model, texts, batch_size=int(batch), top_k=5)
else:
    util.semantic_search(*(model.encode(t, batch_size=int(batch), convert_to_tensor=True) for t in (*queries, texts)))
"""

# 30,000 vectors at each cosine get a near-duplicate.
MILLION = """
import numpy as np, torch
from hf_pairs.matching.neighbours import neighbour_pairs
torch.manual_seed(0)
vectors, planted, cosines = torch.randn(1_000_000, 384), 30_000, (0.8, 0.85, 0.9, 0.95)
for block, cosine in zip(vectors.split(2 * planted), cosines):
    block[planted:].mul_((1 - cosine**2) ** 0.5).add_(block[:planted], alpha=cosine)
pairs, _ = neighbour_pairs(vectors.div_(vectors.norm(dim=1, keepdim=True)).numpy(), 5)
found = np.bincount(pairs[pairs[:, 1] == pairs[:, 0] + planted, 0] // planted)[::2]
print({cosine: round(int(count) / planted, 4) for cosine, count in zip(cosines, found)})
"""


def cost(run: Run) -> dict[str, float]:
    return {"seconds": run.seconds, "peak_gb": run.peak_gb}


def write_lines(path: Path, lines: list[str]) -> Path:
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def fastest_peer_batch(texts: list[str]) -> int:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM)

    def seconds(batch: int) -> float:
        start = time.perf_counter()
        model.encode(texts[:3000], batch_size=batch)
        return time.perf_counter() - start

    seconds(32)
    return min((16, 32, 64, 128), key=seconds)


def commands(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    """Whole processes. `again` is a second run, and `grown` a third, with 1% more texts."""
    found = {}
    for verb, name, count in (
        ("duplicates", "stackoverflow", 500),
        ("duplicates", "captions", 77_550),
        ("search", "stackoverflow", 500),
        ("search", "twitter_url", 20_000),
    ):
        lines = (data / name / "sentences.txt").read_text(encoding="utf-8").splitlines()[:count]
        corpus, batch = write_lines(scratch / "corpus.txt", lines), fastest_peer_batch(lines)
        queries = write_lines(scratch / "queries.txt", [f"about {line}" for line in lines[::100]])
        flags = ["--input", corpus] if verb == "duplicates" else ["--corpus", corpus, "--query_file", queries]
        argv = [verb, "--model", MINILM, *flags, "--output", scratch / "found.jsonl"]
        cache = {"HF_ASSETS_CACHE": tempfile.mkdtemp(dir=scratch)}
        runs = {"peer": python("-c", PEER, verb, MINILM, batch, corpus, queries)}
        runs |= {"ours": hf_pairs(*argv, **cache), "again": hf_pairs(*argv, **cache)}
        write_lines(corpus, lines + queries.read_text(encoding="utf-8").splitlines())
        runs["grown"] = hf_pairs(*argv, **cache)
        found[f"{verb}, {name}, {len(lines)}"] = {"peer_batch": batch} | {k: cost(run) for k, run in runs.items()}
    return found


def million(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    run = python("-c", MILLION)
    return {"recall": literal_eval(run.output)} | cost(run)


def index(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    """The share of exact search's five nearest that the FAISS index finds, among all of the unlabelled texts."""
    from hf_pairs.matching.neighbours import approximate_neighbours, exact_neighbours

    from hf_pairs import Encoder

    texts = {line for file in data.glob("*/sentences.txt") for line in file.read_text(encoding="utf-8").splitlines()}
    vectors = Encoder(MINILM, precision="bf16").encode(sorted(texts), normalize=True)
    start, (cosines, rows) = time.perf_counter(), exact_neighbours(vectors, vectors, 6)
    middle, (_, found) = time.perf_counter(), approximate_neighbours(vectors, 6)
    seconds = {"exact_seconds": round(middle - start, 1), "index_seconds": round(time.perf_counter() - middle, 1)}
    hits, others = (rows[:, :, None] == found[:, None]).any(2), rows != np.arange(len(rows))[:, None]
    recall = {least: round(hits[others & (cosines >= least)].mean(), 4) for least in (0.6, 0.85)}
    return {"texts": len(texts), "recall": recall} | seconds


def mrpc(data: Path, scratch: Path, classifier: Path) -> dict[str, Any]:
    """On MRPC's test sentences. A found pair that MRPC doesn't list has no label, and is counted apart."""
    rows = read_rows(data / "mrpc/test.jsonl")
    known = {frozenset((row["sentence1"].strip(), row["sentence2"].strip())): row["label"] for row in rows}
    texts = write_rows(scratch / "texts.jsonl", [{"text": text} for text in sorted(set().union(*known))])

    def score(*flags: Any) -> dict[str, Any]:
        hf_pairs("duplicates", "--model", MINILM, "--input", texts, "--output", scratch / "found.jsonl", *flags)
        labels = [known.get(frozenset((p["sentence1"], p["sentence2"]))) for p in read_rows(scratch / "found.jsonl")]
        right, wrong = labels.count(1), labels.count(0)
        rates = {"precision": round(right / (right + wrong), 3), "recall": round(right / sum(known.values()), 3)}
        return rates | {"unlisted": labels.count(None)}

    decided = score("--classifier", classifier, "--precision", "bf16")
    return {"candidates": score("--threshold", 0.6), "cosine": score(), "classifier": decided}


def long_texts(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    """Questions in boilerplate, and near-copies of long texts: by their start alone, and as `duplicates` finds them."""
    from huggingface_hub import constants

    from hf_pairs import Encoder, find_duplicates

    constants.HF_ASSETS_CACHE = str(scratch)
    encoder, starts, generator = Encoder(MINILM), Encoder(MINILM), random.Random(1)
    starts.may_cut = lambda text: False
    news = list({row["sentence2"]: None for row in read_rows(data / "mrpc/train.jsonl")})
    boilerplate, *longs = (" ".join(news[at : at + 16]) for at in range(0, 101 * 16, 16))
    questions = (data / "banking77/sentences.txt").read_text(encoding="utf-8").splitlines()[5::10]

    def groups(texts: list[str]) -> dict[str, np.ndarray]:
        return {name: find_duplicates(e, texts).group_numbers for name, e in (("start", starts), ("ours", encoder))}

    def with_typo(text: str) -> str:
        at = generator.randrange(len(text))
        return text[:at] + text[at + 1 :]

    found, plain = {}, find_duplicates(encoder, questions).accepted[0]
    for name, form in {
        "questions alone": "{0}",
        "after a banner": "{1} {0}",
        "after a number and a banner": "Ticket {2}. {1} {0}",
        "before a footer": "{0}\n{1}",
    }.items():
        found[name] = {
            way: {"groups": int(numbers.max()), "recall": round(np.equal(*numbers[plain.T]).mean(), 2)}
            for way, numbers in groups([form.format(q, boilerplate, 4711 + n) for n, q in enumerate(questions)]).items()
        }
    for name, copies in {
        "a typo": lambda text: (text, with_typo(text)),
        "another number": lambda text: (f"Ticket 4711. {text}", f"Ticket 9802. {text}"),
        "a line added": lambda text: (text, f"{text} Is there any update on this?"),
        "another signature": lambda text: (f"{text} Thanks, Bob", f"{text} Regards, Ann"),
    }.items():
        numbered = groups([copy for text in longs for copy in copies(text)])
        found[name] = {way: np.equal(numbers[::2], numbers[1::2]).mean() for way, numbers in numbered.items()}
    return found


JOBS = {job.__name__: job for job in (commands, million, index, mrpc, long_texts)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options.add_argument("--classifier", type=Path, default=Path("runs/benchmarks/mrpc"), help="from benchmarks.pairs")
    args = options.parse_args()
    for name in args.jobs:
        with tempfile.TemporaryDirectory() as folder:
            record("search", name, JOBS[name](args.data, Path(folder), args.classifier))
