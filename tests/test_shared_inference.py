"""Commands under `accelerate launch`. As a script, this is what each process runs."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from tiny import TEXTS

from hf_pairs.cli import main
from hf_pairs.inference.backends import packed
from hf_pairs.inference.backends.shared import own_device
from hf_pairs.inference.converted.session import Session
from hf_pairs.inference.processes import shared_among_processes


def run_commands(commands):
    """Each one's status, and how many inputs this process gave to a model for it."""
    counts, run_session, run_batches = [], Session.run, packed.run_batches

    def counted_session(self, sequences, bar):
        counts[-1] += len(sequences)
        return run_session(self, sequences, bar)

    def counted_batches(model, run, collate, lengths, bar):
        counts[-1] += len(lengths)
        return run_batches(model, run, collate, lengths, bar)

    statuses = []
    with patch.object(Session, "run", counted_session), patch.object(packed, "run_batches", counted_batches):
        for argv in commands:
            counts.append(0)
            statuses.append(main(argv))
    return statuses, counts


def test_two_processes_share_the_work_and_one_writes(files, encoder_folder, classifier_folder):
    from test_processes import GLOO, launcher

    def commands(folder):
        Path(folder).mkdir()
        texts = ["--model", encoder_folder, "--input", str(files / "texts.txt")]
        pairs = ["--model", classifier_folder, "--input", str(files / "held.jsonl")]
        tables = ["--left", "left.txt", "--right", "right.txt"]
        return [
            ["encode", *texts, "--output", f"{folder}/fp32.npy"],
            ["encode", *texts, "--output", f"{folder}/int8.npy", "--precision", "int8"],
            ["predict", *pairs, "--output", f"{folder}/predicted.jsonl"],
            ["duplicates", *texts, "--groups", f"{folder}/groups.csv", "--precision", "int8"],
            ["link", *texts[:2], *tables, "--output", f"{folder}/links.csv", "--precision", "int8"],
            ["encode", *texts[:2], "--input", "missing.txt", "--output", f"{folder}/never.npy"],
            ["encode", *texts[:2], "--input", "one.txt", "--output", f"{folder}/one.npy"],
        ]

    Path("one.txt").write_text("Where is my card?")
    for side, ending in (("left", " Thanks"), ("right", " Thank you")):
        Path(f"{side}.txt").write_text("\n".join(text + ending for text in TEXTS[:100]))
    statuses, counts = run_commands(commands("one"))
    environment = os.environ | GLOO | {"HF_ASSETS_CACHE": str(Path("assets").resolve())}
    subprocess.run([*launcher(), __file__, json.dumps(commands("two"))], env=environment, check=True, timeout=300)

    first, second = (json.loads(Path(f"rank-{rank}.json").read_text()) for rank in (0, 1))
    assert statuses == first[0] == [0, 0, 0, 0, 0, 2, 0] and second[0] == [0] * 7
    for alone, own, helped in list(zip(counts, first[1], second[1], strict=True))[:5]:
        assert own + helped == alone and helped > alone / 3
    assert sorted(os.listdir("one")) == sorted(os.listdir("two"))
    for name in ("int8.npy", "groups.csv", "links.csv", "one.npy"):
        assert Path("one", name).read_bytes() == Path("two", name).read_bytes()
    np.testing.assert_allclose(np.load("two/fp32.npy"), np.load("one/fp32.npy"), atol=1e-5)
    lines = (Path(folder, "predicted.jsonl").read_text().splitlines() for folder in ("one", "two"))
    for alone, together in zip(*lines, strict=True):
        assert json.loads(together) == pytest.approx(json.loads(alone), abs=1e-5)


def test_without_a_launcher_this_process_runs_the_command():
    with shared_among_processes() as runs_command:
        assert runs_command


@pytest.mark.parametrize(
    ("asked", "first", "expected"),
    [(None, "cuda:0", "cuda:1"), ("cuda", "cuda:0", "cuda:1"), ("cuda:0", "cuda:0", "cuda:0"), (None, "cpu", "cpu")],
)
def test_each_process_takes_a_gpu_of_its_own(monkeypatch, asked, first, expected):
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    assert own_device(asked, first) == expected


if __name__ == "__main__":
    Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(run_commands(json.loads(sys.argv[1]))))
