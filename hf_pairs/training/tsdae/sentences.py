"""A corpus as training columns, computed and cached block by block."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow
import xxhash
from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from hf_pairs.batching.collators import DataCollatorForDenoising
from hf_pairs.batching.words import FIXED
from hf_pairs.errors import setting
from hf_pairs.inference.progress import chunks, progress_bar
from hf_pairs.models.base import tokenizer_digest
from hf_pairs.models.tsdae import TsdaeConfig
from hf_pairs.training.columns import as_dataset, count_truncated, list_column
from hf_pairs.training.tsdae.cache import cached_block, trim_cache
from hf_pairs.training.tsdae.corpus import BLOCK, Corpus
from hf_pairs.training.tsdae.targets import Block, TargetSettings

logger = logging.getLogger(__name__)

_HIGH_UNKNOWN_SHARE = 0.05
_TOKENISED_AT_ONCE = 2000


@dataclass(frozen=True)
class Preparer:
    """Turns texts into the columns that the collator reads.

    Attributes:
        collator: Tokenises the texts.
        config: The model's settings.
        main_process_first: Lets one process compute a block that the others then find in the cache. They wait for
            one block at a time, so that no corpus outlasts the timeout of the wait.
        is_stored: Whether to use the cache.
        progress: Whether to show bars.
    """

    collator: DataCollatorForDenoising
    config: TsdaeConfig
    main_process_first: Callable[[], AbstractContextManager[None]]
    is_stored: bool
    progress: bool

    def tokenize(self, corpus: Corpus) -> Dataset:
        """Return the `input_ids`, `word_starts` and `truncated` of each text of `corpus`."""
        collator = self.collator
        rules = (tokenizer_digest(collator.tokenizer), collator.max_length, collator.treebank, collator.prompt)

        def block(part: slice) -> pyarrow.Table:
            texts = corpus[part]
            key = ("tokens", texts.digest, rules, self.config.embedder)
            return self._cached(key, partial(self._tokenize_block, texts))

        return self._by_blocks(block, len(corpus), "texts tokenised")

    def add_targets(self, dataset: Dataset, settings: TargetSettings) -> Dataset:
        """Return the tokenised `dataset` with the targets that `settings` name."""
        table = dataset.with_format("arrow")

        def block(part: slice) -> pyarrow.Table:
            sentences = table[part].combine_chunks()
            key = ("targets", _digest(sentences), settings.key)
            return self._cached(key, Block(sentences, settings).with_targets)

        return self._by_blocks(block, len(dataset), "texts given targets") if settings.names else dataset

    def _by_blocks(self, block: Callable[[slice], pyarrow.Table], size: int, unit: str) -> Dataset:
        even_block = math.ceil(size / math.ceil(size / BLOCK))  # a small last block would have poor neighbours
        blocks = []
        with progress_bar(size, unit, self.progress) as bar:
            for start in range(0, size, even_block):
                with self.main_process_first():
                    blocks.append(block(slice(start, start + even_block)))
                bar.update(len(blocks[-1]))
        if self.is_stored:
            trim_cache()
        return as_dataset(blocks)

    def _cached(self, key: object, compute: Callable[[], pyarrow.Table]) -> pyarrow.Table:
        return cached_block(key, compute) if self.is_stored else compute()

    def _tokenize_block(self, corpus: Corpus) -> pyarrow.Table:
        tables = []
        for texts in chunks(corpus.as_list(), _TOKENISED_AT_ONCE):
            tokens = self.collator.tokenize(self.config.cased(texts))
            columns = {
                "input_ids": list_column(tokens["input_ids"], np.int32),
                "word_starts": list_column(tokens["word_starts"], np.int8),
                "truncated": pyarrow.array(tokens["truncated"], pyarrow.bool_()),
            }
            tables.append(pyarrow.table(columns))
        return pyarrow.concat_tables(tables).combine_chunks()


def token_counts(dataset: Dataset, vocabulary: int) -> np.ndarray:
    """Return how often each token of a `vocabulary` of this size is in a word of the tokenised `dataset`."""
    counts = np.zeros(vocabulary)
    for block in dataset.with_format("arrow").iter(BLOCK):
        is_in_word = _flat(block, "word_starts") != FIXED
        counts += np.bincount(_flat(block, "input_ids")[is_in_word], minlength=vocabulary)
    return counts


def truncated_texts(dataset: Dataset, max_seq_length: int) -> int:
    """Return how many texts of `dataset` were cut to `max_seq_length`, and warn of any."""
    truncated = count_truncated(dataset)
    if truncated:
        fixes = f"{setting('max_seq_length')} and {setting('split_sentences')}"
        logger.warning("Truncated %d text(s) to %d tokens; see %s.", truncated, max_seq_length, fixes)
    return truncated


def unknown_share(counts: np.ndarray, tokenizer: PreTrainedTokenizerBase) -> float:
    """Return the share of the token `counts` that `tokenizer` doesn't know, and warn if it is high."""
    if tokenizer.unk_token_id is None:
        return 0.0
    share = float(counts[tokenizer.unk_token_id] / max(1, counts.sum()))
    if share > _HIGH_UNKNOWN_SHARE:
        logger.warning(
            "%.0f%% of the tokens are unknown to this model, which can't learn from them. "
            "Start from one made for the language, such as FacebookAI/xlm-roberta-base.",
            100 * share,
        )
    return share


def _flat(block: pyarrow.Table, name: str) -> np.ndarray:
    return block[name].combine_chunks().flatten().to_numpy()


def _digest(block: pyarrow.Table) -> str:
    digest = xxhash.xxh3_128(repr(block.column_names).encode())
    digest.update(block["input_ids"].combine_chunks().value_lengths().to_numpy().tobytes())
    digest.update(_flat(block, "input_ids").tobytes())
    digest.update(_flat(block, "word_starts").tobytes())
    return digest.hexdigest()
