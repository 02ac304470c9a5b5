"""hf_pairs and its peers in turn, each in its own process. Writes results/speed.json."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from benchmarks.common import ALBERT, BERT, parser, python, record
from benchmarks.contenders import DEVICE, DTYPES, GPU, WARM_UP, Job, now

CONTENDERS = {
    "tsdae": ("ours", "loop", "trainer"),
    "pairs": ("ours", "trainer", "cross_encoder"),
    "encode": ("ours", "peer"),
    "predict": ("ours", "peer"),
}
# Each job's task, batch size, and count of timed steps or of inputs.
JOBS = [("tsdae", 8, 16), ("tsdae", 64, 4), ("pairs", 32, 5), ("encode", 0, 2500), ("predict", 0, 700)]
if GPU:
    JOBS = [*(("tsdae", batch, 200) for batch in (8, 64, 256)), ("pairs", 32, 200), ("pairs", 256, 100)]
    JOBS += [("encode", 0, 77_550), ("predict", 0, 100_000)]

_BASE_LAYERS, _MINILM_LAYERS, _OUTPUT_LAYER = 12 * 12 * 768**2, 6 * 12 * 384**2, 768 * (768 + 30_522)


def peak_flops(precision: str) -> float:
    """The best that this machine does on a large matrix product."""
    a, b = (
        torch.randn(shape, device=DEVICE).to(DTYPES[precision])
        for shape in ((16_384 if GPU else 1024, 768), (768, 3072))
    )
    seconds = []
    for _ in range(40):
        start = now()
        a @ b
        seconds.append(now() - start)
    return 2 * a.numel() * b.shape[1] / min(seconds)


def flops_per_example(task: str, job: Job) -> float:
    """Of the matrix products alone, with no padding: 2 a weight and token forwards, and 4 more backwards."""

    def tokens(name: str, *texts: list[str], skipped: int = 0) -> float:
        sentences = AutoTokenizer.from_pretrained(name)(*texts)["input_ids"][skipped:]
        return sum(map(len, sentences)) / len(sentences)

    skipped = WARM_UP * job.batch
    if task == "tsdae":
        noisy, clean = (tokens(BERT, texts, skipped=skipped) for texts in job.damaged())
        return 6 * (noisy * _BASE_LAYERS + (clean - 1) * (_BASE_LAYERS + _OUTPUT_LAYER))
    if task == "encode":
        return 2 * _MINILM_LAYERS * tokens(BERT, job.captions(job.count))
    rows = job.pairs(job.steps * job.batch or job.count)
    sides = ([row[name] for row in rows] for name in ("sentence1", "sentence2"))
    return (
        6 * _BASE_LAYERS * tokens(ALBERT, *sides, skipped=skipped)
        if task == "pairs"
        else 2 * _MINILM_LAYERS * tokens(BERT, *sides)
    )


def measure(task: str, settings: dict[str, Any]) -> dict[str, Any]:
    runs = {}
    for name in CONTENDERS[task]:
        for cudnn_attention in (True, False) if GPU and name != "ours" else (True,):
            run = python("-m", "benchmarks.contenders", f"{task}_{name}", json.dumps(settings), cudnn_attention)
            key = name if cudnn_attention else f"{name}, no cuDNN attention"
            runs[key] = json.loads(run.output) | {"whole_seconds": run.seconds, "peak_gb": run.peak_gb}
    ours, best_peer = runs["ours"]["per_second"], max(run["per_second"] for name, run in runs.items() if name != "ours")
    limit = peak_flops(settings["precision"]) / flops_per_example(task, Job(**settings, scratch=tempfile.gettempdir()))
    return {"ratio": round(ours / best_peer, 2), "limit_per_second": round(limit, 1), "runs": runs}


if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--precision", choices=DTYPES, help="default: bf16 for training and fp32 for inference")
    flags.add_argument("--tasks", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    args = flags.parse_args()
    for task, batch, count in (job for job in JOBS if job[0] in args.tasks):
        precision = args.precision or ("bf16" if batch else "fp32")
        settings = {"data": str(Path(args.data)), "batch": batch, "count": count, "precision": precision}
        name = ", ".join([task, *[f"batch {batch}"] * bool(batch), precision, DEVICE])
        record("speed", name, {"count": count} | measure(task, settings))
