"""Time `encode` and `predict` in int8, as whole processes, beside sentence-transformers in fp32 and in int8.

The two models must be in the Hub's cache, and are converted before the clock starts. The peer's int8 backends need
older libraries than ours, so each gets an environment under build/layers, where its converted models are kept too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from scipy import special

from benchmarks.common import Row, parser, read_rows, record, write_rows
from benchmarks.jobs import MODELS, Job, Task

ROOT = Path(__file__).parents[1]
PEER = ["-P", Path(__file__).with_name("inference_peer.py")]  # -P keeps the modules beside it off the path

REQUIREMENTS = {
    "onnx": ["optimum-onnx[onnxruntime]==0.1.0", "transformers>=4.50,<4.58", "sentence-transformers>=5.1,<6"],
    "openvino": ["optimum-intel[openvino]==2.0.0", "sentence-transformers>=5.1", "datasets"],
}
# No contender waits for the Hub, or reports to its makers.
QUIET = {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1", "CI": "true", "NNCF_CI": "1"}
OURS = "hf_pairs, int8"
EXACT = "sentence-transformers, fp32"


def seconds(*command: object, **environment: str) -> float:
    """Run a command, and return how long it took."""
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), env=os.environ | QUIET | environment, check=True)
    return round(time.perf_counter() - start, 1)


def inputs(job: Job) -> list[Row]:
    """The job's rows. No two are the same, since we would do the work only once."""
    if job.task == "encode":
        return [{"text": text} for text in job.captions()]
    pairs = dict.fromkeys((row["sentence1"], row["sentence2"]) for row in job.labelled_pairs())
    return [{"sentence1": first, "sentence2": second} for first, second in pairs]


def run_ours(job: Job, source: Path) -> tuple[Row, np.ndarray]:
    """Our times and outputs. The check against fp32 is timed, since the first run has other inputs."""
    output = source.with_name("ours.npy" if job.task == "encode" else "ours.jsonl")
    few = write_rows(source.with_name("few.jsonl"), read_rows(source)[:2])
    command = [sys.executable, "-m", "hf_pairs", job.task, "--model", job.model, "--precision", "int8"]
    command += ["--output", str(output), "--input"]
    cache = {"HF_ASSETS_CACHE": str(source.with_name("assets"))}
    times = {"converting_seconds": seconds(*command, few, **cache), "seconds": seconds(*command, source, **cache)}
    if job.task == "encode":
        return times, np.load(output)
    return times, special.logit([row["probability"] for row in read_rows(output)])


def run_peer(job: Job, source: Path, backend: str) -> tuple[Row, np.ndarray]:
    """The time and the outputs of sentence-transformers on one of its backends."""
    original = Path(hf_hub_download(job.model, "config.json", local_files_only=True)).parent
    python, model = Path(sys.executable), original
    if backend in REQUIREMENTS:
        layer = [ROOT / "scripts" / "layer", backend, *REQUIREMENTS[backend]]
        python = Path(subprocess.check_output(layer, text=True).strip())
        model = python.parents[1] / "models" / job.task
        if not any(model.glob("*/*qint8*")):
            seconds(python, *PEER, "convert", job.task, backend, original, source, model)
    output = source.with_name(f"{backend}.npy")
    taken = seconds(python, *PEER, "run", job.task, backend, model, source, output)
    return {"seconds": taken}, np.load(output)


def error(task: Task, outputs: np.ndarray, exact: np.ndarray) -> float:
    """The mean difference from fp32: of the cosines among the first thousand texts, or of the logits."""
    if task == "encode":
        outputs, exact = (vectors[:1000] @ vectors[:1000].T for vectors in (outputs, exact))
    return round(float(np.abs(outputs - exact).mean()), 4)


def race(job: Job, backends: list[str]) -> Row:
    """Each contender's time and error, and how many times longer than ours each one takes."""
    rows = inputs(job)
    with tempfile.TemporaryDirectory() as folder:
        source = write_rows(Path(folder, "input.jsonl"), rows)
        runs = {OURS: run_ours(job, source), EXACT: run_peer(job, source, "torch")}
        runs |= {f"sentence-transformers, {backend} int8": run_peer(job, source, backend) for backend in backends}
    ours, exact = runs[OURS][0]["seconds"], runs[EXACT][1]
    results = {
        name: times | {"ratio": round(times["seconds"] / ours, 2), "error": error(job.task, outputs, exact)}
        for name, (times, outputs) in runs.items()
    }
    return {"model": job.model, "inputs": len(rows), "runs": results}


def main(flags: argparse.Namespace) -> None:
    """Run both races, and record them unless this is a rehearsal."""
    sizes: dict[Task, int] = {"encode": flags.texts, "predict": flags.pairs}
    for task, count in sizes.items():
        job = Job(task, 100 if flags.small else count, model=MODELS[task], data=str(flags.data))
        result = race(job, flags.backends)
        if flags.small:
            print(task, result)
        else:
            record("inference", task, result)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--texts", type=int, default=20_000, help="how many captions to encode")
    options.add_argument("--pairs", type=int, default=3_600, help="how many pairs to score")
    options.add_argument("--backends", nargs="*", default=list(REQUIREMENTS), help="the peer's int8 backends")
    options.add_argument("--small", action="store_true", help="rehearse on 100 inputs, and record nothing")
    main(options.parse_args())
