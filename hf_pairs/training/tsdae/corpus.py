"""Unlabelled text: read once, without duplicates, into the `datasets` cache."""

import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import datasets
import numpy as np
import pyarrow
import xxhash

from hf_pairs.batching.words import split_sentences
from hf_pairs.data.reading import read_table
from hf_pairs.errors import InputError

logger = logging.getLogger(__name__)

# Neighbours are found within blocks of at most this many sentences, which keeps the work linear in the corpus.
BLOCK = 20_000
_MOST_HELD_OUT = 500


@dataclass(frozen=True)
class Corpus:
    """Distinct texts in the order of their hashes, so that any slice is a fair sample whatever the file's order.

    A streamed corpus holds its first block, and `stream` yields all of its blocks afresh.
    """

    name: str
    texts: Any  # a `Dataset` that may hold more than the corpus does
    rows: np.ndarray
    keys: np.ndarray
    counts: dict[str, int] = field(default_factory=dict)
    stream: Callable[[], Iterator["Corpus"]] | None = None

    @classmethod
    def read(
        cls, source: Any, text_columns: Sequence[str] | None = None, split: bool = False, streaming: bool = False
    ) -> "Corpus":
        """Every cell of the text columns is one text, or with `split`, a document of several."""
        if isinstance(source, Corpus):
            return source
        table = read_table(source, text_columns or ())
        columns = table.text_columns(text_columns)
        counts = Counter({"empty": 0})

        def blocks() -> Iterator[list[str]]:
            def texts() -> Iterator[str]:
                for text in (row.text(column) for row in table for column in columns):
                    if not text:
                        counts["empty"] += 1
                    elif split:
                        yield from split_sentences(text)
                    else:
                        yield text

            remaining = texts()
            while block := list(islice(remaining, BLOCK)):
                yield block

        def stream() -> Iterator[Corpus]:
            return (cls._distinct(table.name, datasets.Dataset.from_dict({"text": b}), _keys(b)) for b in blocks())

        corpus = next(stream(), None) if streaming else cls._distinct(table.name, *_cache(blocks()))
        if corpus is None or not len(corpus):
            raise InputError(f"{table.name} has no text in {', '.join(map(repr, columns))}: every cell is empty.")
        counted = {"read": len(corpus.texts), "duplicate": len(corpus.texts) - len(corpus), "empty": counts["empty"]}
        part = "the first block of " if streaming else ""
        message = "Read %d texts from %s%s; removed %d duplicate(s) and skipped %d empty cell(s)"
        logger.info(message, counted["read"], part, table.name, counted["duplicate"], counted["empty"])
        return replace(corpus, counts=counted, stream=stream if streaming else None)

    @classmethod
    def _distinct(cls, name: str, texts: Any, keys: np.ndarray) -> Self:
        distinct, rows = np.unique(keys, return_index=True)
        return cls(name, texts, rows, distinct)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        return replace(self, rows=self.rows[part], keys=self.keys[part])

    @property
    def digest(self) -> str:
        return xxhash.xxh64_hexdigest(self.keys.tobytes())

    def dataset(self) -> Any:
        return self.texts.select(self.rows, keep_in_memory=True, new_fingerprint=self.digest)

    def as_list(self) -> list[str]:
        return self.texts[self.rows.tolist()]["text"]

    def without(self, other: "Corpus") -> Self:
        return self[~np.isin(self.keys, other.keys, assume_unique=True)]

    def held_out(self, training_size: int | None) -> Self:
        """A twentieth as many texts as will be trained on, but at least 1 and at most 500."""
        size = min(len(self), training_size or len(self))
        return self[: min(_MOST_HELD_OUT, max(1, size // 20))]


def _keys(texts: list[str]) -> np.ndarray:
    return np.fromiter((xxhash.xxh3_64_intdigest(text.encode()) for text in texts), np.uint64, len(texts))


def _cache(blocks: Iterator[list[str]]) -> tuple[Any, np.ndarray]:
    """Write the texts to a file named after their hashes: an edited source can't be served from an old one."""
    folder = Path(datasets.config.HF_DATASETS_CACHE, "hf_pairs")
    folder.mkdir(parents=True, exist_ok=True)
    schema, parts = pyarrow.schema({"text": pyarrow.large_string()}), [_keys([])]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        partial = Path(scratch, "texts.arrow")
        with pyarrow.ipc.new_stream(partial, schema) as writer:
            for block in blocks:
                writer.write(pyarrow.record_batch([block], schema))
                parts.append(_keys(block))
        keys = np.concatenate(parts)
        path = folder / f"{xxhash.xxh3_128_hexdigest(keys.tobytes())}.arrow"
        if not path.exists():
            partial.replace(path)
    return datasets.Dataset.from_file(str(path)), keys
