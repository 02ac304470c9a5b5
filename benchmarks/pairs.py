"""The pair classifier on MRPC, SNLI and STS-B. Writes results/pairs.json."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import ALBERT, TINY, hf_pairs, parser, read_rows, record, write_rows
from hf_pairs import Classifier, evaluate
from hf_pairs.metrics.decisions import ThresholdRule

SMALL = ("--model_name_or_path", TINY, "--learning_rate", 2e-4)


def train(folder: Path, *flags: Any) -> dict[str, Any]:
    """The run's scores."""
    run = hf_pairs("pair-cls", "--output_dir", folder, "--overwrite_output_dir", *flags)
    kept = {k: v for k, v in json.loads(run.output).items() if k.startswith(("eval_", "test_", "calib", "train_run"))}
    return {name: np.round(value, 4).tolist() for name, value in kept.items()} | {"peak_gb": run.peak_gb}


def splits(folder: Path) -> list[Any]:
    return [part for name in ("train", "validation", "test") for part in (f"--{name}_file", folder / f"{name}.jsonl")]


def threshold_rules(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Each rule fitted on 400 random pairs and scored on the others: the mean accuracy and F1 of 500 draws."""
    probabilities, truth = (np.array([row[name] for row in rows]) for name in ("probability", "label"))
    generator, found = np.random.default_rng(0), {rule: [] for rule in ("0.5", "accuracy", "f1")}
    for _ in range(500):
        fitted, scored = np.split(generator.permutation(len(rows)), [400])
        for rule, scores in found.items():
            said = probabilities[scored] >= ThresholdRule.parse(rule).fit(probabilities[fitted], truth[fitted])
            scores.append(
                [np.mean(said == truth[scored]), 2 * truth[scored][said].sum() / (said.sum() + truth[scored].sum())]
            )
    return {rule: np.mean(scores, 0).round(4).tolist() for rule, scores in found.items()}


def mrpc(data: Path, folder: Path, seed: int) -> dict[str, Any]:
    result = train(folder, "--model_name_or_path", ALBERT, *splits(data / "mrpc"), "--symmetric", "--seed", seed)
    return result | {"threshold_rules": threshold_rules(read_rows(folder / "predictions.jsonl"))}


def snli(data: Path, folder: Path, seed: int) -> dict[str, Any]:
    """The data has no training split, so its validation split is trained on."""
    result = train(folder, *SMALL, "--train_file", data / "snli/validation.jsonl", "--seed", seed)
    return result | {"reloaded_test_accuracy": evaluate(Classifier(folder), data / "snli/test.jsonl")["accuracy"]}


def stsb(data: Path, folder: Path, seed: int) -> dict[str, Any]:
    result = train(folder, *SMALL, *splits(data / "stsb"), "--seed", seed)
    return result | {"reloaded_test_spearman": evaluate(Classifier(folder), data / "stsb/test.jsonl")["spearman"]}


def few_labels(data: Path, folder: Path, seed: int) -> dict[str, Any]:
    """300 labelled Twitter pairs, from the small encoder as it is and after TSDAE on the unlabelled tweets."""
    rows, encoder = read_rows(data / "twitter_url/test.jsonl"), folder.with_name("twitter-encoder")
    if not encoder.exists():
        corpus = data / "twitter_url/sentences.txt"
        hf_pairs(
            "tsdae", "--model_name_or_path", TINY, "--recipe", "fast", "--train_file", corpus, "--output_dir", encoder
        )
    with tempfile.TemporaryDirectory() as scratch:  # the file is grouped by query, so the two parts share none
        files = ["--train_file", write_rows(Path(scratch, "train.jsonl"), rows[:5000]), "--max_train_samples", 300]
        files += ["--test_file", write_rows(Path(scratch, "test.jsonl"), rows[-3000:]), "--seed", seed]
        files += ["--architecture", "cross"]
        runs = {
            name: train(folder, *SMALL, *files, "--model_name_or_path", start)
            for name, start in (("plain", TINY), ("tsdae", encoder))
        }
    return {f"{name}_average_precision": run["test_average_precision"] for name, run in runs.items()}


JOBS = {job.__name__: job for job in (mrpc, snli, stsb, few_labels)}

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options.add_argument("--seeds", nargs="+", type=int, default=[42])
    options.add_argument("--models", type=Path, default=Path("runs/benchmarks"), help="where the models are kept")
    args = options.parse_args()
    for name in args.jobs:
        for seed in args.seeds:
            record("pairs", f"{name}, seed {seed}", JOBS[name](args.data, args.models / name, seed))
