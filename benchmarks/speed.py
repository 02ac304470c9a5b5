"""hf_pairs and its peers in turn, each in its own process, on real models and data. Writes results/speed.json."""

import json
from dataclasses import asdict, replace
from statistics import mean

import torch
from transformers import AutoTokenizer

from benchmarks.common import parser, python, record
from benchmarks.contenders import Turn, contenders_for, lead_over_best_peer
from benchmarks.jobs import DTYPES, MODELS, Job, device, now

JOBS = {
    "cpu": [
        Job("tsdae", count=16, batch=8, warm_up=2),
        Job("tsdae", count=4, batch=64, warm_up=2),
        Job("pairs", count=5, batch=32, warm_up=2),
        Job("encode", count=2500),
        Job("predict", count=700),
    ],
    "cuda": [
        Job("tsdae", count=200, batch=8, warm_up=100),
        Job("tsdae", count=200, batch=64, warm_up=100),
        Job("tsdae", count=200, batch=256, warm_up=100),
        Job("pairs", count=200, batch=32, warm_up=100),
        Job("pairs", count=100, batch=256, warm_up=100),
        Job("encode", count=77_550),
        Job("predict", count=100_000),
    ],
}

# The weights that a token is multiplied by. A layer has 12 times the square of its width.
_BASE_LAYERS = 12 * 12 * 768**2
_MINILM_LAYERS = 6 * 12 * 384**2
_OUTPUT_LAYER = 768 * (768 + 30_522)
# Operations for each weight and token: 2 forwards, and 4 more backwards.
_INFERENCE_FLOPS = 2
_TRAINING_FLOPS = 6


def peak_flops(precision: str) -> float:
    """Return the best rate that this machine reaches on a large matrix product."""
    tokens = 16_384 if device() == "cuda" else 1024
    inputs = torch.randn(tokens, 768, device=device(), dtype=DTYPES[precision])
    weights = torch.randn(768, 3072, device=device(), dtype=DTYPES[precision])
    seconds = []
    for _ in range(40):
        start = now()
        inputs @ weights
        seconds.append(now() - start)
    return _INFERENCE_FLOPS * tokens * weights.numel() / min(seconds)


def flops_per_example(job: Job) -> float:
    """Return the cost of an example's matrix products alone, with no padding."""
    tokenizer = AutoTokenizer.from_pretrained(job.model)

    def mean_tokens(*columns: list[str]) -> float:
        timed = tokenizer(*columns)["input_ids"][job.warm_up * job.batch :]
        return mean(map(len, timed))

    if job.task == "encode":
        return _INFERENCE_FLOPS * _MINILM_LAYERS * mean_tokens(job.captions())
    if job.task == "tsdae":
        encoder = _BASE_LAYERS * mean_tokens(job.noisy_captions())
        decoder = (_BASE_LAYERS + _OUTPUT_LAYER) * (mean_tokens(job.captions()) - 1)
        return _TRAINING_FLOPS * (encoder + decoder)
    rows = job.labelled_pairs()
    tokens = mean_tokens([row["sentence1"] for row in rows], [row["sentence2"] for row in rows])
    if job.trains:
        return _TRAINING_FLOPS * _BASE_LAYERS * tokens
    return _INFERENCE_FLOPS * _MINILM_LAYERS * tokens


def turn_in_own_process(job: Job, contender: str, cudnn_attention: bool) -> Turn:
    """Return a contender's rate, with the time and memory of its whole process."""
    request = {"job": asdict(job), "contender": contender, "cudnn_attention": cudnn_attention}
    run = python("-m", "benchmarks.contenders", json.dumps(request))
    return json.loads(run.output) | {"whole_seconds": run.seconds, "peak_gb": run.peak_gb}


def measure(job: Job) -> dict[str, object]:
    """Give every contender its turn. On a GPU, a peer gets a second one without cuDNN's attention."""
    turns = {}
    for name in contenders_for(job):
        turns[name] = turn_in_own_process(job, name, cudnn_attention=True)
        if device() == "cuda" and name != "ours":
            turns[f"{name}, no cuDNN attention"] = turn_in_own_process(job, name, cudnn_attention=False)
    return {
        "count": job.count,
        "ratio": lead_over_best_peer(turns),
        "limit_per_second": round(peak_flops(job.precision) / flops_per_example(job), 1),
        "runs": turns,
    }


def main() -> None:
    """Measure and record the jobs that the flags ask for."""
    flags = parser(__doc__)
    flags.add_argument("--precision", choices=DTYPES, help="default: bf16 for training and fp32 for inference")
    flags.add_argument("--tasks", nargs="+", choices=MODELS, default=list(MODELS))
    args = flags.parse_args()
    for plan in JOBS[device()]:
        if plan.task in args.tasks:
            usual = "bf16" if plan.trains else "fp32"
            job = replace(plan, precision=args.precision or usual, model=MODELS[plan.task], data=str(args.data))
            record("speed", f"{job.name}, {device()}", measure(job))


if __name__ == "__main__":
    main()
