"""Running a measured process, and recording results with the machine that gave them."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

RESULTS = Path(__file__).with_name("results")

ALBERT = "albert/albert-base-v2"
BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TINY = "google/bert_uncased_L-2_H-128_A-2"

_PACKAGES = ("hf-pairs", "torch", "transformers", "sentence-transformers")
_POLL_SECONDS = 0.05

Row = dict[str, Any]


class Run(NamedTuple):
    """What a process printed, and what it cost."""

    output: str
    seconds: float
    peak_gb: float  # the process's own memory, without the files that it maps


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser that takes the folder of data sets."""
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("data", type=Path, help="the folder of data sets that docs/benchmarks.md describes")
    return flags


def python(*argv: object, **environment: str) -> Run:
    """Run Python with these arguments, and these variables added to its environment."""
    command = [sys.executable, *map(str, argv)]
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, env=os.environ | environment)
        peak_bytes = _peak_memory_until_exit(process)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Run(output.read(), round(seconds, 1), round(peak_bytes / 1e9, 2))


def hf_pairs(*argv: object, **environment: str) -> Run:
    """Run an `hf-pairs` command, as `python` does."""
    return python("-m", "hf_pairs", *argv, **environment)


def _peak_memory_until_exit(process: subprocess.Popen[bytes]) -> int:
    import psutil  # from the dev extra, which benchmarks.gpu does without

    peak = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory = psutil.Process(process.pid).memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(_POLL_SECONDS)
    return peak


def read_rows(path: Path) -> list[Row]:
    """Read a JSON Lines file."""
    lines = path.read_text(encoding="utf-8").split("\n")
    return [json.loads(line) for line in lines if line]


def write_rows(path: Path, rows: Iterable[Row]) -> Path:
    """Write a JSON Lines file, and return its path."""
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def record(benchmark: str, name: str, result: Mapping[str, object]) -> None:
    """Print a result, and put it in the benchmark's file in place of an earlier one of that name."""
    print(name, json.dumps(result), flush=True)
    path = RESULTS / f"{benchmark}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    versions = ", ".join(f"{package} {version(package)}" for package in _PACKAGES)
    results[name] = {**result, "hardware": _hardware(), "versions": versions}
    RESULTS.mkdir(exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")


def _hardware() -> str:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    cpu = torch.cpu.get_capabilities()
    parts = [cpu["cpu_name"], f"{os.cpu_count()} cores"]
    if cpu.get("avx512_bf16"):
        parts.append("AVX-512 bf16")
    return ", ".join(parts)
