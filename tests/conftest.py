"""Tiny real models with random weights, made here, so that the tests need no network and no data."""

import json
import os
import signal
import tempfile
from collections import namedtuple
from dataclasses import replace

_HOME = tempfile.TemporaryDirectory()
os.environ.update(HF_HOME=_HOME.name, HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
os.environ.pop("HF_TOKEN", None)

import pytest
import torch
from huggingface_hub import constants
from hypothesis import settings
from simulated_gpu.runner import Gpu, run_command, start_server
from simulated_gpu.shim import Unavailable
from tiny import MODEL_TYPES, PAIRS, TEXTS, save_tiny

from hf_pairs.cli import main

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it


class Result(namedtuple("Result", "status out err")):
    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.split("\n") if line]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path_factory.mktemp("assets"))


@pytest.fixture
def cli(capsys):
    def run(*argv):
        capsys.readouterr()
        return Result(main(list(map(str, argv))), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def gpu_server():
    try:
        server = start_server(simulated=not torch.cuda.is_available())
    except Unavailable as reason:
        pytest.skip(f"there is no GPU, and {reason}")
    with server:
        yield server


@pytest.fixture
def gpu(gpu_server):
    """The real GPU if there is one, or else a simulated card that has bf16."""
    if torch.cuda.is_available():
        return Gpu(gpu_server, simulated=False, bf16=torch.cuda.is_bf16_supported(including_emulation=False))
    return Gpu(gpu_server, simulated=True, bf16=True)


@pytest.fixture
def old_gpu(gpu):
    """A card without bf16."""
    if gpu.bf16 and not gpu.simulated:
        pytest.skip("this GPU has bf16")
    return replace(gpu, bf16=False)


@pytest.fixture
def gpu_cli(gpu):
    """As `cli`, on the GPU."""
    return lambda *argv: Result(*gpu.call(run_command, *argv))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny checkpoint of a model type."""
    root = tmp_path_factory.mktemp("models")

    def folder(model_type="bert"):
        if not (root / model_type).exists():
            save_tiny(model_type, root / model_type)
        return str(root / model_type)

    return folder


@pytest.fixture(params=MODEL_TYPES)
def each_type(request, tiny):
    return tiny(request.param)


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "texts.txt").write_text("\n".join(TEXTS))
    (folder / "few.txt").write_text("\n".join(TEXTS[::40]))
    for name, rows in (("pairs", PAIRS[:300]), ("held", PAIRS[300:401])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


@pytest.fixture(scope="session")
def encoder_folder(tiny, files):
    flags = ["--model_name_or_path", tiny(), "--train_file", files / "texts.txt", "--max_steps", 6]
    assert main(list(map(str, ["tsdae", *flags, "--output_dir", files / "encoder"]))) == 0
    return str(files / "encoder")


@pytest.fixture(scope="session")
def classifier_folder(tiny, files):
    flags = ["--model_name_or_path", tiny(), "--train_file", files / "pairs.jsonl", "--learning_rate", 3e-3]
    flags += ["--test_file", files / "held.jsonl", "--threshold", "f1", "--output_dir", files / "classifier"]
    assert main(list(map(str, ["pair-cls", "--architecture", "cross", *flags]))) == 0
    return str(files / "classifier")
