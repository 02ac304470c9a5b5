"""Flags, config files, bad input and the output folder."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import TrainingArguments

from hf_pairs import PairClassifier
from hf_pairs.commands.parsers import VERBS
from hf_pairs.data import writing
from hf_pairs.publishing import export


@pytest.fixture
def pair_cls(cli, tiny, files):
    usual = ["pair-cls", "--model_name_or_path", tiny(), "--train_file", files / "pairs.jsonl", "--max_steps", 2]
    return lambda *flags: cli(*usual, "--architecture", "cross", *flags)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("verb", [[], *([verb] for verb in VERBS)])
def test_help_imports_nothing_heavy(verb):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "hf_pairs", *verb, "--help"], capture_output=True)
    assert done.returncode == 0 and done.stdout.startswith(b"usage: hf-pairs")
    assert b"torch" not in done.stderr and b"transformers" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("tsdae --train_file missing.txt", "No file matches missing.txt"),
        ("tsdae --train_file empty.txt", "empty.txt is empty"),
        ("tsdae --train_file a.csv --text_columns body", "has no column 'body'. Its columns: 'text', 'label'"),
        ("tsdae --train_file a.csv --similarity_file odd.csv", "--similarity_columns"),
        ("tsdae --noise_ratio 1.5", "--noise_ratio is 1.5. Expected 0 or more and below 1"),
        ("tsdae --noise_ratio nan", "--noise_ratio is nan"),
        ("tsdae --recipe best", "Expected one of default, fast, paper"),
        ("tsdae --lerning_rate 1", "--lerning_rate (did you mean --learning_rate?)"),
        ("tsdae --max_steps many", "invalid int value"),
        ("tsdae --lr_scheduler_type wavy", "wavy"),
        ("tsdae --streaming", "--max_steps"),
        ("tsdae --fp16 --use_cpu", "--fp16 needs a GPU"),
        ("tsdae --output_dir a.csv/out", "Can't write to a.csv/out"),
        ("tsdae --push_to_hub --hub_model_id me/model", "needs a Hub token"),
        ("tsdae --resume_from_checkpoint nowhere", "not a whole checkpoint"),
        ("tsdae typo.yaml", "unknown argument --nose"),
        ("tsdae --dataset_name no/such", "Can't load the data set"),
        ("pair-cls --train_file a.csv", "--text_columns"),
        ("pair-cls --threshold often", "--threshold is 'often'"),
        ("pair-cls --positive_label maybe", "['different', 'same']"),
    ],
)
def test_bad_input_is_refused_before_a_model_loads(cli, flags, message):
    Path("empty.txt").touch()
    Path("a.csv").write_text("text,label\nhello there,1\ngood day,0")
    Path("odd.csv").write_text("left,right,grade\nhello there,good day,0")
    Path("typo.yaml").write_text("nose: swap")
    result = cli(*flags.split(), "--model_name_or_path", "no-such-model")
    assert (result.status, result.out) == (2, "") and message in result.err.splitlines()[-1]
    assert not Path("runs").exists()


def test_a_model_that_does_not_fit_is_refused(cli, files, encoder_folder, classifier_folder):
    for verb, model, message in (
        ("predict", "no-such-model", "Can't load the model no-such-model"),
        ("predict", encoder_folder, "is not a pair classifier"),
        ("predict", ".", "a finished model's folder"),
        ("duplicates", classifier_folder, "a sentence encoder is needed"),
    ):
        result = cli(verb, "--model", model, "--input", files / ("pairs.jsonl" if verb == "predict" else "texts.txt"))
        assert result.status == 2 and message in result.err


@pytest.mark.parametrize("verb", ["tsdae", "pair-cls"])
def test_with_no_data_or_folder_each_run_uses_the_sample_and_gets_its_own(cli, tiny, verb):
    runs = [cli(verb, "--model_name_or_path", tiny(), "--max_steps", 1) for _ in range(2)]
    assert "model-written" in runs[0].err and ("before training:" in runs[0].err) == (verb == "tsdae")
    first, second = (Path(run.json["output_dir"]) for run in runs)
    assert first != second and json.loads((first / "all_results.json").read_text())["train_samples_per_second"] > 0


@pytest.mark.parametrize("name", ["run.json", "run.yaml"])
def test_a_config_file_holds_flags_and_later_flags_win(cli, tiny, files, name):
    config = {"model_name_or_path": tiny(), "train_file": str(files / "pairs.jsonl"), "max_steps": 1, "symmetric": True}
    config |= {"text_columns": ["sentence2", "sentence1"], "output_dir": "out", "threshold": 0.2, "save_strategy": "no"}
    config["architecture"] = "cross"
    as_yaml = "".join(f"{key}: {value}\n" for key, value in config.items())
    Path(name).write_text(json.dumps(config) if name.endswith("json") else as_yaml)
    assert cli("pair-cls", name, "--threshold", 0.3).json["threshold"] == 0.3
    assert PairClassifier.from_pretrained("out").config.symmetric


def test_a_finished_model_is_replaced_only_when_asked(pair_cls):
    pair_cls("--output_dir", "out", "--pooling", "mean", "--save_steps", 1)
    Path("out/mine.txt").write_text("mine")
    before = contents("out")
    for flags in ([], ["--resume_from_checkpoint", "last"]):
        assert "--overwrite_output_dir" in pair_cls("--output_dir", "out", *flags).err and contents("out") == before
    assert pair_cls("--output_dir", "out", "--overwrite_output_dir").status == 0
    assert Path("out/mine.txt").exists() and [path for path in Path("out").iterdir() if path.is_dir()] == []
    assert not Path("out/modules.json").exists()


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_full_disk_during_export_leaves_the_earlier_model_whole(pair_cls, monkeypatch):
    pair_cls("--output_dir", "out")
    before = contents("out")
    monkeypatch.setattr(export, "save_file", full_disk)
    for folder in ("out", "new"):
        result = pair_cls("--output_dir", folder, "--overwrite_output_dir", "--seed", 1)
        assert result.status == 1 and "No space left" in result.err
    assert contents("out") == before and contents("new") == {}


def test_a_failed_prediction_leaves_no_partial_file(cli, classifier_folder, files, monkeypatch):
    Path("out.jsonl").write_text("earlier")
    monkeypatch.setattr(writing, "to_json", lambda row: full_disk() if row["id"] == 50 else "{}")
    assert (
        cli("predict", "--model", classifier_folder, "--input", files / "pairs.jsonl", "--output", "out.jsonl").status
        == 1
    )
    assert contents(".") == {Path("out.jsonl"): b"earlier"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("predict --input a.csv --output ./a.csv", "both --output and an input"),
        ("predict --input *.csv --output a.csv", "both --output and an input"),
        ("search --corpus a.csv --query_file b.csv --output b.csv", "both --output and an input"),
        ("duplicates --input a.csv --output c.csv --groups c.csv", "both --groups and --output"),
        ("duplicates --input a.csv --groups c.xls", "rows go to a .jsonl"),
        ("duplicates --input a.csv --output b.csv/c.csv", "b.csv is not a folder"),
        ("duplicates --input a.csv --to_label 0", "a whole number of 1 or more"),
        ("evaluate --input a.csv --output .", "is a folder"),
        ("encode --input a.csv --output c.csv", "writes a .npy file"),
    ],
)
def test_a_bad_output_is_refused_before_any_work(cli, flags, message):
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("text,text_a,text_b\nx,y,z")
    before, result = contents("."), cli(*flags.split(), "--model", "no-such-model")
    assert result.status == 2 and message in result.err and contents(".") == before


def test_a_column_that_first_appears_late_is_kept(cli, classifier_folder):
    rows = [{"text_a": "a", "text_b": "b"}] * 1200
    Path("a.jsonl").write_text("\n".join(map(json.dumps, [*rows, rows[0] | {"note": "kept"}])))
    cli("predict", "--model", classifier_folder, "--input", "a.jsonl", "--output", "a.csv")
    assert Path("a.csv").read_text().splitlines()[-1].startswith("a,b,kept,")


def test_a_loss_that_stays_nan_stops_the_run_and_exports_nothing(pair_cls):
    result = pair_cls("--output_dir", "out", "--learning_rate", 1e30, "--max_steps", 200, "--warmup_steps", 0)
    assert result.status == 1 and "--learning_rate" in result.err and contents("out") == {}
    assert int(result.err.partition("at step ")[2].partition(",")[0]) < 10


@pytest.mark.parametrize("verb", ["tsdae", "pair-cls"])
@pytest.mark.parametrize("flags", [("--num_train_epochs", 0), ("--max_steps", 1)])
def test_the_smallest_runs_finish(cli, tiny, verb, flags):
    Path("a.csv").write_text("text_a,text_b,label\nmy,order,1\nis,late,0\nmy,card,1\n")
    assert cli(verb, "--model_name_or_path", tiny(), "--train_file", "a.csv", *flags).json["eval_loss"] > 0


def test_running_out_of_memory_names_the_flags_that_help(pair_cls, monkeypatch):
    monkeypatch.setattr(PairClassifier, "logits", lambda *_: torch.empty(2**55))
    result = pair_cls()
    assert result.status == 1 and "--gradient_accumulation_steps" in result.err


def test_trainers_own_reporting_works(pair_cls):
    assert pair_cls("--output_dir", "out", "--report_to", "tensorboard").status == 0
    assert any(b"train/loss" in path.read_bytes() for path in Path("out").rglob("events.*"))


@pytest.mark.skipif(not hasattr(TrainingArguments, "activation_checkpointing"), reason="this transformers lacks it")
def test_activation_checkpointing_gives_the_same_result_or_a_refusal(pair_cls, cli, tiny):
    assert pair_cls("--activation_checkpointing", "true").json["eval_loss"] == pair_cls().json["eval_loss"]
    assert "--recipe fast" in cli("tsdae", "--model_name_or_path", tiny(), "--activation_checkpointing", "true").err
