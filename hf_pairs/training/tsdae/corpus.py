"""Unlabelled text, read once and without duplicates."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
import pyarrow
import xxhash
from datasets import Dataset

from hf_pairs.batching.words import split_sentences
from hf_pairs.data.columns import is_one_text
from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.table import Table
from hf_pairs.errors import InputError
from hf_pairs.training.columns import as_dataset
from hf_pairs.training.tsdae.cache import cached_block, trim_cache

logger = logging.getLogger(__name__)

# Neighbours are found within blocks of at most this many sentences, which keeps the work linear in the corpus.
BLOCK = 20_000

Keys = Sequence[int] | np.ndarray


@dataclass
class _Reader:
    """The texts of a table, a block at a time."""

    table: Table
    columns: Sequence[str]
    split: bool
    join: bool
    rows: int = 0
    empty_cells: int = 0

    def blocks(self) -> Iterator[list[str]]:
        texts = self._texts()
        while block := list(islice(texts, BLOCK)):
            yield block

    def _texts(self) -> Iterator[str]:
        for row in self.table:
            self.rows += 1
            cells = list(filter(None, map(row.text, self.columns)))
            self.empty_cells += len(self.columns) - len(cells)
            for text in [" ".join(cells)] if self.join and cells else cells:
                yield from split_sentences(text) if self.split else [text]


@dataclass(frozen=True)
class Corpus:
    """Distinct texts in the order of their hashes, so that any slice is a fair sample whatever the file's order.

    Attributes:
        name: What messages call the source.
        texts: Every text that was read, which may be more than the corpus holds.
        rows: Where in `texts` the corpus's own are.
        keys: Their hashes.
        counts: How many texts were `read`, and how many were `duplicate` or `empty`.
        is_stored: Whether the texts, and what is computed from them, go to the cache.
        stream: Yields all blocks of a streamed corpus afresh. The corpus itself holds the first.
    """

    name: str
    texts: Dataset
    rows: np.ndarray
    keys: np.ndarray
    is_stored: bool
    counts: dict[str, int] = field(default_factory=dict)
    stream: Callable[[], Iterator["Corpus"]] | None = None

    @classmethod
    def read(
        cls,
        source: Source,
        text_columns: Sequence[str] | None = None,
        split: bool = False,
        streaming: bool = False,
        join: bool = False,
    ) -> "Corpus":
        """Read each cell of the text columns as one text, or a title and its body as one.

        Args:
            source: Anything that `read_table` opens.
            text_columns: The columns, if they don't have usual names.
            split: Whether each cell is a document, to be split into sentences.
            streaming: Whether to read only the first block now, and store nothing.
            join: Whether a row's cells are one text, whatever their columns.
        """
        table = read_table(source, text_columns or ())
        join = join or (is_one_text(table, text_columns) and not split)
        reader = _Reader(table, table.text_columns(text_columns), split, join)

        def stream() -> Iterator[Corpus]:
            for block in reader.blocks():
                yield cls.of_texts(table.name, block)

        corpus = next(stream(), None) if streaming else cls._of_blocks(table.name, reader.blocks(), is_stored=True)
        if not corpus:
            columns = ", ".join(map(repr, reader.columns))
            raise InputError(f"{table.name} has no text in {columns}: every cell is empty.")

        read = len(corpus.texts)
        counts = {"read": read, "duplicate": read - len(corpus), "empty": reader.empty_cells}
        table.log_read(reader.rows, {"text": reader.columns}, reader.empty_cells)
        part = " in the first block" if streaming else ""
        logger.info("%d distinct text(s)%s, without %d duplicate(s)", len(corpus), part, counts["duplicate"])
        return replace(corpus, counts=counts, stream=stream if streaming else None)

    @classmethod
    def of_texts(cls, name: str, texts: list[str]) -> Self:
        """Return a corpus of these `texts`, in memory, that messages call `name`."""
        return cls._of_blocks(name, [texts], is_stored=False)

    @classmethod
    def _of_blocks(cls, name: str, blocks: Iterable[list[str]], is_stored: bool) -> Self:
        tables = [_table([])]
        keys = [text_keys([])]
        for block in blocks:
            keys.append(text_keys(block))
            if is_stored:
                tables.append(cached_block(("texts", _digest(keys[-1])), partial(_table, block)))
            else:
                tables.append(_table(block))
        if is_stored:
            trim_cache()
        distinct, rows = np.unique(np.concatenate(keys), return_index=True)
        return cls(name, as_dataset(tables), rows, distinct, is_stored)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        return replace(self, rows=self.rows[part], keys=self.keys[part])

    @property
    def digest(self) -> str:
        """A hash of which texts the corpus holds."""
        return _digest(self.keys)

    def as_list(self) -> list[str]:
        """Return the texts."""
        return self.texts[self.rows.tolist()]["text"]

    def among(self, keys: Keys) -> Self:
        """Return the texts that have one of these `keys`."""
        return self[np.isin(self.keys, np.array(keys, np.uint64))]

    def without(self, other: "Corpus") -> Self:
        """Return the texts that `other` doesn't have."""
        return self[~np.isin(self.keys, other.keys, assume_unique=True)]


def _table(texts: list[str]) -> pyarrow.Table:
    return pyarrow.table({"text": pyarrow.array(texts, pyarrow.large_string())})


def text_keys(texts: list[str]) -> np.ndarray:
    """Return the hash by which a corpus knows each of the `texts`."""
    hashes = (xxhash.xxh3_64_intdigest(text.encode()) for text in texts)
    return np.fromiter(hashes, np.uint64, len(texts))


def _digest(keys: np.ndarray) -> str:
    return xxhash.xxh64_hexdigest(keys.tobytes())
