"""The commands at work: agreement with the peers, duplicates, and growth with the input. Writes results/usage.json."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import MINILM, TINY, hf_pairs, parser, python, read_rows, record, write_rows

MINING = """
import sys
from sentence_transformers import SentenceTransformer, util
texts = open(sys.argv[2]).read().splitlines()
util.paraphrase_mining(SentenceTransformer(sys.argv[1]), texts, top_k=5)
"""

# A tenth of the vectors get a near-duplicate, at a cosine of 0.9.
MILLION = """
import numpy as np, torch
from hf_pairs.inference.neighbours import neighbour_pairs
torch.manual_seed(0)
vectors, planted = torch.randn(1_000_000, 384), 100_000
vectors[planted : 2 * planted].mul_(0.19**0.5).add_(vectors[:planted], alpha=0.9)
pairs, _ = neighbour_pairs(vectors.div_(vectors.norm(dim=1, keepdim=True)).numpy(), 5)
print(np.sum((pairs[:, 0] < planted) & (pairs[:, 1] == pairs[:, 0] + planted)) / planted)
"""

# One step at batch 256, on a narrow encoder, so that the memory is that of the output layer.
LARGE_VOCABULARY = """
import sys
from transformers import AutoConfig, AutoModel, AutoTokenizer
from hf_pairs import DataCollatorForDenoising, TsdaeModel
name = "FacebookAI/xlm-roberta-base"
config = AutoConfig.from_pretrained(name, hidden_size=48, intermediate_size=48, num_hidden_layers=1)
config.name_or_path = ""
batch = DataCollatorForDenoising(AutoTokenizer.from_pretrained(name))(open(sys.argv[1]).read().splitlines()[:256])
TsdaeModel.from_encoder(AutoModel.from_config(config))(**batch).loss.backward()
print(round(batch["labels"].numel() * config.vocab_size * 4 / 1e9, 2))
"""


def agreement(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    """Our score beside that of sentence-transformers' evaluator, or of scikit-learn where it has none."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import evaluation
    from sklearn.metrics import average_precision_score

    from hf_pairs import Encoder, evaluate

    ours, stock = Encoder(MINILM), SentenceTransformer(MINILM)
    files = ("stsb/test", "twitter_url/test", "twitter_url/rerank", "banking77/test")
    scored, labelled, queries, classed = tables = [read_rows(data / f"{name}.jsonl") for name in files]

    def columns(rows: list[dict[str, Any]]) -> list[list[Any]]:
        return [[row[name] for row in rows] for name in rows[0]]

    texts, labels = map(np.array, columns(classed))
    vectors = stock.encode(texts.tolist())
    cosines, hits, others = vectors @ vectors.T, labels[:, None] == labels, ~np.eye(len(texts), dtype=bool)
    theirs = [
        evaluation.EmbeddingSimilarityEvaluator(*columns(scored))(stock)["spearman_cosine"],
        evaluation.BinaryClassificationEvaluator(*columns(labelled))(stock)["cosine_ap"],
        evaluation.RerankingEvaluator(queries)(stock)["map"],
        np.mean([average_precision_score(h[o], c[o]) for h, c, o in zip(hits, cosines, others, strict=True)]),
    ]
    found = [next(iter(evaluate(ours, rows).values())) for rows in tables]
    return {name: np.round(scores, 5).tolist() for name, *scores in zip(files, found, theirs, strict=True)}


def duplicates(data: Path, scratch: Path, classifier: Path) -> dict[str, Any]:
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


def mining(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    captions = data / "captions/sentences.txt"
    flags = ["--model", MINILM, "--input", captions, "--output", scratch / "found.jsonl"]
    runs = {"ours": hf_pairs("duplicates", *flags, HF_ASSETS_CACHE=str(scratch))}
    runs["peer"] = python("-c", MINING, MINILM, captions)
    runs["cached_search"] = hf_pairs(
        "search", "--model", MINILM, "--corpus", captions, "--query", "a dog", HF_ASSETS_CACHE=str(scratch)
    )
    return {name: {"seconds": run.seconds, "peak_gb": run.peak_gb} for name, run in runs.items()}


def million(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    run = python("-c", MILLION)
    return {"recall": float(run.output), "seconds": run.seconds, "peak_gb": run.peak_gb}


def growth(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    """One step of `tsdae` on 1 and 10 million lines, and `predict` on 100,000 and a million pairs."""
    captions, found = (data / "captions/sentences.txt").read_text().splitlines(), {}

    def lines(count: int) -> Iterator[str]:
        return (f"{captions[n % len(captions)]} {n // len(captions)}\n" for n in range(count))

    for count in (10**6, 10**7):
        with (scratch / "lines.txt").open("w") as file:
            file.writelines(lines(count))
        flags = ["--train_file", scratch / "lines.txt", "--max_steps", 1, "--output_dir", scratch / str(count)]
        found[f"tsdae {count}"] = hf_pairs(
            "tsdae", "--model_name_or_path", TINY, *flags, HF_DATASETS_CACHE=str(scratch)
        )
    hf_pairs("pair-cls", "--model_name_or_path", TINY, "--max_steps", 1, "--output_dir", scratch / "classifier")
    for count in (10**5, 10**6):
        with (scratch / "pairs.jsonl").open("w") as file:
            file.writelines(json.dumps({"text_a": line[:20], "text_b": line[-20:]}) + "\n" for line in lines(count))
        flags = ["--input", scratch / "pairs.jsonl", "--output", scratch / "predictions.jsonl"]
        found[f"predict {count}"] = hf_pairs("predict", "--model", scratch / "classifier", *flags)
    return {name: {"seconds": run.seconds, "peak_gb": run.peak_gb} for name, run in found.items()}


def training_parts(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    """Sentences a second from the loader on one core, and the memory of a step with XLM-R's vocabulary."""
    from hf_pairs import TsdaeArguments, TsdaeModel, TsdaeTrainer

    args = TsdaeArguments(output_dir=str(scratch), per_device_train_batch_size=256, max_train_samples=5000)
    loader = TsdaeTrainer(TsdaeModel.from_encoder(TINY), args, data / "captions/sentences.txt").get_train_dataloader()
    start, count = time.process_time(), sum(len(batch["starts"]) for batch in loader)
    rate = round(count / (time.process_time() - start))
    run = python("-c", LARGE_VOCABULARY, data / "captions/sentences.txt")
    return {"loader_per_second": rate, "full_logits_gb": float(run.output), "large_vocabulary_peak_gb": run.peak_gb}


def long_texts(data: Path, scratch: Path, _: Any) -> dict[str, Any]:
    """Texts a second from `Encoder` and from sentence-transformers, on texts of 1 to 16 captions."""
    from sentence_transformers import SentenceTransformer

    from hf_pairs import Encoder

    captions, found = (data / "captions/sentences.txt").read_text().splitlines(), {}
    texts = [" ".join(captions[16 * n : 16 * n + n % 16 + 1]) for n in range(320)]
    for name, model in (("ours", Encoder(MINILM)), ("peer", SentenceTransformer(MINILM))):
        model.encode(texts[:16])
        start = time.perf_counter()
        model.encode(texts)
        found[name] = round(len(texts) / (time.perf_counter() - start), 1)
    return found


JOBS = {job.__name__: job for job in (agreement, duplicates, mining, million, growth, training_parts, long_texts)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options.add_argument("--classifier", type=Path, default=Path("runs/benchmarks/mrpc"), help="from benchmarks.pairs")
    args = options.parse_args()
    for name in args.jobs:
        with tempfile.TemporaryDirectory() as folder:
            record("usage", name, JOBS[name](args.data, Path(folder), args.classifier))
