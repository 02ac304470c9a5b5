"""A corpus's cached vectors, and search among them."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash
from huggingface_hub import cached_assets_path

from hf_pairs.data.texts import Texts
from hf_pairs.errors import InputError
from hf_pairs.inference.batches import chunks
from hf_pairs.inference.classifier import Classifier
from hf_pairs.inference.encoder import Encoder
from hf_pairs.inference.neighbours import exact_neighbours

logger = logging.getLogger(__name__)

_RERANKED = 50  # the fewest hits that a classifier chooses from
_CACHED_CORPORA = 8


def cached_vectors(encoder: Encoder, texts: Sequence[str]) -> np.ndarray:
    """Unit vectors, kept under a hash of the texts and of the model, so that a change to either encodes anew."""
    digest = xxhash.xxh3_128(encoder.fingerprint().encode())
    for text in texts:
        digest.update(f"{len(text)}:{text}".encode())
    folder = cached_assets_path("hf_pairs", "vectors")
    path = folder / f"{digest.hexdigest()}.npy"
    if path.exists():
        logger.info("Using the cached vectors of %d texts", len(texts))
        path.touch()
    else:
        logger.info("Encoding %d texts", len(texts))
        encoder.save(texts, path, normalize=True)
        for old in sorted(folder.glob("*.npy"), key=lambda file: -file.stat().st_mtime)[_CACHED_CORPORA:]:
            old.unlink(missing_ok=True)
    return np.load(path, mmap_mode="c")


def search(
    encoder: Encoder, corpus: Any, queries: Sequence[str], top_k: int = 10, classifier: Classifier | None = None
) -> Iterator[dict[str, Any]]:
    """Each query's `top_k` hits, best first: `query`, `rank`, `id`, `text` and `score`.

    The score is the cosine. With a classifier it is that model's, which re-ranks the nearest 50 hits or more.
    """
    if top_k < 1:
        raise InputError(f"--top_k is {top_k}. Expected 1 or more.")
    corpus = Texts.read(corpus)
    ids, texts = zip(*((id, text) for id, text in zip(corpus.ids, corpus.texts, strict=True) if text), strict=True)
    vectors = cached_vectors(encoder, texts)
    for batch in chunks([queries] if isinstance(queries, str) else queries, 1024):
        wanted = max(top_k, _RERANKED) if classifier else top_k
        cosines, rows = exact_neighbours(encoder.encode(batch, normalize=True), vectors, wanted)
        scores = cosines.clip(-1, 1)
        if classifier:
            pairs = [(query, texts[row]) for query, hits in zip(batch, rows, strict=True) for row in hits]
            scores = classifier.similarities(pairs).reshape(rows.shape)
        for query, hits, found, near in zip(batch, rows, scores, cosines, strict=True):
            for rank, at in enumerate(np.argsort(-found, kind="stable")[:top_k], 1):
                hit = {
                    "query": query,
                    "rank": rank,
                    "id": ids[hits[at]],
                    "text": texts[hits[at]],
                    "score": float(found[at]),
                }
                yield hit | ({"cosine": float(near[at])} if classifier else {})
