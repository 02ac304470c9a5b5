"""Several sequences in each packed row, so that next to nothing is spent on padding."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import torch

IGNORED = -100

# The row width at which attention costs as much as the rest of a layer, measured on a CPU.
_ATTENTION_PARITY = 1500
_STATIC_WIDTH = 128

PackedBatch = dict[str, torch.Tensor]
Tokens = Sequence[int] | np.ndarray  # one value for each token of a sequence


class BagTargets(TypedDict):
    """[sentences, k] token `ids`, with `weights` that sum to 1 for each sentence."""

    ids: torch.Tensor
    weights: torch.Tensor


class AnchorTargets(TypedDict):
    """The clean sentences in packed `rows`, and the `vectors` that the starting model gave them."""

    rows: PackedBatch
    vectors: torch.Tensor


class PairTargets(TypedDict):
    """For each sentence in turn, a partner and some rivals in packed `rows`. They count only if it `is_taught`."""

    rows: PackedBatch
    is_taught: torch.Tensor


class _Layout(NamedTuple):
    rows: int
    width: int
    starts: np.ndarray  # each sequence's first place in the flattened rows

    def cost(self) -> float:
        return self.rows * self.width * (1 + self.width / _ATTENTION_PARITY)


def pack(lengths: np.ndarray, static: bool = False, **columns: np.ndarray) -> PackedBatch:
    """Lay sequences into packed rows.

    Args:
        lengths: The number of tokens in each sequence.
        static: Whether batches of about the same size get the same shape.
        **columns: One value a token, sequence after sequence.

    Returns:
        The columns, `position_ids` and `sentence_ids` as [packed rows, width], and each sequence's first place in
        the flattened rows as `starts`. Padding has the sentence id `len(lengths)`, the label -100, and 0 elsewhere.
    """
    rows, width, starts = _static_layout(lengths) if static else _tightest_layout(lengths)
    owners, positions = token_places(lengths)
    slots = starts[owners] + positions
    packed = {"starts": torch.from_numpy(starts)}
    padding = {"sentence_ids": len(lengths), "labels": IGNORED}
    columns |= {"position_ids": positions, "sentence_ids": owners}
    for name, values in columns.items():
        padded = np.full(rows * width, padding.get(name, 0), dtype=np.int64)
        padded[slots] = values
        packed[name] = torch.from_numpy(padded.reshape(rows, width))
    return packed


def pack_ids(sentences: Sequence[Tokens]) -> PackedBatch:
    """Packed rows for sentences of token ids."""
    ids, lengths = flatten(sentences)
    return pack(lengths, input_ids=ids)


def to_device(rows: PackedBatch, device: torch.device) -> PackedBatch:
    """The packed rows on this device."""
    return {name: tensor.to(device) for name, tensor in rows.items()}


def flatten(sequences: Sequence[Tokens]) -> tuple[np.ndarray, np.ndarray]:
    """The sequences end to end, and their lengths."""
    lengths = np.array([len(sequence) for sequence in sequences])
    return np.concatenate(sequences).astype(np.int64), lengths


def unflatten(values: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """`values` as sequences of these `lengths`."""
    return np.split(values, np.cumsum(lengths)[:-1])


def token_places(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For sequences of these lengths, laid end to end: which one each token is in, and its position there."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.cumsum(lengths) - lengths
    return owners, np.arange(len(owners)) - starts[owners]


def token_batches(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Indices of `lengths` in batches of about `budget` tokens, longest first, so that packed rows stay narrow."""
    order = np.argsort(-lengths, kind="stable")
    batch_numbers = np.cumsum(lengths[order]) // budget
    yield from np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)


def round_up(size: int, step: int) -> int:
    """The first multiple of `step` from `size` on."""
    return math.ceil(size / step) * step


def round_up_size(size: int) -> int:
    """Round up to one of eight sizes in each doubling, which adds an eighth at most."""
    step = 1 << max(0, (size - 1).bit_length() - 4)
    return round_up(size, step)


def _best_fit(lengths: np.ndarray, width: int) -> _Layout:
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
            free, start = width, rows * width
            rows += 1
        starts[index] = start
        insort(gaps, (free - length, start + length))
    return _Layout(rows, width, starts)


def _tightest_layout(lengths: np.ndarray) -> _Layout:
    longest, usual = int(lengths.max()), int(np.median(lengths))
    # Multiples of the usual length suit batches of like lengths; the steps of 8 suit mixed ones.
    widths = {longest, *(max(longest, usual * count) for count in (2, 3, 4))}
    widths |= {round_up(max(longest, 2 * usual), 8) + extra for extra in (0, 8, 16, 32, 48)}
    layouts = (_best_fit(lengths, width) for width in sorted(widths))
    return min(layouts, key=_Layout.cost)


def _static_layout(lengths: np.ndarray) -> _Layout:
    width = max(_STATIC_WIDTH, 1 << (int(lengths.max()) - 1).bit_length())
    layout = _best_fit(lengths, width)
    return layout._replace(rows=round_up_size(layout.rows))
