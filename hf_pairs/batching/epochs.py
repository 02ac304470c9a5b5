"""Training order, and each example's epoch.

The epoch travels inside the sampler's indices, so it reaches loader workers however far ahead they run.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch

Visit = tuple[int, int, bool]  # row, epoch, filler


@dataclass
class EpochSampler(torch.utils.data.Sampler):
    """A seeded order for each epoch, filled up to a multiple of `step` with examples that don't count.

    Accelerate would otherwise fill the processes' last batches with repeats, which do.
    """

    size: int
    step: int
    seed: int | None  # None keeps the data's order
    epoch: Callable[[], int]

    def __len__(self) -> int:
        return -(-self.size // self.step) * self.step

    def __iter__(self) -> Iterator[Visit]:
        epoch = self.epoch()
        order = (
            range(self.size) if self.seed is None else np.random.default_rng([self.seed, epoch]).permutation(self.size)
        )
        yield from ((int(row), epoch, False) for row in order)
        yield from [(0, epoch, True)] * (len(self) - self.size)


class EpochDataset(torch.utils.data.Dataset):
    """A `Dataset` read through `EpochSampler`'s indices."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset.with_format("arrow")  # its own NumPy format would take most of a batch's time

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, visit: Visit) -> dict[str, Any]:
        return self.__getitems__([visit])[0]

    def __getitems__(self, visits: list[Visit]) -> list[dict[str, Any]]:
        table = self.dataset[[row for row, _, _ in visits]]
        names, columns = (
            ("row", "epoch", "filler", *table.column_names),
            [column.to_numpy() for column in table.columns],
        )
        return [dict(zip(names, (*visit, *cells), strict=True)) for visit, *cells in zip(visits, *columns, strict=True)]


@dataclass
class Stream(torch.utils.data.IterableDataset):
    """Prepared blocks of a streamed corpus, each shuffled, pass after pass until the Trainer stops."""

    blocks: Callable[[], Iterator[Any]]
    seed: int

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for epoch in count():
            for block in map(EpochDataset, self.blocks()):
                order = np.random.default_rng([self.seed, epoch]).permutation(len(block))
                for rows in np.array_split(order, len(order) // 256 + 1):
                    yield from block.__getitems__([(row, epoch, False) for row in rows.tolist()])
