"""The commands at work: agreement with the peers, and growth with the input. Writes results/usage.json."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import MINILM, TINY, hf_pairs, parser, python, read_rows, record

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


def agreement(data: Path, scratch: Path) -> dict[str, Any]:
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


def growth(data: Path, scratch: Path) -> dict[str, Any]:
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
    flags = ["--architecture", "cross", "--max_steps", 1, "--output_dir", scratch / "classifier"]
    hf_pairs("pair-cls", "--model_name_or_path", TINY, *flags)
    for count in (10**5, 10**6):
        with (scratch / "pairs.jsonl").open("w") as file:
            file.writelines(json.dumps({"text_a": line[:20], "text_b": line[-20:]}) + "\n" for line in lines(count))
        flags = ["--input", scratch / "pairs.jsonl", "--output", scratch / "predictions.jsonl"]
        found[f"predict {count}"] = hf_pairs("predict", "--model", scratch / "classifier", *flags)
    return {name: {"seconds": run.seconds, "peak_gb": run.peak_gb} for name, run in found.items()}


def training_parts(data: Path, scratch: Path) -> dict[str, Any]:
    """Sentences a second from the loader on one core, and the memory of a step with XLM-R's vocabulary."""
    from hf_pairs import TsdaeArguments, TsdaeModel, TsdaeTrainer

    args = TsdaeArguments(output_dir=str(scratch), per_device_train_batch_size=256, max_train_samples=5000)
    loader = TsdaeTrainer(TsdaeModel.from_encoder(TINY), args, data / "captions/sentences.txt").get_train_dataloader()
    start, count = time.process_time(), sum(len(batch["starts"]) for batch in loader)
    rate = round(count / (time.process_time() - start))
    run = python("-c", LARGE_VOCABULARY, data / "captions/sentences.txt")
    return {"loader_per_second": rate, "full_logits_gb": float(run.output), "large_vocabulary_peak_gb": run.peak_gb}


def long_texts(data: Path, scratch: Path) -> dict[str, Any]:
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


JOBS = {job.__name__: job for job in (agreement, growth, training_parts, long_texts)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    args = options.parse_args()
    for name in args.jobs:
        with tempfile.TemporaryDirectory() as folder:
            record("usage", name, JOBS[name](args.data, Path(folder)))
