"""Replaces the parts of `torch.cuda` and `torch.accelerator` that would call a driver."""

from contextlib import nullcontext

import torch
import torch._dynamo  # it looks for a real driver if it is imported once a device exists
from torch.utils import _foreach_utils
from torch.utils.data import DataLoader

from .graphs import Graph, capture
from .state import card
from .tensors import DeviceMode, DeviceTensor

NAME = "Simulated GPU"


def returns(value):
    return lambda *_, **__: value


nothing = returns(None)


class Stream:
    wait_stream = synchronize = nothing
    is_capturing = returns(False)


def is_bf16_supported(including_emulation=True):
    """As in torch, an older card says yes unless it is asked for bf16 in hardware."""
    return card.bf16 or including_emulation


def get_device_capability(device=None):
    return (8, 0) if card.bf16 else (7, 5)


RANDOM = {
    "manual_seed": nothing,
    "manual_seed_all": nothing,
    "get_rng_state": lambda *_: torch.get_rng_state(),
    "set_rng_state": nothing,
}
CUDA = {
    "_lazy_init": nothing,
    "is_available": returns(True),
    "device_count": returns(1),
    "current_device": returns(0),
    "set_device": nothing,
    "device": returns(nullcontext()),
    "get_device_name": returns(NAME),
    "get_device_capability": get_device_capability,
    "is_bf16_supported": is_bf16_supported,
    "empty_cache": nothing,
    "max_memory_allocated": returns(0),
    "reset_peak_memory_stats": nothing,
    "synchronize": nothing,
    "Stream": Stream,
    "stream": returns(nullcontext()),
    "current_stream": returns(Stream()),
    "CUDAGraph": Graph,
    "graph": capture,
    "graph_pool_handle": nothing,
    "is_current_stream_capturing": lambda: card.capturing is not None,
}
ACCELERATOR = {
    "is_available": returns(True),
    "current_accelerator": returns(torch.device("cuda")),
    "current_device_index": returns(0),
    "device_count": returns(1),
    "set_device_index": nothing,
    "empty_cache": nothing,
    "current_stream": returns(Stream()),
}


def install():
    """From here on, this thread has a CUDA device."""
    vars(torch.cuda).update(CUDA | RANDOM)
    vars(torch.cuda.random).update(RANDOM)
    vars(torch.accelerator).update(ACCELERATOR)
    torch.Tensor.pin_memory = lambda tensor, *_: tensor
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(..., device=...)` then copies, in sight of the mode
    torch.autograd.set_multithreading_enabled(False)  # the mode belongs to one thread
    _foreach_utils._foreach_supported_types.append(DeviceTensor)
    _load_batches_in_process()
    DeviceMode().__enter__()


def _load_batches_in_process():
    construct = DataLoader.__init__

    def without_workers(loader, *args, **options):
        options.update(num_workers=0, pin_memory=False, persistent_workers=False, prefetch_factor=None)
        options.pop("multiprocessing_context", None)
        construct(loader, *args, **options)

    DataLoader.__init__ = without_workers
