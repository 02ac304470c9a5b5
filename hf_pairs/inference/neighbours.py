"""Nearest neighbours among unit vectors, in bounded memory."""

import importlib.util
import logging

import numpy as np
import torch

from hf_pairs.inference.batches import default_device, progress_bar

logger = logging.getLogger(__name__)

# Up to this many vectors on a CPU, exact search takes less time than encoding them did.
EXACT_LIMIT = 200_000
_QUERIES_AT_ONCE, _CORPUS_AT_ONCE = 1024, 16_384
_CELLS_SEARCHED = 12


def exact_neighbours(
    queries: np.ndarray, corpus: np.ndarray, k: int, progress: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's `k` highest cosines, from high to low, and their rows in the corpus: both [queries, k]."""
    device, k = default_device(), min(k, len(corpus))
    blocks = torch.from_numpy(corpus).to(device).split(_CORPUS_AT_ONCE)
    cosines, rows = [], []
    with progress_bar(len(queries), "queries", progress) as bar:
        for batch in torch.from_numpy(queries).split(_QUERIES_AT_ONCE):
            tops = [(batch.to(device) @ block.T).topk(min(k, len(block))) for block in blocks]
            best = torch.cat([top.values for top in tops], 1).topk(k)
            candidates = torch.cat([top.indices + n * _CORPUS_AT_ONCE for n, top in enumerate(tops)], 1)
            cosines.append(best.values.cpu())
            rows.append(candidates.gather(1, best.indices).cpu())
            bar.update(len(batch))
    return torch.cat(cosines).numpy(), torch.cat(rows).numpy()


def approximate_neighbours(vectors: np.ndarray, k: int, progress: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Like `exact_neighbours(vectors, vectors, k)`, by a FAISS inverted index. A row of -1 is no neighbour."""
    import faiss

    count, size = vectors.shape
    index = faiss.IndexIVFFlat(faiss.IndexFlatIP(size), size, int(2 * count**0.5), faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid, index.cp.min_points_per_centroid, index.nprobe = 40, 1, _CELLS_SEARCHED
    index.train(vectors)
    index.add(vectors)
    cosines, rows = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
    with progress_bar(count, "queries", progress) as bar:
        # Cell by cell, since queries from one cell search much the same vectors, which then stay in the cache.
        lists = index.invlists
        members = [
            faiss.rev_swig_ptr(lists.get_ids(c), lists.list_size(c)) for c in range(index.nlist) if lists.list_size(c)
        ]
        for batch in np.array_split(np.concatenate(members), count // _CORPUS_AT_ONCE + 1):
            cosines[batch], rows[batch] = index.search(vectors[batch], k)
            bar.update(len(batch))
    return cosines, rows


def neighbour_pairs(vectors: np.ndarray, k: int, progress: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each vector with its `k` nearest: distinct [pairs, 2] rows, the lower first, and their cosines."""
    large = len(vectors) > EXACT_LIMIT and default_device().type == "cpu"
    if large and importlib.util.find_spec("faiss"):
        cosines, rows = approximate_neighbours(vectors, k + 1, progress)
    else:
        if large:
            logger.warning("Exact search among %d texts is slow. The `faiss` extra makes it fast.", len(vectors))
        cosines, rows = exact_neighbours(vectors, vectors, k + 1, progress)
    own = np.arange(len(vectors))[:, None]
    real = (rows != own) & (rows >= 0)
    codes, first = np.unique((np.minimum(rows, own) * len(vectors) + np.maximum(rows, own))[real], return_index=True)
    return np.stack(np.divmod(codes, len(vectors)), axis=1), cosines[real][first].clip(-1, 1)
