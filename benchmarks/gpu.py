"""Check hf_pairs on this machine's GPU, and time it beside its peers. Writes results/gpu.json.

It downloads nothing and reads no data. The exit status is 1 if a check fails or a turn breaks; a missed target of
speed is only recorded.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TypeVar

if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check makes CUDA unusable after a fork
    # One card: a peer's trainer would spread its batch over all that it sees.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

import numpy as np
import torch

from benchmarks import agreement
from benchmarks.common import record
from benchmarks.contenders import Turn, contenders_for, lead_over_best_peer, take_turn
from benchmarks.generated import generate
from benchmarks.jobs import Job

T = TypeVar("T")
Result = Mapping[str, object]
Measurement = tuple[str, Callable[[], Result]]  # its name in the record, and how to take it

PHASE_SECONDS = 4  # so that a slow card takes fewer steps, and not more time


@dataclass(frozen=True)
class Plan:
    """The record's name, the jobs that are checked, and the timed ones with the lead over the peers that we aim at."""

    name: str
    checks: Sequence[Job]
    targets: Mapping[Job, float]
    small: bool = False


FULL = Plan(
    "gpu",
    checks=[
        Job("tsdae", count=24, batch=8),
        Job("pairs", count=24, batch=8),
        Job("encode", count=1000),
        Job("predict", count=1000),
    ],
    targets={
        Job("tsdae", count=200, batch=8, warm_up=100): 8,
        Job("tsdae", count=100, batch=64, warm_up=60): 6,
        Job("tsdae", count=50, batch=256, warm_up=40): 4.5,
        Job("pairs", count=150, batch=32, warm_up=100): 6,
        Job("pairs", count=40, batch=256, warm_up=30): 3.5,
        Job("encode", count=30_000): 2,
        Job("predict", count=12_000): 2,
    },
)
SMALL = Plan(
    "gpu-small",
    checks=[
        Job("tsdae", count=8, batch=2),
        Job("pairs", count=8, batch=2),
        Job("encode", count=16),
        Job("predict", count=16),
    ],
    targets={
        Job("tsdae", count=2, batch=4, warm_up=1): 8,
        Job("pairs", count=2, batch=4, warm_up=1): 6,
        Job("encode", count=16): 2,
        Job("predict", count=16): 2,
    },
    small=True,
)


def in_a_fork(function: Callable[..., T], *args: object) -> T:
    """Call a function in a process of its own, which imports nothing anew. This process must never touch the GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
        return fork.submit(function, *args).result()


def half_precisions() -> list[str]:
    """Return those that the card has in hardware, the best first."""
    return ["bf16", "fp16"] if torch.cuda.is_bf16_supported(including_emulation=False) else ["fp16"]


@cache
def trained_in_fp32(job: Job) -> agreement.Training:
    """Return the run that the others are compared with."""
    return in_a_fork(agreement.train, replace(job, precision="fp32"), False)


@cache
def inferred_in_fp32(job: Job) -> np.ndarray:
    """Return the outputs that the others are compared with."""
    return in_a_fork(agreement.infer, replace(job, precision="fp32"))


def check(job: Job, precision: str, fast_gpu: bool = False) -> Result:
    """Run a job in a precision, and judge it against plain fp32."""
    variant = replace(job, precision=precision)
    if job.trains:
        run = in_a_fork(agreement.train, variant, fast_gpu)
        return agreement.compare_training(run, trained_in_fp32(job), fast_gpu)
    return agreement.compare_inference(in_a_fork(agreement.infer, variant), inferred_in_fp32(job), precision)


def turn_at_its_best(job: Job, contender: str) -> Turn:
    """Time one contender. Ours gets torch's and transformers' defaults, as it does from a user."""
    if contender == "ours":
        return take_turn(job, contender, cudnn_attention=True)
    os.environ["USE_HUB_KERNELS"] = "0"  # they would have to be downloaded
    return take_turn(job, contender, cudnn_attention=False)  # cuDNN builds a plan for each new shape


def race(job: Job, target: float) -> Result:
    """Time every contender, and compare our lead with the target."""
    turns = {name: in_a_fork(turn_at_its_best, job, name) for name in contenders_for(job)}
    ratio = lead_over_best_peer(turns)
    return {"ratio": ratio, "target": target, "target_met": ratio >= target, "runs": turns}


def measurements(plan: Plan, folder: Path) -> Iterator[Measurement]:
    """Yield the checks and then the races, on the models and data in `folder`."""
    precisions = in_a_fork(half_precisions)
    best = precisions[0]

    def placed(job: Job) -> Job:
        return replace(job, model=str(folder / job.task), data=str(folder))

    for job in map(placed, plan.checks):
        for precision in precisions:
            yield f"check {job.task}, {precision}", partial(check, job, precision)
        if job.trains:
            yield f"check {job.task}, {best}, --fast_gpu", partial(check, job, best, fast_gpu=True)
    for job, target in plan.targets.items():
        timed = replace(placed(job), precision=best, phase_seconds=PHASE_SECONDS)
        yield timed.name, partial(race, timed, target)


def attempt(measure: Callable[[], Result]) -> Result:
    """Take a measurement. One that breaks, as a large batch may on a small card, must not cost us the rest."""
    try:
        return measure()
    except Exception as error:
        traceback.print_exc()
        return {"passed": False, "error": f"{type(error).__name__}: {error}"}


def run(plan: Plan) -> list[str]:
    """Take and record every measurement, and return the names of those that failed."""
    start = time.perf_counter()
    for module in ("hf_pairs.commands.tsdae", "hf_pairs.commands.pair_cls"):
        import_module(module)  # once, for all the forks
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        # Twice as many as any job reads, since a few come out alike.
        captions = 2 * max(job.size for job in [*plan.checks, *plan.targets])
        in_a_fork(generate, Path(folder), captions, plan.small)
        for name, measure in measurements(plan, Path(folder)):
            result = attempt(measure)
            in_a_fork(record, plan.name, name, result)
            if not result.get("passed", True):
                failed.append(name)
    in_a_fork(record, plan.name, "summary", {"failed": failed, "seconds": round(time.perf_counter() - start)})
    return failed


def main(argv: Sequence[str] | None = None) -> int:
    """Run the benchmark, and return its exit status."""
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--small", action="store_true", help="rehearse on tiny models, whose times mean nothing")
    args = flags.parse_args(argv)
    if not torch.cuda.is_available():
        flags.error("torch finds no CUDA GPU. For a CPU, there is benchmarks.speed.")
    failed = run(SMALL if args.small else FULL)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
