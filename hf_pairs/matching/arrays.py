"""Ragged lists and sparse rows, in bulk."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Self, TypeVar

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8


@dataclass(frozen=True)
class Ragged:
    """Lists of numbers that lie end to end: list i is `values[bounds[i] : bounds[i + 1]]`."""

    values: np.ndarray
    bounds: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> Self:
        """Split `values` into lists of these lengths."""
        return cls(values, np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64))

    @classmethod
    def from_labels(cls, labels: np.ndarray, count: int) -> Self:
        """For each label below `count`, the places in `labels` that hold it, in order."""
        return cls.from_lengths(np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count))

    @classmethod
    def numbered(cls, lists: Iterable[list[str]]) -> tuple[Self, list[str]]:
        """Replace each string by its place in a vocabulary, and return that vocabulary too."""
        vocabulary = _Vocabulary()
        lengths: list[int] = []

        def noting_length(strings: list[str]) -> list[str]:
            lengths.append(len(strings))
            return strings

        strings = chain.from_iterable(map(noting_length, lists))
        values = np.fromiter(map(vocabulary.__getitem__, strings), np.int32)
        return cls.from_lengths(values, np.array(lengths, np.int64)), list(vocabulary)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.bounds[index] : self.bounds[index + 1]]

    @property
    def lengths(self) -> np.ndarray:
        """The length of each list."""
        return np.diff(self.bounds)

    @property
    def owners(self) -> np.ndarray:
        """For each value, the list that it is in."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def take(self, indices: np.ndarray, most: int | None = None) -> Self:
        """The lists at these indices, or only the first `most` values of each."""
        starts = self.bounds[indices]
        lengths = self.bounds[indices + 1] - starts
        if most is not None:
            lengths = lengths.clip(max=most)
        return self.from_lengths(self.values[np.repeat(starts, lengths) + positions(lengths)], lengths)

    def expand(self, parts: "Ragged") -> Self:
        """Replace each value v by the list `parts[v]`."""
        expanded = parts.take(self.values)
        return type(self)(expanded.values, expanded.bounds[self.bounds])

    def counts(self, width: int) -> sparse.csr_array:
        """[lists, width]: how often each list holds each value."""
        ones = np.ones(len(self.values), np.float32)
        bounds = self.bounds.astype(np.int32) if len(ones) < 2**31 else self.bounds
        matrix = sparse.csr_array((ones, self.values.copy(), bounds), (len(self), width))
        matrix.sum_duplicates()
        return matrix

    def hashes(self) -> np.ndarray:
        """A 64-bit hash of each list."""
        places = scramble(positions(self.lengths))
        totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(scramble(scramble(self.values) ^ places))])
        return np.diff(totals[self.bounds])

    def run_hashes(self, size: int) -> "Ragged":
        """A 64-bit hash of each run of `size` neighbouring values in each list."""
        count = max(0, len(self.values) - size + 1)
        hashes = np.zeros(count, np.uint64)
        for offset in range(size):
            hashes = scramble(hashes + self.values[offset : offset + count].astype(np.uint64))
        lengths = (self.lengths - size + 1).clip(0)
        starts = np.repeat(self.bounds[:-1], lengths) + positions(lengths)
        return Ragged.from_lengths(hashes[starts], lengths)


class _Vocabulary(dict[str, int]):
    def __missing__(self, key: str) -> int:
        self[key] = number = len(self)
        return number


def positions(lengths: np.ndarray) -> np.ndarray:
    """For lists of these lengths that lie end to end, each value's place in its own list."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def cross(first: Ragged, second: Ragged) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every value of `first[i]` with every value of `second[i]`, as three arrays: i and the two values."""
    sizes = first.lengths * second.lengths
    owners = np.repeat(np.arange(len(first)), sizes)
    in_first, in_second = np.divmod(positions(sizes), second.lengths[owners])
    return owners, first.values[first.bounds[owners] + in_first], second.values[second.bounds[owners] + in_second]


def scramble(numbers: np.ndarray) -> np.ndarray:
    """A fixed, random-looking 64-bit number for each integer."""
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))


def row_max(matrix: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    """For each row, the highest weight among the columns that it has, or 0 if it has none."""
    highest = np.zeros(matrix.shape[0], np.float32)
    is_filled = np.diff(matrix.indptr) > 0
    highest[is_filled] = np.maximum.reduceat(weights[matrix.indices], matrix.indptr[:-1][is_filled])
    return highest


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Scale each row to length 1, in place."""
    norms = np.sqrt(matrix.power(2).sum(axis=1))
    matrix.data /= np.repeat(norms, np.diff(matrix.indptr)).clip(1e-12)
    return matrix


def to_unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scale each dense row to length 1, in place."""
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None]
    return vectors


def row_products(matrix: sparse.csr_array, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inner product of rows `left[i]` and `right[i]`, for each i."""
    return matrix[left].multiply(matrix[right]).sum(axis=1)


def batches(sizes: np.ndarray, budget: int) -> list[slice]:
    """Consecutive slices of `sizes` that each sum to about `budget`. There is always at least one."""
    numbers = np.cumsum(sizes) // budget
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(sizes)]
    return list(map(slice, edges, edges[1:]))


def in_threads(function: Callable[[T], R], jobs: list[T]) -> list[R]:
    """`function` of each job. NumPy and SciPy release the interpreter's lock, so threads use every core."""
    if len(jobs) == 1:
        return [function(jobs[0])]
    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
    try:
        with threadpool_limits(1, "blas"):  # or each thread's products would start threads of their own
            return list(pool.map(function, jobs))
    finally:
        pool.shutdown(cancel_futures=True)
