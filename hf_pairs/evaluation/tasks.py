"""Scoring a model on a labelled file, by the measures that fit the two."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_pairs.data.labels import Label, LabelSet, Pairs, label_key, parse_label
from hf_pairs.data.reading import read_table
from hf_pairs.data.table import Table
from hf_pairs.errors import InputError
from hf_pairs.formats.saved import is_classifier
from hf_pairs.inference.classifier import Classifier, Pair
from hf_pairs.inference.encoder import Encoder, Role
from hf_pairs.metrics.retrieval import reranking_scores, same_label_map
from hf_pairs.metrics.scores import Correlation, Ranking, Scores, pair_scores

logger = logging.getLogger(__name__)

Model = Encoder | Classifier

_PRINTED_LIST = re.compile(r"""\[["'].*["']\]""", re.DOTALL)  # as pandas and `datasets` put one in a CSV cell


def load_model(name: str, precision: str = "fp32", **options: Any) -> Model:
    """An encoder or a classifier, whichever `name` is."""
    return (Classifier if is_classifier(name, **options) else Encoder)(name, precision=precision, **options)


def evaluate(
    model: Model, source: Any, text_columns: Sequence[str] | None = None, label_column: str | None = None
) -> Scores:
    """The model's scores on scored pairs, labelled pairs, texts with a class, or queries. The headline is first."""
    return read_task(source, text_columns, label_column).score(model)


def read_task(source: Any, text_columns: Sequence[str] | None = None, label_column: str | None = None) -> "Task":
    if isinstance(source, Task):
        return source
    table = read_table(source, [*(text_columns or ()), label_column])
    queries = [table.find("query", "anchor"), table.find("positive", "positives"), table.find("negative", "negatives")]
    if all(queries) and not text_columns:
        return Queries.read(table, *queries)  # type: ignore[arg-type]
    texts = table.text_columns(text_columns)
    label = table.required_label_column(label_column, texts)
    if len(texts) == 1:
        return ClassedTexts.read(table, texts[0], label)
    return LabelledPairs(Pairs.read(table, texts, label))


def similarities(model: Model, pairs: Sequence[Pair]) -> np.ndarray:
    """An encoder's cosine for each pair, or a classifier's probability or score."""
    if isinstance(model, Classifier):
        return model.similarities(pairs)
    vectors = _vectors(model, (text for pair in pairs for text in pair))
    return np.array([vectors[first] @ vectors[second] for first, second in pairs])


def relevances(model: Model, pairs: Sequence[Pair]) -> np.ndarray:
    """The same for pairs of a query and a document."""
    if isinstance(model, Classifier):
        return model.similarities(pairs)
    queries = _vectors(model, (query for query, _ in pairs), "query")
    documents = _vectors(model, (document for _, document in pairs), "document")
    return np.array([queries[query] @ documents[document] for query, document in pairs])


def _vectors(encoder: Encoder, texts: Iterable[str], role: Role = None) -> dict[str, np.ndarray]:
    distinct = list(dict.fromkeys(texts))
    return dict(zip(distinct, encoder.encode(distinct, normalize=True, role=role), strict=True))


@dataclass
class LabelledPairs:
    pairs: Pairs

    def score(self, model: Model) -> Scores:
        labels = self.labels(model.classes if isinstance(model, Classifier) else ())
        pairs, targets = labels.usable(self.pairs)
        texts = list(zip(pairs.first, pairs.second, strict=True))
        if isinstance(model, Classifier) and len(labels.classes) == len(model.classes):
            return pair_scores(model.scores(texts), targets, len(labels.classes), model.threshold, interval=True)
        metric = Ranking() if labels.is_binary else Correlation()
        return metric.compute(predictions=similarities(model, texts), references=targets)

    def labels(self, trained: Sequence[Label] = ()) -> LabelSet:
        """A classifier's own classes if the file uses them; otherwise yes and no, or scores."""
        own = LabelSet(tuple(trained))
        if len(trained) > 2 or (trained and own.covers(self.pairs)):
            return own
        labels = LabelSet.infer(self.pairs)
        named = any(isinstance(label, str) for label in labels.classes)
        if trained and named and not labels.is_yes_and_no:
            return own  # which names the first label that it doesn't know
        if named and not labels.is_binary:
            raise InputError(f"{self.pairs.name} has the classes {labels.classes}. Expected scores, or yes and no.")
        return labels if labels.is_binary else LabelSet()


@dataclass
class ClassedTexts:
    texts: list[str]
    classes: np.ndarray

    @classmethod
    def read(cls, table: Table, text: str, label: str) -> "ClassedTexts":
        rows = [(row.text(text), parse_label(row.text(label))) for row in table]
        kept = [(text, str(label_key(label))) for text, label in rows if text and label is not None]
        if len(kept) < len(rows):
            logger.warning("Skipped %d row(s) of %s that lack a text or a label.", len(rows) - len(kept), table.name)
        names, classes = np.unique([label for _, label in kept], return_inverse=True)
        if not 1 < len(names) < len(kept):
            raise InputError(f"{table.name} needs two or more classes in {label!r}, and two texts that share one.")
        return cls([text for text, _ in kept], classes)

    def score(self, model: Model) -> Scores:
        if isinstance(model, Classifier):
            raise InputError("The file has single texts, and a pair classifier is scored on pairs or queries.")
        return {"map": float(np.nanmean(same_label_map(model.encode(self.texts, normalize=True), self.classes)))}


@dataclass
class Queries:
    queries: list[tuple[str, list[str], list[str]]]

    @classmethod
    def read(cls, table: Table, query: str, positive: str, negative: str) -> "Queries":
        def texts(row: Any, column: str) -> list[str]:
            cell = row.cells.get(column)
            if isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell):
                raise InputError(f"{row.place}: {column!r} is a list printed as text. Save the file as JSON Lines.")
            return list(filter(None, map(row.as_text, cell if isinstance(cell, list | np.ndarray) else [cell])))

        rows = [(row.text(query), texts(row, positive), texts(row, negative)) for row in table]
        if not (kept := list(filter(all, rows))):
            raise InputError(f"{table.name} has no query with both a positive and a negative.")
        if len(kept) < len(rows):
            logger.warning(
                "Skipped %d query(s) of %s that lack a positive or a negative.", len(rows) - len(kept), table.name
            )
        return cls(kept)

    def score(self, model: Model) -> Scores:
        scores = relevances(model, [(query, text) for query, good, bad in self.queries for text in good + bad])
        relevant = [np.arange(len(good) + len(bad)) < len(good) for _, good, bad in self.queries]
        parts = np.split(scores, np.cumsum(list(map(len, relevant)))[:-1])
        return reranking_scores(list(zip(parts, relevant, strict=True)))


Task = LabelledPairs | ClassedTexts | Queries


def matching_halves(encoder: Encoder, texts: Sequence[str]) -> float:
    """A measure that needs no labels: the mean reciprocal rank of each text's second half, given its first.

    The halves share few words, so it is high for vectors that know which words go together in this corpus.
    """
    units = [(text.split(), " ") if " " in text else (list(text), "") for text in texts]
    halves = [(glue.join(w[: len(w) // 2]), glue.join(w[len(w) // 2 :])) for w, glue in units if len(w) > 1]
    if len(halves) < 2:
        return float("nan")
    first, second = (encoder.encode(side, normalize=True) for side in zip(*halves, strict=True))
    cosines = first @ second.T
    return float(np.mean(1 / (cosines >= cosines.diagonal()[:, None]).sum(1).clip(1)))
