"""The texts of a corpus that are nearest to a query."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from hf_pairs.data.texts import Texts
from hf_pairs.errors import InputError
from hf_pairs.inference.batches import chunks, progress_bar
from hf_pairs.inference.cache import cached_vectors
from hf_pairs.inference.classifier import Classifier
from hf_pairs.inference.encoder import Encoder
from hf_pairs.matching.neighbours import exact_neighbours

logger = logging.getLogger(__name__)

_RERANKED = 50  # the fewest hits that a classifier chooses from


def search(
    encoder: Encoder, corpus: Any, queries: Sequence[str], top_k: int = 10, classifier: Classifier | None = None
) -> Iterator[dict[str, Any]]:
    """Each query's `top_k` hits, best first: `query`, `rank`, `id`, `text` and `score`.

    The score is the cosine. With a classifier it is that model's, which re-ranks the nearest 50 hits or more.
    """
    if top_k < 1:
        raise InputError(f"--top_k is {top_k}. Expected 1 or more.")
    asked = [queries] if isinstance(queries, str) else list(queries)
    if not (queries := [query for query in asked if query.strip()]):
        raise InputError("The query is empty. Expected a text to search for.")
    if len(queries) < len(asked):
        logger.warning("Skipped %d empty query(s).", len(asked) - len(queries))
    if classifier:
        classifier.check_ranks()
    corpus = Texts.read(corpus)
    places = corpus.places()
    texts = list(places)
    vectors = cached_vectors(encoder, texts, "document")
    wanted = max(top_k, _RERANKED) if classifier else top_k
    with progress_bar(len(queries), "queries", encoder.progress) as bar:
        for batch in chunks(queries, 1024):
            cosines, nearest = exact_neighbours(encoder.encode(batch, normalize=True, role="query"), vectors, wanted)
            scores = cosines
            if classifier:
                pairs = [(query, texts[n]) for query, hits in zip(batch, nearest, strict=True) for n in hits]
                scores = classifier.similarities(pairs).reshape(nearest.shape)
            for query, *found in zip(batch, scores.tolist(), cosines.tolist(), nearest.tolist(), strict=True):
                best = sorted(zip(*found, strict=True), key=lambda hit: -hit[0])
                hits = ((score, cosine, row) for score, cosine, n in best for row in places[texts[n]])
                for rank, (score, cosine, row) in enumerate(islice(hits, top_k), 1):
                    hit = {"query": query, "rank": rank, "id": corpus.ids[row], "text": corpus.texts[row]}
                    yield hit | {"score": score} | ({"cosine": cosine} if classifier else {})
            bar.update(len(batch))
