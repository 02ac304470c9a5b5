"""Where a torch model runs, and in which precision."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import nn

from hf_pairs.errors import InputError, RunError, setting
from hf_pairs.inference.backends.protocols import Runtime
from hf_pairs.models.stock import cast, disable_hub_kernels

Model = TypeVar("Model", bound=nn.Module)

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Only CUDA raises an error of its own class. These are the words of MPS and of the CPU.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")


def default_device() -> torch.device:
    """An accelerator if there is one, or else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device of this `name`, or with None, the default one."""
    if name is None:
        return default_device()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{setting('device', str(name))} can't be used here: {reason}") from error


def place(model: Model, runtime: Runtime) -> Model:
    """Give a model that we loaded the device and the precision of `runtime`."""
    disable_hub_kernels(model)
    cast(model, _DTYPES[runtime.precision])
    with advice_when_out_of_memory():
        return model.to(choose_device(runtime.device))


def borrow(model: Model, runtime: Runtime) -> Model:
    """The user's model where it is, or a copy of it if `runtime` names a device or a lower precision."""
    disable_hub_kernels(model)
    if runtime == Runtime():
        return model
    device = runtime.device or str(next(model.parameters()).device)
    return place(copy.deepcopy(model), Runtime(runtime.precision, device))


@contextmanager
def advice_when_out_of_memory() -> Iterator[None]:
    """While open, running out of memory raises a `RunError` that says what to do."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        is_memory_error = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not (is_memory_error or any(words in str(error) for words in _OUT_OF_MEMORY)):
            raise
        raise RunError(
            f"Out of memory. {setting('precision', 'bf16')} halves what the model needs. On an accelerator, "
            f"stop the other programs that use it, or choose another device, such as {setting('device', 'cpu')}."
        ) from error
