"""A run loses nothing: not the user's files, not its input, and not its own work."""

import os
import signal
import threading
from pathlib import Path

import pytest
from safetensors.torch import load_file
from tiny import assert_same

from hf_pairs import PairTrainer, TsdaeTrainer
from hf_pairs.training import callbacks, folders, saving
from hf_pairs.training.checkpoints import checkpoints, is_whole

LAST = ["--resume_from_checkpoint", "last"]
OVERWRITE = ["--overwrite_output_dir"]


@pytest.fixture
def train(cli, tiny, files):
    def run(*flags, verb="pair-cls"):
        data = files / ("texts.txt" if verb == "tsdae" else "pairs.jsonl")
        usual = ["--model_name_or_path", tiny(), "--train_file", data, "--max_steps", 3, "--output_dir", "out"]
        return cli(verb, *usual, *flags)

    return run


def contents(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def put(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")


@pytest.mark.parametrize("flags", [[], LAST, OVERWRITE])
@pytest.mark.parametrize("name", ["README.md", "report.html", "config.json", "checkpoint-2/model.safetensors"])
def test_a_file_of_the_users_that_is_in_the_way_stops_the_run_at_once(train, name, flags):
    put(f"out/{name}")
    result = train(*flags, "--model_name_or_path", "no-such-model")
    assert result.status == 2 and name.partition("/")[0] in result.err and contents() == {Path("out", name): b"mine"}


def test_the_users_other_files_outlive_rotation_and_overwriting(train):
    names = ["out/vocab.txt", "out/checkpoint-best/model.safetensors", "out/checkpoint-1/notes.txt"]
    for name in names:
        put(name)
    assert train(*LAST, "--save_steps", 1, "--save_total_limit", 1).status == 0
    assert [path.name for path in checkpoints("out")] == ["checkpoint-3"]
    put("out/checkpoint-3/notes.txt")
    assert train(*OVERWRITE).status == 0 and not checkpoints("out")
    assert {Path(name).read_text() for name in [*names, "out/checkpoint-3/notes.txt"]} == {"mine"}


def test_overwriting_never_deletes_the_start_or_the_input(train, files):
    train("--save_steps", 3, "--test_file", files / "held.jsonl")
    before = contents()
    for flags in (["--model_name_or_path", "out/checkpoint-3"], ["--train_file", "out/*.jsonl"]):
        result = train(*OVERWRITE, *flags)
        assert result.status == 2 and "would delete it" in result.err and contents() == before
    assert train(*OVERWRITE, "--model_name_or_path", "out").status == 0


def test_a_second_run_on_a_folder_is_refused_at_its_start(train, monkeypatch):
    found, finish = [], PairTrainer.after_training

    def start_another(trainer):
        another = threading.Thread(target=lambda: found.append(train(*OVERWRITE, "--train_file", "missing.csv")))
        another.start()
        another.join()
        finish(trainer)

    monkeypatch.setattr(PairTrainer, "after_training", start_another)
    assert train().status == 0
    assert found[0].status == 2 and "Another run is using out" in found[0].err
    with folders.claimed(Path("out")):
        pass
    assert not list(Path("out").glob("*.lock"))


def signalling(function, number):
    def signalled(*arguments, **options):
        os.kill(os.getpid(), number)
        return function(*arguments, **options)

    return signalled


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("verb", "owner", "phase"),
    [("tsdae", TsdaeTrainer, "after_training"), ("pair-cls", PairTrainer, "_record"), ("pair-cls", saving, "export")],
)
def test_a_signal_after_the_last_step_leaves_the_finished_model(train, monkeypatch, verb, owner, phase, number):
    train("--output_dir", "unbroken", verb=verb)
    monkeypatch.setattr(owner, phase, signalling(getattr(owner, phase), number))
    result = train(verb=verb)
    assert result.status == 130 and "The finished model is in out" in result.err
    assert sorted(os.listdir("out")) == sorted(os.listdir("unbroken"))
    assert_same(load_file("out/model.safetensors"), load_file("unbroken/model.safetensors"), 0)


def test_a_signal_before_the_first_step_leaves_nothing(train, monkeypatch):
    monkeypatch.setattr(TsdaeTrainer, "before_training", signalling(TsdaeTrainer.before_training, signal.SIGTERM))
    assert train(verb="tsdae").status == 130 and not Path("out").exists()


def test_a_long_run_has_a_checkpoint_from_its_last_step_until_it_is_exported(train, monkeypatch):
    seen, export = [], saving.export
    monkeypatch.setattr(callbacks, "_SECONDS_WORTH_A_LAST_CHECKPOINT", 0)
    monkeypatch.setattr(
        saving, "export", lambda *what: seen.append(is_whole(Path("out/checkpoint-3"))) or export(*what)
    )
    assert train().status == 0 and seen == [True] and not checkpoints("out")


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt", "rng_state.pth", "run.json", "run.safetensors"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, path.stat().st_size // 2)])
def test_last_falls_back_past_a_damaged_checkpoint(train, name, damage):
    train("--save_steps", 1)
    unbroken = load_file("out/model.safetensors")
    damage(Path("out/checkpoint-3", name))
    result = train("--save_steps", 1, *LAST, *OVERWRITE)
    assert "checkpoint-3 is damaged" in result.err and "Resuming from out/checkpoint-2" in result.err
    assert_same(load_file("out/model.safetensors"), unbroken, 0)


def test_other_similarity_data_is_refused_when_resuming(train, files):
    similarity = ["--similarity_file", files / "held.jsonl"]
    train("--save_steps", 2, *similarity, verb="tsdae")
    resume = ["--output_dir", "new", "--resume_from_checkpoint", "out/checkpoint-2"]
    for changed in ([], ["--similarity_file", files / "pairs.jsonl"]):
        result = train(*resume, *changed, verb="tsdae")
        assert result.status == 2 and "similarity_data was" in result.err and "Training for" not in result.err
    assert train(*resume, *similarity, verb="tsdae").status == 0


def test_a_resumed_run_keeps_its_positive_label(train, files):
    Path("a.jsonl").write_text((files / "pairs.jsonl").read_text().replace('"yes"', '"cat"').replace('"no"', '"dog"'))
    train("--train_file", "a.jsonl", "--save_steps", 2, "--positive_label", "cat")
    assert train("--train_file", "a.jsonl", *LAST, *OVERWRITE).json["positive_label"] == "cat"


@pytest.mark.parametrize("verb", ["tsdae", "pair-cls"])
def test_a_redirected_log_has_lines_and_no_bars(train, monkeypatch, verb):
    monkeypatch.setattr(callbacks, "_SECONDS_BETWEEN_LOG_LINES", 0)
    log = train(verb=verb).err
    assert "Step 2 of 3: loss" in log and "\r" not in log and "%|" not in log
