"""Scores for ranked lists."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn import metrics
from tqdm.auto import tqdm

_SIMILARITIES_AT_ONCE = 2**23
_CUTOFF = 10


def same_label_map(vectors: np.ndarray, labels: np.ndarray, progress: bool = False) -> np.ndarray:
    """Return each text's average precision as a query against all others, where a hit shares its label.

    A text that is alone in its class has no hit to find, and gets NaN.

    Args:
        vectors: [texts, dim], of unit length.
        labels: Each text's class.
        progress: Whether to show a bar, if stderr is a terminal.
    """
    hidden = None if progress else True  # with None, tqdm looks for a terminal
    rows = tqdm(_similarity_rows(vectors), total=len(vectors), unit=" queries", disable=hidden, delay=1, leave=False)
    precisions = np.empty(len(vectors))
    for query, similarities in enumerate(rows):
        similarities[query] = -np.inf
        is_hit = labels == labels[query]
        is_hit[query] = False
        precisions[query] = _average_precision(similarities, is_hit)
    return precisions


def reranking_scores(lists: Sequence[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """Return MAP, MRR@10 and nDCG@10.

    Args:
        lists: For each query, its candidates' scores and which of the candidates are relevant.
    """
    measures = {"map": _average_precision, "mrr": _reciprocal_rank, "ndcg": _ndcg}
    return {name: float(np.mean([measure(*query) for query in lists])) for name, measure in measures.items()}


def _similarity_rows(vectors: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _SIMILARITIES_AT_ONCE // len(vectors))
    for start in range(0, len(vectors), step):
        yield from vectors[start : start + step] @ vectors.T


def _average_precision(scores: np.ndarray, relevant: np.ndarray) -> float:
    """Equal to scikit-learn's. It sorts only values, which is many times faster than sorting their indices."""
    hits = np.sort(scores[relevant])
    if not len(hits):
        return np.nan
    ranks = len(scores) - np.searchsorted(np.sort(scores), hits)
    hits_so_far = len(hits) - np.searchsorted(hits, hits)
    return float(np.mean(hits_so_far / ranks))


def _reciprocal_rank(scores: np.ndarray, relevant: np.ndarray) -> float:
    # A tie counts against the model, or one that scores everything alike would rank perfectly.
    rank = 1 + np.sum(scores[~relevant] >= scores[relevant].max())
    return 1 / rank if rank <= _CUTOFF else 0.0


def _ndcg(scores: np.ndarray, relevant: np.ndarray) -> float:
    return metrics.ndcg_score([relevant], [scores], k=_CUTOFF)
