"""Nearest neighbours among unit vectors, in bounded memory."""

import importlib.util
import logging
import math

import numpy as np
import torch

from hf_pairs.inference.batches import chunks, default_device, progress_bar

logger = logging.getLogger(__name__)

EXACT_LIMIT = 100_000  # distinct texts on a CPU: about half a minute on two cores, and growing with the square
_TILE = {"cpu": 1024}  # a CPU is fastest when a tile of cosines stays in its cache
_CELLS_SEARCHED, _SHORTLIST_FACTOR, _SAMPLES_PER_CELL = 32, 5, 40


def exact_neighbours(
    queries: np.ndarray, corpus: np.ndarray, k: int, progress: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's `k` highest cosines, from high to low, and their rows in the corpus: both [queries, k].

    If the queries are the corpus, each tile of cosines also serves as its own transpose, which halves the work.
    """
    device, mirrored = default_device(), queries is corpus
    side, shape = _TILE.get(device.type, 8192), (len(queries), min(k, len(corpus)))
    cosines, rows = torch.full(shape, -torch.inf, device=device), torch.full(shape, -1, device=device)

    def keep_best(tile: torch.Tensor, first_query: int, first_row: int) -> None:
        best, where = (part[first_query : first_query + side] for part in (cosines, rows))
        gaining = (tile.amax(1) > best[:, -1]).nonzero()[:, 0]  # soon few, and far cheaper to find than a top k
        top = tile[gaining].topk(min(shape[1], tile.shape[1]))
        best[gaining], order = torch.cat([best[gaining], top.values], 1).topk(shape[1])
        where[gaining] = torch.cat([where[gaining], top.indices + first_row], 1).gather(1, order)

    with progress_bar(len(queries) * len(corpus), "cosines", progress) as bar:
        for start in range(0, len(corpus), side):
            block = torch.from_numpy(corpus[start : start + side]).to(device)
            for first in range(0, start + 1 if mirrored else len(queries), side):
                tile = torch.from_numpy(queries[first : first + side]).to(device) @ block.T
                keep_best(tile, first, start)
                if twice := mirrored and first < start:
                    keep_best(tile.T, start, first)
                bar.update(tile.numel() * (1 + twice))
    return cosines.clamp(-1, 1).cpu().numpy(), rows.cpu().numpy()


def approximate_neighbours(vectors: np.ndarray, k: int, progress: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Like `exact_neighbours(vectors, vectors, k)`: FAISS makes a shortlist from 4-bit codes, which is scored exactly.

    A row of -1 is no neighbour.
    """
    import faiss

    count, size = vectors.shape
    cells = math.isqrt(count)
    # By distance, which ranks unit vectors as the cosine does. By inner product, the codes would lose the small
    # differences between vectors that all point much the same way, as those of many encoders do.
    index = faiss.index_factory(size, f"IVF{cells},PQ{size // math.gcd(size, 4)}x4fs", faiss.METRIC_L2)
    index.nprobe, index.cp.spherical = _CELLS_SEARCHED, True
    index.train(vectors[np.random.default_rng(0).permutation(count)[: cells * _SAMPLES_PER_CELL]])
    for batch in chunks(range(count)):
        index.add(vectors[batch])
    cosines, rows = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
    with progress_bar(count, "texts searched", progress) as bar:
        for batch in chunks(range(count)):
            shortlists = index.search(vectors[batch], _SHORTLIST_FACTOR * k)[1]
            exact = np.array([vectors[near] @ vectors[own] for own, near in zip(batch, shortlists, strict=True)])
            best = np.argsort(np.where(shortlists < 0, np.inf, -exact))[:, :k]
            cosines[batch], rows[batch] = (np.take_along_axis(part, best, 1) for part in (exact, shortlists))
            bar.update(len(batch))
    return cosines.clip(-1, 1), rows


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
    return np.stack(np.divmod(codes, len(vectors)), axis=1), cosines[real][first]
