"""What this machine can do, found without importing torch wherever that is safe."""

import os
import platform
import re
import sys
from functools import cache
from glob import glob
from importlib.metadata import version
from pathlib import Path

# What Linux shows for the accelerators of NVIDIA, AMD, Intel and others, and for any under WSL.
_ACCELERATOR_FILES = ("/dev/nv[ihg]*", "/dev/kfd", "/dev/dri/render*", "/dev/accel*", "/dev/dxg")
_INT8_FLAGS = re.compile(r"\b(avx512_vnni|avx_vnni|asimddp)\b")


def device_name(asked: str | None) -> str:
    """The name of the device that a model runs on, if the user has `asked` for this one or for none."""
    if asked == "cpu" or (asked is None and not _may_have_accelerator()):
        return "cpu"

    from hf_pairs.inference.devices import choose_device

    return str(choose_device(asked or choose_device(None)))


@cache
def has_int8_instructions() -> bool:
    """Whether the CPU is known to multiply and add 8-bit integers in one step, as with VNNI."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    description = Path("/proc/cpuinfo")
    return description.exists() and bool(_INT8_FLAGS.search(description.read_text()))


def thread_count() -> int:
    """How many threads may compute: as many as OMP_NUM_THREADS says, or one for each core that we may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _may_have_accelerator() -> bool:
    if "torch" in sys.modules:  # which then answers at no cost
        return True
    if version("torch").endswith("+cpu"):
        return False
    return sys.platform != "linux" or any(map(glob, _ACCELERATOR_FILES))
