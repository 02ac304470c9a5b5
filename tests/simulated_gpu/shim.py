"""Building and loading shim.cpp. torch asks only once whether CUDA exists, so nothing here imports it."""

import ctypes
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".cpp")
BUILD_FOLDER = Path(__file__).parents[2] / "build"


class Unavailable(Exception):
    """Says why the device can't be simulated on this machine."""


def build() -> Path:
    """Return the compiled shim for the installed torch, compiling it the first time."""
    torch = Path(importlib.util.find_spec("torch").origin).parent
    if sys.platform != "linux":
        raise Unavailable("the simulated GPU needs Linux")
    if (torch / "lib/libtorch_cuda.so").exists():
        raise Unavailable("the simulated GPU needs a CPU-only build of torch, and this one is built for CUDA")
    inputs = SOURCE.read_bytes() + bytes(torch) + (torch / "version.py").read_bytes()
    library = BUILD_FOLDER / f"simulated_gpu-{hashlib.sha256(inputs).hexdigest()[:12]}.so"
    if not library.exists():
        _compile(torch, library)
    return library


def _compile(torch: Path, library: Path) -> None:
    if not shutil.which("g++"):
        raise Unavailable("the simulated GPU needs g++")
    library.parent.mkdir(exist_ok=True)
    unfinished = library.with_suffix(f".{os.getpid()}")  # test processes may build side by side
    command = ["g++", "-std=c++20", "-shared", "-fPIC", SOURCE, "-o", unfinished]
    command += [f"-I{torch}/include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib"]
    done = subprocess.run([*command, "-lc10", "-ltorch_cpu"], capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"the simulated GPU doesn't compile against this torch:\n{done.stderr[-2000:]}")
    unfinished.replace(library)


def simulate() -> None:
    """Give this process the simulated device."""
    if "torch" in sys.modules:
        raise RuntimeError("The device must be simulated before torch is imported.")
    ctypes.CDLL(str(build()))
    from .runtime import install

    install()
