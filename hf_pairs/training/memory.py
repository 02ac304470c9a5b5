"""Memory during training: keeping it at hand, and running out of it."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hf_pairs.errors import RunError, setting

# oneDNN keeps a compiled kernel for each of the last 1,024 shapes. Packed batches seldom repeat one, and those kernels
# break the heap up: bert-base grew by gigabytes. The sizes are read once, at first use, so they are set on import.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_USUAL_MMAP_MAX = 65_536
_HIGHEST_MMAP_THRESHOLD = 32 * 2**20


@contextmanager
def reusing_freed_memory(enabled: bool, sparingly: bool = False) -> Iterator[None]:
    """While open, and if `enabled`, keep freed memory for the next step.

    glibc hands each large tensor back to the system, and a step then spends a fifth of its time on page faults.
    `sparingly`, the few tensors of a vocabulary's size still go back. That costs a tenth of a large step's time, and
    saves the gigabyte that they would leave in gaps.
    """
    if not (enabled and platform.libc_ver()[0] == "glibc"):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _HIGHEST_MMAP_THRESHOLD)
    libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX if sparingly else 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # After any `mallopt`, glibc no longer raises its thresholds as it sees large blocks freed.
        # So they are left where that would have taken them.
        libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _HIGHEST_MMAP_THRESHOLD)
        libc.malloc_trim(0)


@contextmanager
def advice_when_out_of_memory() -> Iterator[None]:
    """Turn running out of memory into a `RunError` that names the settings which help."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        is_on_cpu = isinstance(error, MemoryError) or "can't allocate memory" in str(error)
        is_on_device = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
        if not (is_on_cpu or is_on_device):
            raise
        raise RunError(
            f"Out of memory. Lower {setting('per_device_train_batch_size')} and raise "
            f"{setting('gradient_accumulation_steps')} to match, which gives the same gradient, "
            f"or lower {setting('max_seq_length')} or {setting('per_device_eval_batch_size')}."
        ) from error
