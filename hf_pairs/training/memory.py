"""Memory during training: keeping it at hand, and running out of it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hf_pairs.errors import RunError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@contextmanager
def reusing_freed_memory(enabled: bool) -> Iterator[None]:
    """glibc hands each large tensor back to the system, and a step then spends a fifth of its time on page faults."""
    if not (enabled and platform.libc_ver()[0] == "glibc"):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65_536)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


@contextmanager
def advice_when_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)):
            raise
        raise RunError(
            "Out of memory. Lower --per_device_train_batch_size and raise --gradient_accumulation_steps to match, "
            "which gives the same gradient, or lower --max_seq_length or --per_device_eval_batch_size."
        ) from error
