"""Running a model over many inputs, in packed batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from tqdm.auto import tqdm

from hf_pairs.batching.packing import PackedBatch, to_device, token_batches
from hf_pairs.errors import InputError, setting

T = TypeVar("T")

CHUNK = 8192  # inputs that are tokenised and held at once
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_TOKENS_AT_ONCE = {"cpu": 1024}


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device that the user named, or else an accelerator if there is one."""
    if name is None:
        return default_device()
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"{setting('device', name)} can't be used here: {error}") from error


def precision_dtype(precision: str) -> torch.dtype:
    if precision not in PRECISIONS:
        raise InputError(f"--precision is {precision!r}. Expected one of {', '.join(PRECISIONS)}.")
    return PRECISIONS[precision]


def chunks(items: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def progress_bar(total: int | None, unit: str, shown: bool) -> Any:
    """A bar on stderr, which appears only if the work takes over a second."""
    return tqdm(total=total, unit=f" {unit}", unit_scale=(total or 0) >= 10**6, disable=not shown, delay=1, leave=False)


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(training)


def run_batches(
    model: Any,
    run: Callable[[PackedBatch], torch.Tensor],
    collate: Callable[[np.ndarray], PackedBatch],
    lengths: Sequence[int],
    bar: Any,
) -> np.ndarray:
    """`run` over inputs of these lengths, in input order. `collate` packs the inputs at the indices it is given."""
    device = model.device
    batches, outputs = list(token_batches(np.array(lengths), _TOKENS_AT_ONCE.get(device.type, 32_768))), []
    with evaluating(model):
        for indices in batches:
            outputs.append(run(to_device(collate(indices), device)))
            bar.update(len(indices))
    return torch.cat(outputs).float().cpu().numpy()[np.argsort(np.concatenate(batches))]
