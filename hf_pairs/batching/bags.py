"""Targets for the bag-of-words objective: a sentence's own tokens, mixed with those of its nearest neighbours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from hf_pairs.batching.packing import flatten, token_places
from hf_pairs.batching.words import FIXED

_MOST_TOKENS = 255
_QUERIES_AT_ONCE = 500


def bag_targets(
    input_ids: Sequence[Any],
    word_starts: Sequence[Any],
    token_weights: np.ndarray,
    neighbour_share: float,
    vectors: np.ndarray | None = None,
) -> dict[str, list[np.ndarray]]:
    """`bag_ids` and `bag_weights` for one block of sentences.

    Neighbours are the nearest by the cosine of `vectors`, or without them, of TF-IDF.
    """
    ids, lengths = flatten(input_ids)
    words, shape = flatten(word_starts)[0] != FIXED, (len(lengths), len(token_weights))
    counts = sparse.csr_array((words.astype(np.float32), (token_places(lengths)[0], ids)), shape)
    counts.eliminate_zeros()
    bags = normalize(counts @ sparse.diags_array(token_weights), "l1")
    if neighbour_share:
        neighbours = _neighbours(TfidfTransformer().fit_transform(counts) if vectors is None else normalize(vectors))
        bags = (1 - neighbour_share) * bags + neighbour_share * (neighbours @ bags)
    bags.sort_indices()
    tokens, weights = (np.split(values, bags.indptr[1:-1]) for values in (bags.indices, bags.data.astype(np.float32)))
    heaviest = [np.argsort(-row, kind="stable")[:_MOST_TOKENS] for row in weights]
    return {
        "bag_ids": [row[kept] for row, kept in zip(tokens, heaviest, strict=True)],
        "bag_weights": [row[kept] for row, kept in zip(weights, heaviest, strict=True)],
    }


def idf_weights(counts: np.ndarray, sentences: int) -> np.ndarray:
    """A weight for each token that is higher for rare ones, and 1 on average over the corpus."""
    weights = np.log((sentences + 1) / (counts + 1)).clip(0.1)
    return weights * max(1, counts.sum()) / max(1, counts @ weights)


def _neighbours(vectors: Any) -> Any:
    """A sparse [n, n] matrix that averages each sentence's neighbours. A larger block has more that are truly near."""
    size = vectors.shape[0]
    count = min(size, max(1, round(size**0.5 / 5)))
    others = vectors.T.tocsr() if sparse.issparse(vectors) else vectors.T
    found = []
    for start in range(0, size, _QUERIES_AT_ONCE):
        similarities = vectors[start : start + _QUERIES_AT_ONCE] @ others
        similarities = torch.from_numpy(similarities.toarray() if sparse.issparse(vectors) else similarities)
        similarities.diagonal(start).zero_()
        found.append(similarities.topk(count))
    near, columns = (torch.cat(parts).flatten().numpy() for parts in zip(*found, strict=True))
    graph = sparse.csr_array(((near > 0).astype(np.float32), columns, np.arange(size + 1) * count), (size, size))
    return normalize(graph, "l1")
