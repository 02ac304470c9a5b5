"""Scores for ranked lists."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn import metrics

_SIMILARITIES_AT_ONCE = 2**23


def same_label_map(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each text's average precision as a query against all others, where a hit shares its label.

    `vectors` have unit length. A text that is alone in its class has no hit to find, and gets NaN.
    """
    unit, classes = torch.from_numpy(vectors), torch.from_numpy(labels)
    ranks = torch.arange(1, len(unit))
    precisions = []
    for queries in torch.arange(len(unit)).split(max(1, _SIMILARITIES_AT_ONCE // len(unit))):
        similarities = (unit[queries] @ unit.T).scatter_(1, queries[:, None], -torch.inf)
        hits = classes[similarities.argsort(descending=True)[:, :-1]] == classes[queries, None]
        precisions.append((hits.cumsum(1) / ranks * hits).sum(1) / hits.sum(1))
    return torch.cat(precisions).numpy()


def reranking_scores(lists: Sequence[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """MAP, MRR@10 and nDCG@10, from each query's scores and which of its candidates are relevant."""

    def scores(predicted: np.ndarray, relevant: np.ndarray) -> tuple[float, float, float]:
        # A tie counts against the model, or one that scores everything alike would rank perfectly.
        rank = 1 + np.sum(predicted[~relevant] >= predicted[relevant].max())
        ndcg = metrics.ndcg_score([relevant], [predicted], k=10)
        return metrics.average_precision_score(relevant, predicted), (rank <= 10) / rank, ndcg

    means = np.mean([scores(*query) for query in lists], axis=0)
    return dict(zip(("map", "mrr", "ndcg"), means.tolist(), strict=True))
