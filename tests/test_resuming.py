import multiprocessing
import os
import random
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest
from safetensors.torch import load_file
from tiny import assert_same

from hf_pairs.cli import main
from hf_pairs.training.checkpoints import checkpoints, is_whole

# Forked from a server that has imported everything, so that a restart takes a moment.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["hf_pairs.commands.tsdae", "hf_pairs.commands.pair_cls", __name__])


def run_logged(argv, folder):
    os.chdir(folder)
    os.setsid()  # a process group of its own, as a terminal or a scheduler gives it
    with open("log.txt", "w") as log:
        os.dup2(log.fileno(), 2)
        sys.exit(main(argv))


def start(*argv):
    process = PROCESSES.Process(target=run_logged, args=(list(map(str, argv)), os.getcwd()))
    process.start()
    return process


def wait_for_checkpoint_after(step, process):
    while not (found := [path for path in checkpoints("out") if int(path.name.partition("-")[2]) > step]):
        assert process.is_alive(), Path("log.txt").read_text()
        time.sleep(0.001)
    return found[0]


def weights(folder):
    return load_file(f"{folder}/model.safetensors") | load_file(f"{folder}/hf_pairs.safetensors")


@pytest.fixture(params=["tsdae", "pair-cls"])
def command(request, tiny, files):
    own = {
        "tsdae": ["--train_file", files / "texts.txt", "--anchor", 1, "--similarity_file", files / "held.jsonl"],
        "pair-cls": ["--train_file", files / "pairs.jsonl", "--architecture", "cross", "--symmetric"],
    }[request.param]
    usual = ["--per_device_train_batch_size", 16, "--gradient_accumulation_steps", 2, "--learning_rate", 1e-3]
    return [request.param, "--model_name_or_path", tiny(), *own, *usual, "--max_steps", 200, "--eval_steps", 32]


def test_twenty_kills_end_on_the_weights_of_an_unbroken_run(command, cli):
    unbroken = cli(*command, "--output_dir", "unbroken").json
    flags = [*command, "--output_dir", "out", "--save_steps", 2, "--resume_from_checkpoint", "last"]
    generator, step, half_written = random.Random(0), 0, 0
    for _ in range(20):
        process = start(*flags)
        wait_for_checkpoint_after(step + 2, process)
        time.sleep(generator.choice([0.003, 0.06]) * generator.random())
        process.kill()
        process.join()
        half_written += not all(map(is_whole, checkpoints("out")))
        step = int(next(filter(is_whole, reversed(checkpoints("out")))).name.partition("-")[2])
    resumed = cli(*flags)
    assert half_written >= 3 and f"checkpoint-{step}" in resumed.err and len(checkpoints("out")) == 2
    assert_same(weights("out"), weights("unbroken"), 0)
    assert resumed.json["eval_loss"] == unbroken["eval_loss"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_the_command_that_resumes(command, cli, number):
    process = start(*command, "--output_dir", "out", "--checkpoint_minutes", 0.002, "--hub_token", "hf_secret")
    wait_for_checkpoint_after(0, process)
    os.kill(process.pid, number)
    process.join()
    log = Path("log.txt").read_text()
    assert process.exitcode == 130 and not Path("out/config.json").exists()
    assert not any(b"hf_secret" in path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert "--resume_from_checkpoint last" in cli(*command, "--output_dir", "out").err

    resume = shlex.split(log.splitlines()[-1])[1:]
    assert "learning_rate was 0.001 and is 0.5" in cli(*resume, "--learning_rate", 0.5).err
    Path("other").with_suffix(command[4].suffix).write_text(command[4].read_text().replace("order", "parcel"))
    assert "data was" in cli(*resume, "--train_file", "other.*").err
    assert cli(*resume).status == cli(*command, "--output_dir", "unbroken").status == 0
    assert_same(weights("out"), weights("unbroken"), 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_process_group_saves_with_loader_workers_too(command, number):
    workers = ["--dataloader_num_workers", 2, "--dataloader_persistent_workers", "--eval_steps", 1000]
    workers += ["--dataloader_multiprocessing_context", "fork"]
    process = start(*command, *workers, "--max_steps", 1000, "--output_dir", "out", "--save_steps", 5)
    wait_for_checkpoint_after(0, process)
    os.killpg(process.pid, number)
    process.join(60)
    log = Path("log.txt").read_text()
    assert process.exitcode == 130, log
    step = log.partition("Stopped at step ")[2].partition(",")[0]
    assert is_whole(Path(f"out/checkpoint-{step}"))


def test_resuming_after_the_last_step_takes_no_further_one(command, cli):
    flags = [*command, "--max_steps", 3, "--save_steps", 3, "--lr_scheduler_type", "constant"]
    cli(*flags, "--output_dir", "unbroken")
    assert cli(*flags, "--output_dir", "out", "--resume_from_checkpoint", "unbroken/checkpoint-3").status == 0
    assert_same(weights("out"), weights("unbroken"), 0)


def test_another_programs_checkpoints_are_left_alone(command, cli):
    Path("out/checkpoint-7").mkdir(parents=True)
    Path("out/checkpoint-7/trainer_state.json").write_text('{"global_step": 7}')
    for flags in ([], ["--resume_from_checkpoint", "last"]):
        assert cli(*command, "--output_dir", "out", *flags).status == 2 and checkpoints("out")


def test_a_streamed_run_resumes_exactly(tiny, files, cli):
    flags = ["tsdae", "--model_name_or_path", tiny(), "--train_file", files / "texts.txt", "--streaming", "--anchor", 1]
    flags += ["--max_steps", 9, "--save_steps", 5]
    cli(*flags, "--output_dir", "unbroken")
    assert cli(*flags, "--output_dir", "out", "--resume_from_checkpoint", "unbroken/checkpoint-5").status == 0
    assert_same(weights("out"), weights("unbroken"), 0)
