"""Running a measured process, and recording results with the machine that gave them."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import psutil

RESULTS = Path(__file__).with_name("results")
BERT, ALBERT = "google-bert/bert-base-uncased", "albert/albert-base-v2"
MINILM, TINY = "sentence-transformers/all-MiniLM-L6-v2", "google/bert_uncased_L-2_H-128_A-2"


class Run(NamedTuple):
    output: str
    seconds: float
    peak_gb: float  # the process's own memory, without the files that it maps


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("data", type=Path, help="the folder of data sets that docs/benchmarks.md describes")
    return flags


def python(*argv: Any, **environment: str) -> Run:
    """Run Python with these arguments, and return what it prints."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([sys.executable, *map(str, argv)], stdout=output, env=os.environ | environment)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return Run(output.read(), round(time.perf_counter() - start, 1), round(peak / 1e9, 2))


def hf_pairs(*argv: Any, **environment: str) -> Run:
    return python("-m", "hf_pairs", *argv, **environment)


def read_rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def record(benchmark: str, name: str, result: dict[str, Any]) -> None:
    """Print a result, and put it in the benchmark's file in place of an earlier one of that name."""
    import torch

    cpu = torch.cpu.get_capabilities()
    processor = f"{cpu['cpu_name']}, {os.cpu_count()} cores" + ", AVX-512 bf16" * cpu.get("avx512_bf16", False)
    packages = ("hf-pairs", "torch", "transformers", "sentence-transformers")
    machine = {
        "hardware": torch.cuda.get_device_name() if torch.cuda.is_available() else processor,
        "versions": ", ".join(f"{package} {version(package)}" for package in packages),
    }
    print(name, json.dumps(result), flush=True)
    path = RESULTS / f"{benchmark}.json"
    RESULTS.mkdir(exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(results | {name: result | machine}, indent=1) + "\n")
