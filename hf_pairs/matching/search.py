"""The texts of a corpus that are nearest to a query."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.texts import Texts, listed
from hf_pairs.errors import InputError, setting
from hf_pairs.inference.classifier import Classifier
from hf_pairs.inference.encoder import Encoder, Role
from hf_pairs.inference.progress import chunks, progress_bar
from hf_pairs.matching.arrays import Ragged
from hf_pairs.matching.boilerplate import remove_boilerplate
from hf_pairs.matching.index import exact_index
from hf_pairs.matching.links import like_columns
from hf_pairs.matching.loading import EncoderChoice, as_classifier, as_encoder
from hf_pairs.matching.matcher import Record
from hf_pairs.matching.windows import corpus_vectors, mean_vectors, split_windows

logger = logging.getLogger(__name__)

HIT_COLUMNS = ("query_id", "query", "rank", "id", "text", "score")
_RERANKED = 50  # the fewest hits that a classifier chooses from
_QUERIES_AT_ONCE = 1024
_HITS_AT_ONCE = 2**22


@dataclass(frozen=True)
class _Hit:
    text: str
    cosine: float
    score: float


def search(
    encoder: EncoderChoice,
    corpus: Source | Texts,
    queries: Source | Texts,
    top_k: int = 10,
    classifier: Classifier | str | None = None,
    *,
    threshold: float | None = None,
    text_columns: Sequence[str] | None = None,
    query_columns: Sequence[str] | None = None,
    id_column: str | None = None,
    fast: bool = False,
) -> Iterator[Record]:
    """Each query's best hits, best first, as `query_id`, `query`, `rank`, `id`, `text` and `score`.

    Args:
        encoder: An `Encoder`, a model's folder or Hub id, or None for all-MiniLM-L6-v2.
        corpus: The texts to search: anything that `read_table` opens, or `Texts`.
        queries: One text, several, or a table of them. A file is named by a `Path`, since a string is a query.
        top_k: How many hits each query gets.
        classifier: A pair classifier, or its name, that re-ranks the nearest 50 hits or more. The `score` is then
            its own, and the `cosine` is added.
        threshold: The least score of a hit.
        text_columns: The corpus's columns of text. By default they are found by their names.
        query_columns: Those of a table of queries. By default the corpus's, where it has them.
        id_column: The column of ids. By default `id`, or a DataFrame's index, or row numbers from 1.
        fast: Whether an encoder that is given by name skips its transformer, and uses its token embeddings alone.
    """
    if top_k < 1:
        raise InputError(f"{setting('top_k')} is {top_k}. Expected 1 or more.")
    if threshold is not None and not np.isfinite(threshold):
        raise InputError(f"{setting('threshold')} is {threshold}. Expected a number.")
    corpus = Texts.read(corpus, text_columns, id_column, unique_ids=False)
    asked = read_queries(queries, corpus, query_columns, id_column)
    reranker = as_classifier(classifier)
    if reranker:
        reranker.check_ranks()
    return _search(as_encoder(encoder, fast), corpus, asked, top_k, reranker, threshold)


def read_queries(
    queries: Source | Texts, corpus: Texts, columns: Sequence[str] | None, id_column: str | None
) -> list[tuple[object, str]]:
    """The id and the text of each query that is not empty."""
    if isinstance(queries, str):
        queries = [queries]
    if isinstance(queries, list | tuple) and all(isinstance(query, str) for query in queries):
        numbered: list[tuple[object, str]] = list(enumerate(queries, 1))
    else:
        texts = queries if isinstance(queries, Texts) else _read_query_table(queries, corpus, columns, id_column)
        numbered = list(zip(texts.ids, texts.texts, strict=True))
    filled = [(query_id, query) for query_id, query in numbered if query.strip()]
    if not filled:
        raise InputError("The query is empty. Expected a text to search for.")
    if len(filled) < len(numbered):
        logger.warning("Skipped %d empty query(s).", len(numbered) - len(filled))
    return filled


def _read_query_table(source: Source, corpus: Texts, columns: Sequence[str] | None, id_column: str | None) -> Texts:
    table = read_table(source, [*listed(columns), *corpus.columns, id_column])
    columns = columns or like_columns(table, list(corpus.columns), False, "query_columns")
    own_id = id_column and table.find(id_column)
    return Texts.read(table, columns, own_id, columns_setting="query_columns", unique_ids=False)


def _search(
    encoder: Encoder,
    corpus: Texts,
    queries: list[tuple[object, str]],
    top_k: int,
    classifier: Classifier | None,
    threshold: float | None,
) -> Iterator[Record]:
    rows_of = corpus.places()
    passages = _Passages(encoder, list(rows_of), [query for _, query in queries])
    wanted = min(max(top_k, _RERANKED) if classifier else top_k, len(rows_of))
    with progress_bar(len(queries), "queries", encoder.progress) as bar:
        for batch in chunks(queries, min(_QUERIES_AT_ONCE, max(1, _HITS_AT_ONCE // wanted))):
            texts = [query for _, query in batch]
            found = passages.nearest(texts, wanted)
            if classifier:
                found = _reranked(classifier, texts, found)
            for (query_id, query), hits in zip(batch, found, strict=True):
                passing = (hit for hit in hits if threshold is None or hit.score >= threshold)
                rows = ((hit, row) for hit in passing for row in rows_of[hit.text])
                for rank, (hit, row) in enumerate(islice(rows, min(top_k, len(corpus.ids))), 1):
                    cells = (query_id, query, rank, corpus.ids[row], hit.text, hit.score)
                    record = dict(zip(HIT_COLUMNS, cells, strict=True))
                    yield record | {"cosine": hit.cosine} if classifier else record
            bar.update(len(batch))


def _reranked(classifier: Classifier, queries: list[str], found: list[list[_Hit]]) -> list[list[_Hit]]:
    pairs = [(query, hit.text) for query, hits in zip(queries, found, strict=True) for hit in hits]
    scores = iter(classifier.similarities(pairs).tolist())
    scored = [[_Hit(hit.text, hit.cosine, next(scores)) for hit in hits] for hits in found]
    return [sorted(hits, key=lambda hit: -hit.score) for hits in scored]


class _Passages:
    """The vectors that stand for a corpus's texts. A text's cosine is that of the nearest of its own.

    A short text has one. A long one has one for each window, and one for all of it without its boilerplate.
    """

    def __init__(self, encoder: Encoder, texts: list[str], queries: list[str]) -> None:
        self._encoder = encoder
        self._texts = texts
        windows = split_windows(encoder, texts, "document")
        long_texts = [texts[index] for index in windows]
        long_queries = [queries[index] for index in split_windows(encoder, queries, "query")]
        distinct = list(dict.fromkeys(long_texts + long_queries))
        self._own_parts = dict(zip(distinct, remove_boilerplate([distinct]).columns[0], strict=True))

        owned = [(index, part) for index, text in enumerate(texts) for part in windows.get(index) or [text]]
        owners = [index for index, _ in owned]
        passages = [[part] for _, part in owned]
        passages += self._own_windows(long_texts, "document")
        self._owners = np.array([*owners, *windows])
        parts, strings = Ragged.numbered(passages)
        vectors = corpus_vectors(encoder, strings, "document")
        self._index = exact_index(mean_vectors(parts, vectors) if windows else vectors, encoder.device)
        self._most_passages = np.cumsum(-np.sort(-np.bincount(self._owners)))

    def nearest(self, queries: list[str], count: int) -> list[list[_Hit]]:
        """Each query's `count` nearest texts, the nearest first."""
        parts, strings = Ragged.numbered(self._own_windows(queries, "query"))
        vectors = mean_vectors(parts, self._encoder.encode(strings, normalize=True, role="query"))
        found = self._index.search(vectors, int(self._most_passages[count - 1]))
        hits = []
        for cosines, owners in zip(found.cosines.clip(-1, 1), self._owners[found.indices], strict=True):
            best = np.sort(np.unique(owners, return_index=True)[1])[:count]
            texts = [self._texts[owner] for owner in owners[best].tolist()]
            hits.append(list(map(_Hit, texts, cosines[best].tolist(), cosines[best].tolist())))
        return hits

    def _own_windows(self, texts: list[str], role: Role) -> list[list[str]]:
        own_parts = [self._own_parts.get(text, text) for text in texts]
        windows = split_windows(self._encoder, own_parts, role)
        return [windows.get(index) or [text] for index, text in enumerate(own_parts)]
