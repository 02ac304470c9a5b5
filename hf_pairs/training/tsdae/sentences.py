"""A corpus as training columns, computed block by block and cached by `datasets`."""

import logging
import math
from collections.abc import Callable
from typing import Any

import datasets
import numpy as np
import xxhash

from hf_pairs import __version__
from hf_pairs.batching.bags import bag_targets
from hf_pairs.batching.collators import DataCollatorForDenoising
from hf_pairs.batching.words import FIXED
from hf_pairs.inference.batches import progress_bar
from hf_pairs.inference.encoder import Encoder
from hf_pairs.models.base import tokenizer_digest
from hf_pairs.training.tsdae.corpus import BLOCK, Corpus

logger = logging.getLogger(__name__)

_HIGH_UNKNOWN_SHARE = 0.05
_LIST_TYPES = {
    "input_ids": "int32",
    "word_starts": "int8",
    "bag_ids": "int32",
    "bag_weights": "float32",
    "anchor": "float32",
}


def tokenize(corpus: Corpus, collator: DataCollatorForDenoising, config: Any) -> Any:
    def columns(batch: dict[str, Any]) -> dict[str, Any]:
        return collator.tokenize(config.cased(batch["text"]))

    features = _lists("input_ids", "word_starts") | {"truncated": datasets.Value("bool")}
    key = (
        tokenizer_digest(collator.tokenizer),
        collator.max_length,
        collator.treebank,
        collator.prompt,
        config.embedder,
    )
    return _map(corpus.dataset(), columns, features, 2000, key, "Tokenising")


def add_targets(dataset: Any, token_weights: np.ndarray, neighbour_share: float | None, start: Encoder | None) -> Any:
    """Add bags of words unless `neighbour_share` is None, and with a `start` model, anchor vectors."""
    if neighbour_share is None and start is None:
        return dataset

    def columns(batch: dict[str, Any]) -> dict[str, Any]:
        ids, vectors = batch["input_ids"], None
        if start:
            with progress_bar(len(ids), "anchors", start.progress) as bar:
                vectors = start.encode_tokens(ids, bar)
        bags = (
            {}
            if neighbour_share is None
            else bag_targets(ids, batch["word_starts"], token_weights, neighbour_share, vectors)
        )
        return dict(batch) | bags | ({} if vectors is None else {"anchor": vectors})

    features = dict(dataset.features) | (_lists("anchor") if start else {})
    features |= {} if neighbour_share is None else _lists("bag_ids", "bag_weights")
    even_block = math.ceil(len(dataset) / math.ceil(len(dataset) / BLOCK))
    key = (token_weights.tobytes(), neighbour_share, start and start.fingerprint())
    return _map(dataset, columns, features, even_block, key, "Finding neighbours")


def token_counts(dataset: Any, vocabulary: int) -> np.ndarray:
    counts = np.zeros(vocabulary)
    for batch in dataset.with_format("arrow").iter(BLOCK):
        ids, word_starts = (batch[name].combine_chunks().flatten().to_numpy() for name in ("input_ids", "word_starts"))
        counts += np.bincount(ids[word_starts != FIXED], minlength=vocabulary)
    return counts


def token_statistics(dataset: Any, tokenizer: Any, max_length: int) -> dict[str, float]:
    """Count, and call out, truncated texts and unknown tokens."""
    truncated = int(dataset.with_format("numpy")["truncated"][:].sum())
    if truncated:
        logger.warning(
            "Truncated %d text(s) to %d tokens; see --max_seq_length and --split_sentences.", truncated, max_length
        )
    counts = token_counts(dataset, len(tokenizer))
    unknown = 0.0 if tokenizer.unk_token_id is None else float(counts[tokenizer.unk_token_id] / max(1, counts.sum()))
    if unknown > _HIGH_UNKNOWN_SHARE:
        logger.warning(
            "%.0f%% of the tokens are unknown to this model, which can't learn from them. "
            "Start from one made for the language, such as FacebookAI/xlm-roberta-base.",
            100 * unknown,
        )
    return {"truncated_texts": truncated, "unknown_token_share": unknown}


def _lists(*names: str) -> dict[str, Any]:
    return {name: datasets.List(datasets.Value(_LIST_TYPES[name])) for name in names}


def _map(dataset: Any, columns: Callable[..., Any], features: dict[str, Any], block: int, key: Any, title: str) -> Any:
    """`key` is all that the columns depend on, beside the data."""
    fingerprint = xxhash.xxh64_hexdigest(repr((dataset._fingerprint, title, key, __version__)).encode())
    return dataset.map(
        columns,
        batched=True,
        batch_size=block,
        remove_columns=dataset.column_names,
        features=datasets.Features(features),
        new_fingerprint=fingerprint,
        desc=title,
    )
