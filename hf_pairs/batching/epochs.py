"""Training order, and each example's epoch.

The epoch travels inside the sampler's indices, so it reaches loader workers however far ahead they run.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from hf_pairs.batching.packing import round_up

if TYPE_CHECKING:
    from datasets import Dataset

_ROWS_AT_ONCE = 256


class EpochIndex(NamedTuple):
    """A `row` of the data in an `epoch`. A `filler` only fills up a process's last batch, and doesn't count."""

    row: int
    epoch: int
    filler: bool = False


@dataclass
class EpochSampler(torch.utils.data.Sampler):
    """A seeded order for each epoch, filled up with examples that don't count.

    Accelerate would otherwise fill the processes' last batches with repeats, which do.

    Attributes:
        size: The number of rows.
        step: An epoch's length is a multiple of this.
        seed: Seeds the order. None keeps the data's own.
        epoch: Gives the epoch that is starting.
    """

    size: int
    step: int
    seed: int | None
    epoch: Callable[[], int]

    def __len__(self) -> int:
        return round_up(self.size, self.step)

    def __iter__(self) -> Iterator[EpochIndex]:
        epoch = self.epoch()
        order = range(self.size) if self.seed is None else _shuffled(self.size, self.seed, epoch)
        for row in order:
            yield EpochIndex(int(row), epoch)
        for _ in range(self.size, len(self)):
            yield EpochIndex(0, epoch, filler=True)


class EpochDataset(torch.utils.data.Dataset):
    """A `dataset` read through `EpochSampler`'s indices, whose fields each example gains."""

    def __init__(self, dataset: "Dataset") -> None:
        self.dataset = dataset.with_format("arrow")  # its own NumPy format would take most of a batch's time

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: EpochIndex) -> dict[str, object]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[EpochIndex]) -> list[dict[str, object]]:
        table = self.dataset[[index.row for index in indices]]
        examples = [index._asdict() for index in indices]
        for name, column in zip(table.column_names, table.columns, strict=True):
            for example, cell in zip(examples, column.to_numpy(), strict=True):
                example[name] = cell
        return examples


@dataclass
class Stream(torch.utils.data.IterableDataset):
    """A streamed corpus, pass after pass until the Trainer stops.

    Attributes:
        blocks: Starts a pass, and gives its prepared blocks.
        seed: Seeds the order inside each block.
    """

    blocks: Callable[[], Iterator["Dataset"]]
    seed: int

    def __iter__(self) -> Iterator[dict[str, object]]:
        for epoch in count():
            for block in map(EpochDataset, self.blocks()):
                order = _shuffled(len(block), self.seed, epoch)
                for rows in np.array_split(order, len(order) // _ROWS_AT_ONCE + 1):
                    yield from block.__getitems__([EpochIndex(row, epoch) for row in rows.tolist()])


def _shuffled(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)
