"""Several sequences in each row, so that next to nothing is spent on padding."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence

import numpy as np
import torch

IGNORED = -100

# The row width at which attention costs as much as the rest of a layer, measured on a CPU.
_ATTENTION_PARITY = 1500
_STATIC_WIDTH = 128

PackedBatch = dict[str, torch.Tensor]


def pack(lengths: np.ndarray, static: bool = False, **columns: np.ndarray) -> PackedBatch:
    """Lay sequences of these lengths into rows. Each column holds one value a token, sequence after sequence.

    Returns the columns, `position_ids` and `sentence_ids` as [rows, width], and each sequence's first place in
    the flattened rows as `starts`. Padding has the sentence id `len(lengths)`, the label -100, and 0 elsewhere.
    With `static`, batches of about the same size get the same shape.
    """
    rows, width, starts = _static_layout(lengths) if static else _tightest_layout(lengths)
    owners, positions = token_places(lengths)
    slots = starts[owners] + positions
    packed = {"starts": torch.from_numpy(starts)}
    for name, values in (columns | {"position_ids": positions, "sentence_ids": owners}).items():
        grid = np.full(rows * width, {"sentence_ids": len(lengths), "labels": IGNORED}.get(name, 0), dtype=np.int64)
        grid[slots] = values
        packed[name] = torch.from_numpy(grid.reshape(rows, width))
    return packed


def to_device(rows: PackedBatch, device: torch.device) -> PackedBatch:
    return {name: tensor.to(device) for name, tensor in rows.items()}


def flatten(sequences: Sequence[Sequence[int] | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The sequences end to end, and their lengths."""
    return np.concatenate(sequences).astype(np.int64), np.array([len(sequence) for sequence in sequences])


def token_places(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For sequences laid end to end: which one each token is in, and its position there."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]


def token_batches(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Indices in batches of about `budget` tokens, longest first, so that rows of like lengths stay narrow."""
    order = np.argsort(-lengths, kind="stable")
    batch_numbers = np.cumsum(lengths[order]) // budget
    yield from np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)


def round_up_size(size: int) -> int:
    """Round up to one of eight sizes in each doubling, which adds an eighth at most."""
    step = 1 << max(0, (size - 1).bit_length() - 4)
    return -(-size // step) * step


def _best_fit(lengths: np.ndarray, width: int) -> tuple[int, int, np.ndarray]:
    """Put each sequence, longest first, in the fullest row that has room for it."""
    starts = np.empty(len(lengths), dtype=np.int64)
    gaps: list[tuple[int, int]] = []  # the free length and the first free place of each row, sorted
    rows = 0
    order = np.argsort(-lengths, kind="stable")
    for index, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        at = bisect_left(gaps, (length, 0))
        if at < len(gaps):
            free, start = gaps.pop(at)
        else:
            free, start, rows = width, rows * width, rows + 1
        starts[index] = start
        insort(gaps, (free - length, start + length))
    return rows, width, starts


def _tightest_layout(lengths: np.ndarray) -> tuple[int, int, np.ndarray]:
    longest, usual = int(lengths.max()), int(np.median(lengths))
    # Multiples of the usual length suit batches of like lengths; the steps of 8 suit mixed ones.
    widths = {longest, *(max(longest, usual * count) for count in (2, 3, 4))}
    widths |= {-(-max(longest, 2 * usual) // 8) * 8 + extra for extra in (0, 8, 16, 32, 48)}
    layouts = (_best_fit(lengths, width) for width in sorted(widths))
    return min(layouts, key=lambda layout: layout[0] * layout[1] * (1 + layout[1] / _ATTENTION_PARITY))


def _static_layout(lengths: np.ndarray) -> tuple[int, int, np.ndarray]:
    width = max(_STATIC_WIDTH, 1 << (int(lengths.max()) - 1).bit_length())
    rows, _, starts = _best_fit(lengths, width)
    return round_up_size(rows), width, starts
