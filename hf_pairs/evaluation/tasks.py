"""Scoring a model on a labelled file, by the measures that fit the two."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from hf_pairs.data.cells import Label, parse_labels
from hf_pairs.data.columns import is_one_text
from hf_pairs.data.labels import LabelSet, TaskKind, has_many_minus_ones, label_key
from hf_pairs.data.names import quoted
from hf_pairs.data.pairs import Pairs
from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.rows import Row
from hf_pairs.data.table import Table
from hf_pairs.data.texts import Texts, listed
from hf_pairs.errors import InputError, setting
from hf_pairs.evaluation.similarity import Model, load_model, relevances, similarities
from hf_pairs.inference.classifier import Classifier
from hf_pairs.metrics.retrieval import reranking_scores, same_label_map
from hf_pairs.metrics.scores import Correlation, Ranking, Scores, pair_scores

logger = logging.getLogger(__name__)

_PRINTED_LIST = re.compile(r"""\[["'].*["']\]""", re.DOTALL)  # as pandas and `datasets` put one in a CSV cell


@dataclass
class LabelledPairs:
    """Pairs of texts with scores or classes.

    Attributes:
        pairs: The pairs.
        positive_label: The label that means yes, if the user has said which.
    """

    is_about_pairs: ClassVar[bool] = True

    pairs: Pairs
    positive_label: Label | None = None

    def score(self, model: Model) -> Scores:
        """All of a classifier's measures if it predicts such labels, and otherwise how well the model ranks."""
        trained = model.classes if isinstance(model, Classifier) else ()
        labels = self.labels(trained)
        pairs, targets = labels.usable(self.pairs)
        texts = list(zip(pairs.first, pairs.second, strict=True))
        if isinstance(model, Classifier) and len(labels.classes) == len(trained):
            return pair_scores(model.scores(texts), targets, len(trained), model.threshold, interval=True)
        metric = Ranking() if labels.is_binary else Correlation()
        return metric.compute(predictions=similarities(model, texts), references=targets)

    def labels(self, trained: Sequence[Label] = ()) -> LabelSet:
        """The classes that a classifier was `trained` on if the pairs use them; otherwise yes and no, or scores."""
        own = LabelSet(tuple(trained))
        if own.kind is TaskKind.MULTICLASS:
            return own
        if own.is_binary and self.positive_label is None and own.covers(self.pairs):
            return own
        names = [label for label in self.pairs.labels if isinstance(label, str)]
        has_minus_ones = has_many_minus_ones(self.pairs)
        task = "classification" if names or has_minus_ones else None
        labels = LabelSet.infer(self.pairs, task, self.positive_label)
        if labels.is_binary:
            return labels
        if 2 * len(names) > len(self.pairs):
            raise InputError(f"{self.pairs.name} has the classes {quoted(labels.classes)}. Expected scores, or two.")
        if has_minus_ones and labels.classes == (-1, 0, 1):
            fix = setting("positive_label", "1")
            logger.warning("The labels -1, 0 and 1 are taken as scores. If -1 means no label, add %s", fix)
        return LabelSet()


@dataclass
class ClassedTexts:
    """Single texts, each in a class.

    Attributes:
        texts: The texts.
        classes: The number of each one's class.
    """

    is_about_pairs: ClassVar[bool] = False

    texts: list[str]
    classes: np.ndarray

    @classmethod
    def read(cls, table: Table, text_columns: Sequence[str], label_column: str) -> Self:
        """Read the rows of a `table` that have a text in `text_columns` and a class in `label_column`."""
        texts = []
        cells = []
        for row in table:
            texts.append(" ".join(filter(None, map(row.text, text_columns))))
            cells.append(row.text(label_column))
        table.log_read(len(texts), {"text": text_columns, "classes": [label_column]})
        rows = zip(texts, parse_labels(cells), strict=True)
        kept = [(text, str(label_key(label))) for text, label in rows if text and label is not None]
        if skipped := len(texts) - len(kept):
            logger.warning("Skipped %d row(s) of %s that lack a text or a label.", skipped, table.name)
        names, classes = np.unique([name for _, name in kept], return_inverse=True)
        if not 1 < len(names) < len(kept):
            raise InputError(f"{table.name} needs two or more classes in {label_column!r}, and two texts in one.")
        return cls([text for text, _ in kept], classes)

    def score(self, model: Model) -> Scores:
        """The mean average precision when each text is a query, and a hit is a text of its class."""
        if isinstance(model, Classifier):
            raise InputError("The file has single texts, and a pair classifier is scored on pairs or queries.")
        vectors = model.encode(self.texts, normalize=True)
        precisions = same_label_map(vectors, self.classes, progress=model.progress)
        return {"map": float(np.nanmean(precisions))}


class Query(NamedTuple):
    """A query's `text`, with the documents that answer it and those that don't."""

    text: str
    positives: list[str]
    negatives: list[str]

    @property
    def documents(self) -> list[str]:
        """The positives, and then the negatives."""
        return self.positives + self.negatives


@dataclass
class Queries:
    """Queries, each with documents to rank."""

    is_about_pairs: ClassVar[bool] = False

    queries: list[Query]

    @classmethod
    def read(cls, table: Table, query: str, positive: str, negative: str) -> Self:
        """Read the rows of a `table` that have all three of the columns `query`, `positive` and `negative` filled."""
        rows = [Query(row.text(query), _documents(row, positive), _documents(row, negative)) for row in table]
        table.log_read(len(rows), {"queries": [query], "documents": [positive, negative]})
        kept = list(filter(all, rows))
        if not kept:
            raise InputError(f"{table.name} has no query with both a positive and a negative.")
        if skipped := len(rows) - len(kept):
            logger.warning("Skipped %d query(s) of %s that lack a positive or a negative.", skipped, table.name)
        return cls(kept)

    def score(self, model: Model) -> Scores:
        """How well the model puts each query's positives first."""
        scores = relevances(model, [(query.text, text) for query in self.queries for text in query.documents])
        rankings = []
        start = 0
        for query in self.queries:
            count = len(query.documents)
            is_relevant = np.arange(count) < len(query.positives)
            rankings.append((scores[start : start + count], is_relevant))
            start += count
        return reranking_scores(rankings)


Task = LabelledPairs | ClassedTexts | Queries


def evaluate(
    model: Model | str | os.PathLike[str],
    source: Source | Task,
    text_columns: Sequence[str] | None = None,
    label_column: str | None = None,
    *,
    positive_label: Label | None = None,
    left: Source | Texts | None = None,
    right: Source | Texts | None = None,
) -> Scores:
    """Score a model on labelled data.

    Args:
        model: An `Encoder`, a `Classifier`, or the folder or Hub id of either.
        source: Pairs with scores or labels, texts with a class, or queries with positives and negatives, as anything
            that `read_table` opens.
        text_columns: Two columns for pairs, or one for texts with a class. With `left` or `right`, the text columns
            of those tables. By default they are found by their names.
        label_column: The column of labels or scores. By default it is found by its name.
        positive_label: Which of two labels means yes. It is needed only if their names don't say.
        left: If `source` holds pairs of ids: the table that the first ids refer to. Pass `Texts` to choose its columns.
        right: The table that the second ids refer to. Either table alone serves both sides.

    Returns:
        The measures that fit the model and the data, by name, with the headline first.
    """
    task = read_task(source, text_columns, label_column, positive_label=positive_label, left=left, right=right)
    if isinstance(model, str | os.PathLike):
        model = load_model(model, task.is_about_pairs)
    return task.score(model)


def read_task(
    source: Source | Task,
    text_columns: Sequence[str] | None = None,
    label_column: str | None = None,
    *,
    positive_label: Label | None = None,
    left: Source | Texts | None = None,
    right: Source | Texts | None = None,
) -> Task:
    """Read labelled data once, to score any number of models on. The parameters are those of `evaluate`."""
    if isinstance(source, Task):
        return source
    if left is not None or right is not None:
        return LabelledPairs(Pairs.read(source, text_columns, label_column, left=left, right=right), positive_label)
    table = read_table(source, [*listed(text_columns), label_column])
    query = table.find("query", "anchor")
    positive = table.find("positive", "positives")
    negative = table.find("negative", "negatives")
    if query and positive and negative and not text_columns:
        return Queries.read(table, query, positive, negative)
    texts = table.text_columns(text_columns)
    label = table.required_label_column(label_column, texts)
    if len(texts) == 1 or is_one_text(table, text_columns):
        return ClassedTexts.read(table, texts, label)
    return LabelledPairs(Pairs.read(table, texts, label), positive_label)


def _documents(row: Row, column: str) -> list[str]:
    cell = row.value(column)
    if isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell):
        raise InputError(f"{row.place}: {column!r} is a list printed as text. Save the file as JSON Lines.")
    values = cell if isinstance(cell, list) else [cell]
    return list(filter(None, map(row.as_text, values)))
