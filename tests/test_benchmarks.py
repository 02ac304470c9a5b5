"""The GPU benchmark, rehearsed on tiny models, and the clock and judges that it rests on."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import agreement, common, jobs
from benchmarks import gpu as benchmark


def rehearse():
    common.RESULTS = Path("results")
    return benchmark.main(["--small"])


def test_the_rehearsal_checks_and_times_everything(gpu):
    status = gpu.call(rehearse)
    record = json.loads(Path("results/gpu-small.json").read_text())
    assert (status, record["summary"]["failed"]) == (0, [])
    best = "bf16" if gpu.bf16 else "fp16"
    for task in jobs.MODELS:
        assert record[f"check {task}, fp16"]["passed"] and record[f"check {task}, {best}"]["passed"]
    for task in ("tsdae", "pairs"):
        assert record[f"check {task}, {best}, --fast_gpu"]["replays"] > 0
    races = [result for result in record.values() if "ratio" in result]
    assert [len(race["runs"]) for race in races] == [3, 3, 2, 2]
    assert all(turn["per_second"] > 0 for race in races for turn in race["runs"].values())
    assert ("Simulated" in record["summary"]["hardware"]) == gpu.simulated


@pytest.mark.parametrize(
    ("loss", "update", "replays", "passed"),
    [
        (2.0, [1, 2], 5, True),
        (2.2, [1, 2], 5, False),
        (np.nan, [1, 2], 5, False),
        (2.0, [2, -1], 5, False),
        (2.0, [2, 4], 5, False),
        (2.0, [1, 2], 0, False),
    ],
)
def test_a_run_that_differs_or_replays_nothing_fails_its_check(loss, update, replays, passed):
    reference = agreement.Training(2.0, np.array([1.0, 2.0]), 0)
    run = agreement.Training(loss, np.array(update, float), replays)
    assert agreement.compare_training(run, reference, fast_gpu=True)["passed"] is passed


def tick_at(clock, times, monkeypatch):
    for time in times:
        monkeypatch.setattr(jobs.time, "perf_counter", lambda time=time: time)
        clock.tick()


def test_the_clock_leaves_out_the_warm_up(monkeypatch):
    clock = jobs.StepClock(jobs.Job("pairs", count=3, batch=10, warm_up=2))
    tick_at(clock, [50, 100, 102, 104, 106], monkeypatch)
    assert clock.examples_per_second == 5


def test_the_clock_ends_a_slow_run_early(monkeypatch):
    clock = jobs.StepClock(jobs.Job("pairs", count=100, batch=10, warm_up=100, phase_seconds=3))
    with pytest.raises(jobs.TimeUp):
        tick_at(clock, [50, 100, 102, 104], monkeypatch)
    assert clock.examples_per_second == 5
