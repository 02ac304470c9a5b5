import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import accelerate
import pytest
import ranks
import torch
from packaging.version import Version
from tiny import TEXTS, assert_same

from hf_pairs import InputError, TsdaeArguments, TsdaeModel, TsdaeTrainer
from hf_pairs.training import arguments

GLOO = {"GLOO_SOCKET_IFNAME": "lo", "ACCELERATE_USE_CPU": "true"}


def launcher():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--main_process_ip", "127.0.0.1", "--main_process_port", str(free.getsockname()[1])]
    return [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2", *address]


def test_two_processes_at_batch_4_equal_one_at_batch_8(tiny):
    subprocess.run([*launcher(), ranks.__file__, tiny()], env=os.environ | GLOO, check=True, timeout=400)
    first, second = (torch.load(f"rank-{rank}.pt") for rank in (0, 1))
    for name in ranks.RUNS:
        (weights, results), (expected, alone) = first[name], ranks.train(name, tiny(), "one")
        assert_same(weights, second[name][0], 0)
        assert_same(weights, expected, 2e-5)
        assert results["eval_loss"] == pytest.approx(alone["eval_loss"], abs=1e-4)
    assert results["test_samples"] == len(Path("two/pairs/predictions.jsonl").read_text().splitlines()) == 101
    assert first["siamese"][1]["beats_baseline"]  # or both runs would have ended on the starting weights
    assert_same(first["resumed"][0], first["default"][0], 1e-6)
    assert_same(first["compiled"][0], second["compiled"][0], 0)
    assert_same(first["compiled"][0], first["fast"][0], 2e-5)
    if Version(accelerate.__version__) >= Version("1.16"):  # older ones join the processes unaided
        assert "different gradients" in first["unjoined"] and first["unjoined"] == second["unjoined"]
    assert not Path("two/written-by-another-rank").exists()


def test_two_machines_train_one_model(tiny, files):
    launch, script = launcher(), Path(__file__).parents[1] / "run_tsdae.py"
    flags = ["--model_name_or_path", tiny(), "--train_file", files / "texts.txt", "--max_steps", "3"]
    machines = [
        subprocess.Popen(
            [*launch, "--num_machines", "2", "--machine_rank", rank, script, *flags],
            env=os.environ | GLOO,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        outputs = [machine.communicate(timeout=300)[0] for machine in machines]
    finally:
        for machine in machines:
            machine.terminate()
    assert [machine.returncode for machine in machines] == [0, 0] and "output_dir" not in outputs[1]
    (folder,) = Path("runs").iterdir()
    assert (
        json.loads(outputs[0])["output_dir"] == str(folder)
        and "| batch_size | `128` |" in (folder / "README.md").read_text()
    )


EXITS_AHEAD_OF_GLOO = """
import atexit, sys, time, torch
from torch import distributed

def exchange_and_hold_the_gil():
    sys.setswitchinterval(60)
    distributed.all_reduce(torch.ones(10**7), async_op=True)
    end = time.monotonic() + 0.3
    while time.monotonic() < end:
        pass

distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
{start}
atexit.register(exchange_and_hold_the_gil)
"""


@pytest.mark.parametrize(
    "start",
    [
        "from hf_pairs import TsdaeArguments; TsdaeArguments(output_dir='out', use_cpu=True)",
        "from hf_pairs.inference.processes import Team; Team()",
    ],
    ids=["training", "inference"],
)
def test_a_process_that_exits_straight_after_an_exchange_is_not_aborted(start):
    program = EXITS_AHEAD_OF_GLOO.format(start=start)
    ended = subprocess.run([sys.executable, "-c", program], env=os.environ | GLOO, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def test_processes_that_would_each_train_alone_are_refused(monkeypatch):
    monkeypatch.setattr(arguments.os, "environ", os.environ.copy() | {"WORLD_SIZE": "2"})
    monkeypatch.setattr(TsdaeArguments, "device", torch.device("cpu"))
    monkeypatch.setattr(TsdaeArguments, "world_size", 1)
    with pytest.raises(InputError, match="each would train alone"):
        TsdaeArguments(output_dir="out")


def test_several_gpus_in_one_process_are_not_handed_to_data_parallel(tiny, caplog, monkeypatch):
    args = TsdaeArguments(output_dir="out", per_device_train_batch_size=4)
    args._n_gpu = 2
    monkeypatch.setattr(TsdaeArguments, "of", lambda same: same)
    trainer = TsdaeTrainer(TsdaeModel.from_encoder(tiny()), args, TEXTS)
    assert (trainer.args.n_gpu, trainer.args.train_batch_size) == (1, 4)
    assert "accelerate launch --multi_gpu --num_processes 2" in caplog.text
