"""Targets for the bag-of-words objective: a sentence's own tokens, mixed with those of its nearest neighbours."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from hf_pairs.batching.packing import Tokens, flatten, token_places, unflatten
from hf_pairs.batching.words import FIXED

_MOST_TOKENS = 255
_QUERIES_AT_ONCE = 500


def bag_targets(
    input_ids: Sequence[Tokens],
    word_starts: Sequence[Tokens],
    token_weights: np.ndarray,
    neighbour_share: float,
    vectors: np.ndarray | None = None,
) -> dict[str, list[np.ndarray]]:
    """The columns `bag_ids` and `bag_weights` for one block of sentences.

    Args:
        input_ids: Each sentence's tokens.
        word_starts: What each token is to its word. Fixed tokens are left out.
        token_weights: How much each token of the vocabulary counts.
        neighbour_share: The share of a bag that comes from the sentence's neighbours.
        vectors: The sentences' vectors, by whose cosine the neighbours are found. Without them, TF-IDF is used.
    """
    counts = _token_counts(input_ids, word_starts, len(token_weights))
    bags = normalize(counts @ sparse.diags_array(token_weights), "l1")
    if neighbour_share:
        features = TfidfTransformer().fit_transform(counts) if vectors is None else normalize(vectors)
        bags = (1 - neighbour_share) * bags + neighbour_share * (_neighbours(features) @ bags)
    bags.sort_indices()

    sizes = np.diff(bags.indptr)
    all_ids = unflatten(bags.indices, sizes)
    all_weights = unflatten(bags.data.astype(np.float32), sizes)
    columns: dict[str, list[np.ndarray]] = {"bag_ids": [], "bag_weights": []}
    for ids, weights in zip(all_ids, all_weights, strict=True):
        heaviest = np.argsort(-weights, kind="stable")[:_MOST_TOKENS]
        columns["bag_ids"].append(ids[heaviest])
        columns["bag_weights"].append(weights[heaviest])
    return columns


def idf_weights(counts: np.ndarray, sentences: int) -> np.ndarray:
    """From each token's count in so many sentences, a weight that is higher for rare ones, and 1 on average."""
    weights = np.log((sentences + 1) / (counts + 1)).clip(0.1)
    return weights * max(1, counts.sum()) / max(1, counts @ weights)


def _token_counts(input_ids: Sequence[Tokens], word_starts: Sequence[Tokens], vocabulary: int) -> sparse.csr_array:
    ids, lengths = flatten(input_ids)
    starts, _ = flatten(word_starts)
    owners, _ = token_places(lengths)
    is_word = (starts != FIXED).astype(np.float32)
    counts = sparse.csr_array((is_word, (owners, ids)), (len(lengths), vocabulary))
    counts.eliminate_zeros()
    return counts


def _neighbours(vectors: np.ndarray | sparse.csr_array) -> sparse.csr_array:
    """An [n, n] matrix that averages each sentence's neighbours. A larger block has more that are truly near."""
    size = vectors.shape[0]
    count = min(size, max(1, round(size**0.5 / 5)))
    others = vectors.T.tocsr() if sparse.issparse(vectors) else vectors.T  # type: ignore[union-attr]
    nearest = []
    for start in range(0, size, _QUERIES_AT_ONCE):
        products = vectors[start : start + _QUERIES_AT_ONCE] @ others
        similarities = torch.from_numpy(products.toarray() if sparse.issparse(products) else products)
        similarities.diagonal(start).zero_()
        nearest.append(similarities.topk(count))
    is_near = torch.cat([found.values > 0 for found in nearest]).flatten().float().numpy()
    indices = torch.cat([found.indices for found in nearest]).flatten().numpy()
    graph = sparse.csr_array((is_near, indices, np.arange(size + 1) * count), (size, size))
    return normalize(graph, "l1")
