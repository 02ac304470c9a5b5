"""Embedding quality after training on each corpus's own sentences. Writes results/quality.json."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.common import BERT, MINILM, Row, hf_pairs, parser, read_rows, record, write_rows
from hf_pairs import Encoder, evaluate

# Each row's starting model, and its flags, or None for no training.
ROWS: dict[str, tuple[str, list[str] | None]] = {
    "bert-base": (BERT, None),
    "paper": (BERT, ["--recipe", "paper"]),
    "default": (BERT, []),
    "fast": (BERT, ["--recipe", "fast"]),
    "minilm": (MINILM, None),
    "minilm-trained": (MINILM, []),
}
CORPORA = ("captions", "banking77", "stackoverflow", "twitter_url")
PAIRED = {"mrpc": 1600, "parade": None}  # corpora that are the sentences of so many training pairs
KEPT = ("epoch", "train_runtime", "blend", "before_agreement", "eval_agreement", "before_halves_mrr", "eval_halves_mrr")
SHORT_RUN = ("--max_train_samples", 4000, "--per_device_train_batch_size", 32, "--max_steps", 125)


class RememberingEncoder(Encoder):
    """Encodes each text once, for the whole file and for its part."""

    def __init__(self, name: str, precision: str) -> None:
        super().__init__(name, precision=precision)
        self.known: dict[str, np.ndarray] = {}

    def encode(self, texts: Sequence[str], normalize: bool = False, role: Any = None) -> np.ndarray:
        new = [text for text in texts if text not in self.known]
        self.known.update(zip(new, super().encode(new, normalize=True), strict=True))
        return np.stack([self.known[text] for text in texts])


def headline(encoder: Encoder, rows: list[Row]) -> float:
    """The first score that `evaluate` gives, times 100."""
    return round(100 * next(iter(evaluate(encoder, rows).values())), 1)


def scores(encoder: Encoder, data: Path, name: str) -> dict[str, float]:
    """Settings were chosen on STS-B's validation split, and on every third row of the other test files."""
    rows = read_rows(data / name / "test.jsonl")
    parts = {"score": rows} | ({} if name == "stsb" else {"unseen_rows": [r for i, r in enumerate(rows) if i % 3]})
    return {part: headline(encoder, some) for part, some in parts.items()}


def train(model: str, corpus: Path, folder: str, *flags: Any) -> dict[str, Any]:
    run = hf_pairs("tsdae", "--model_name_or_path", model, "--train_file", corpus, "--output_dir", folder, *flags)
    results = json.loads(run.output)
    kept = {name: round(results[name], 3) for name in KEPT if name in results}
    return kept | {"whole_seconds": run.seconds, "peak_gb": run.peak_gb}


def measure(data: Path, row: str, corpus: str, precision: str, seed: int, flags: list[str]) -> dict[str, Any]:
    model, recipe = ROWS[row]
    with tempfile.TemporaryDirectory() as folder:
        sentences, result = data / corpus / "sentences.txt", {}
        if corpus in PAIRED:
            pairs = read_rows(data / corpus / "train.jsonl")[: PAIRED[corpus]]
            sentences = write_rows(Path(folder, "pairs.jsonl"), pairs)
        if recipe is not None:
            result, model = train(model, sentences, folder, *recipe, "--seed", seed, *flags), folder
        encoder = RememberingEncoder(model, precision)
        result |= scores(encoder, data, "stsb" if corpus == "captions" else corpus)
        if row.startswith("minilm") or corpus == "mrpc":  # what training cost outside the corpus's field
            result["stsb"] = scores(encoder, data, "stsb")["score"]
    return result


def short_run(data: Path) -> dict[str, Any]:
    """125 steps of the default recipe, scored on STS-B's validation split by stock sentence-transformers."""
    from sentence_transformers import SentenceTransformer

    rows = read_rows(data / "stsb/validation.jsonl")
    with tempfile.TemporaryDirectory() as folder:
        result, model = train(BERT, data / "captions/sentences.txt", folder, *SHORT_RUN), SentenceTransformer(folder)
        cosines = model.similarity_pairwise(*(model.encode([row[f"sentence{n}"] for row in rows]) for n in (1, 2)))
    return result | {"score": round(100 * stats.spearmanr(cosines, [row["label"] for row in rows]).statistic, 1)}


if __name__ == "__main__":
    options = parser(f"{__doc__} Any other flags go to the training command.")
    options.add_argument("--rows", nargs="+", choices=[*ROWS, "short"], default=[*ROWS, "short"])
    options.add_argument("--corpora", nargs="+", choices=[*CORPORA, *PAIRED], default=list(CORPORA))
    options.add_argument("--seeds", nargs="+", type=int, default=[42])
    options.add_argument("--precision", default="bf16", help="for scoring")
    args, others = options.parse_known_args()
    if "short" in args.rows:
        record("quality", "short", short_run(args.data))
    for row, corpus, seed in ((r, c, s) for r in args.rows if r != "short" for c in args.corpora for s in args.seeds):
        name = ", ".join([row, corpus, f"seed {seed}", *[" ".join(others)] * bool(others)])
        record("quality", name, measure(args.data, row, corpus, args.precision, seed, others))
