"""Whether half precision and `--fast_gpu` compute what plain fp32 does."""

import json
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from benchmarks.contenders import inputs_of, our_predictor, run_our_trainer
from benchmarks.jobs import Job

Verdict = dict[str, float | bool]

LARGEST_LOSS_DIFFERENCE = 0.02  # as a share of fp32's loss
LARGEST_UPDATE_DIFFERENCE = 0.25  # as a share of fp32's update; fp16 skips a step whose scaled loss overflows
LARGEST_OUTPUT_DIFFERENCE = {"fp16": 0.003, "bf16": 0.02}  # in a unit vector or a probability

# Dropout would differ between runs, and Adam would blow a gradient's rounding up into a full step.
_COMPARABLE = ["--dropout", 0, "--optim", "sgd", "--learning_rate", 1e-3, "--lr_scheduler_type", "constant"]
_SAMPLE_EVERY = 101  # weights


@dataclass(frozen=True)
class Training:
    """The mean loss of a run, how it changed a sample of the weights, and how many graphs it replayed."""

    loss: float
    update: np.ndarray
    replays: int


def train(job: Job, fast_gpu: bool) -> Training:
    """Run our trainer so that runs can be compared. Give each its own process."""
    samples: dict[str, torch.Tensor] = {}

    def before_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if "first" not in samples:
            samples["first"] = _sample_weights(optimizer)

    def after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        samples["last"] = _sample_weights(optimizer)

    register_optimizer_step_pre_hook(before_step)
    register_optimizer_step_post_hook(after_step)
    flags = [*_COMPARABLE, "--fast_gpu", fast_gpu]
    graph = torch.cuda.CUDAGraph
    with (
        tempfile.TemporaryDirectory() as scratch,
        redirect_stdout(sys.stderr),
        mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay,
    ):
        run_our_trainer(job, Path(scratch), *flags)
        results = json.loads(Path(scratch, "out/all_results.json").read_text())
    update = samples["last"] - samples["first"]
    return Training(results["train_loss"], update.cpu().numpy(), replay.call_count)


def _sample_weights(optimizer: torch.optim.Optimizer) -> torch.Tensor:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    return torch.cat([weight.detach().flatten()[::_SAMPLE_EVERY] for weight in weights])


def compare_training(run: Training, reference: Training, fast_gpu: bool) -> Verdict:
    """Judge a run against fp32's. A `--fast_gpu` run that replayed nothing has shown nothing, and fails."""
    loss_difference = abs(run.loss / reference.loss - 1)
    update_difference = float(np.linalg.norm(run.update - reference.update) / np.linalg.norm(reference.update))
    agrees = loss_difference <= LARGEST_LOSS_DIFFERENCE and update_difference <= LARGEST_UPDATE_DIFFERENCE
    return {
        "passed": agrees and fast_gpu == (run.replays > 0),
        "loss_difference": round(loss_difference, 6),
        "update_difference": round(update_difference, 6),
        "replays": run.replays,
    }


def infer(job: Job) -> np.ndarray:
    """Return our vectors or scores for a job's inputs."""
    return np.asarray(our_predictor(job)(inputs_of(job)))


def compare_inference(outputs: np.ndarray, reference: np.ndarray, precision: str) -> Verdict:
    """Judge outputs in a half precision against fp32's."""
    difference = float(np.abs(outputs - reference).max())
    return {
        "passed": difference <= LARGEST_OUTPUT_DIFFERENCE[precision],
        "largest_difference": round(difference, 6),
    }
