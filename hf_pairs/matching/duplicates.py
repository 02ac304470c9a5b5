"""The rows of one table that mean the same: their groups, and which of them to keep."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from hf_pairs.data.ids import id_key
from hf_pairs.data.reading import Source
from hf_pairs.data.texts import Texts, listed
from hf_pairs.data.writing import beside
from hf_pairs.errors import InputError, setting
from hf_pairs.inference.classifier import Classifier
from hf_pairs.matching.answers import Answer
from hf_pairs.matching.candidates import nearest, table_pairs
from hf_pairs.matching.frames import frame, own_columns, own_frame, own_rows
from hf_pairs.matching.grouping import KEPT, Verdicts, answered_groups, average_linkage, choose_survivors
from hf_pairs.matching.items import NO_ITEM
from hf_pairs.matching.loading import EncoderChoice, as_classifier, as_encoder
from hf_pairs.matching.matcher import Matcher, Record
from hf_pairs.matching.pairs import IndexPairs, ScoredPairs
from hf_pairs.matching.result import PAIR_COLUMNS, Result
from hf_pairs.matching.settings import CANDIDATE_COSINE, Settings
from hf_pairs.matching.truth import Agreement, Truth, read_truth
from hf_pairs.reports.review.page import ShownGroup, ShownRow

if TYPE_CHECKING:
    import pandas

Keep = Literal["first", "last", "longest"]

_GROUP_COLUMNS = ("id", "text", "group", "size", "keep", "duplicate_of", "score")
_MOST_WITNESSES = 10
_GROUPS_SHOWN, _ROWS_SHOWN = 15, 12


def find_duplicates(
    encoder: EncoderChoice,
    source: Source | Texts,
    classifier: Classifier | str | None = None,
    threshold: float | None = None,
    top_k: int | None = None,
    min_cosine: float = CANDIDATE_COSINE,
    *,
    text_columns: Sequence[str] | None = None,
    id_column: str | None = None,
    min_probability: float | None = None,
    same: Sequence[str] | None = None,
    labels: Source | Sequence[Source] | None = None,
    fast: bool = False,
    keep: Keep = "first",
) -> "Duplicates":
    """Find the rows that mean the same. Identical rows always do.

    Example:
        >>> found = find_duplicates(None, "tickets.csv")
        >>> print(found.summary())
        >>> kept = found.deduplicated()

    Args:
        encoder: An `Encoder`, a model's folder or Hub id, or None for all-MiniLM-L6-v2.
        source: The table: anything that `read_table` opens, or `Texts`.
        classifier: A pair classifier, or its name, that decides in place of the built-in head. With `labels`, its
            score is one more piece of evidence.
        threshold: If given, the plain cosine alone decides, or the classifier's score, at this value.
        top_k: How many neighbours each text is compared with: 10 by meaning and 10 by spelling, or 5 by meaning for
            a plain cosine or a classifier.
        min_cosine: The classifier reads only pairs with at least this cosine.
        text_columns: The columns to compare. By default they are found by their names.
        id_column: The column of ids. By default `id`, or a DataFrame's index, or row numbers from 1.
        min_probability: The least probability of a duplicate, in place of the default or the learnt one.
        same: Columns in which two rows must agree to be compared at all.
        labels: Answers to learn from: one or more tables of `id1`, `id2` and `label`.
        fast: Whether an encoder that is given by name skips its transformer, and uses its token embeddings alone.
        keep: Which row of a group stays: the "first", the "last" or the "longest".
    """
    if keep not in get_args(Keep):
        raise InputError(f"{setting('keep')} is {keep!r}. Expected first, last or longest.")
    texts = Texts.read(source, text_columns, id_column)
    settings = Settings(as_classifier(classifier), threshold, min_probability, top_k, min_cosine, listed(same))
    matcher = Matcher(as_encoder(encoder, fast, "auto"), [texts], settings, labels)
    return Duplicates(matcher, matcher.threshold, keep)


class Duplicates(Result):
    """What `find_duplicates` found.

    Attributes:
        texts: The input's texts and ids.
        threshold: The least score of a duplicate.
        group_numbers: Each row's group. They count from 1 in the order of their first rows.
        duplicate_of: For each row that goes, the index of the kept row that it duplicates, and -1 for a kept row.
    """

    pair_columns = (*PAIR_COLUMNS, "score", "group")

    def __init__(self, matcher: Matcher, threshold: float, keep: Keep) -> None:
        super().__init__(matcher, threshold)
        self.texts = matcher.tables[0]
        self._keep = keep
        self.item_groups = _find_groups(matcher, self.verdicts)
        self.group_numbers = _number_groups(self.item_groups, matcher.items.item_of_row)

        # Of an item's equal rows, one stands for it.
        item_of_row = matcher.items.item_of_row
        preferred = _rows_by_preference(self.texts, keep)
        preferred = preferred[item_of_row[preferred] != NO_ITEM]
        firsts = np.unique(item_of_row[preferred], return_index=True)[1]
        self._row_of_item = preferred[firsts]

        # The pairs that are scored for this depend on the rows' order, and must not reach the questions.
        self._drop_verdicts = replace(self.verdicts, book=self.verdicts.book.copy())
        survivors = choose_survivors(self.item_groups, np.argsort(firsts), self._drop_verdicts)
        kept_items = np.where(survivors == KEPT, np.arange(len(survivors)), survivors)
        kept_rows = self._row_of_item[kept_items][item_of_row]
        is_kept = (item_of_row == NO_ITEM) | (kept_rows == np.arange(len(item_of_row)))
        self.duplicate_of = np.where(is_kept, KEPT, kept_rows)

    def at(self, min_probability: float) -> "Duplicates":
        """The same scores cut at another probability, or at another cosine if that decides. Nothing is encoded."""
        return Duplicates(self.matcher, self._checked_cut(min_probability), self._keep)

    def summary(self) -> str:
        """A few lines on what was read, what would go, the largest group and what is in doubt."""
        rows, dropped = len(self.duplicate_of), int(np.sum(self.duplicate_of != KEPT))
        columns = ", ".join(self.texts.columns)
        lines = [f"Of {rows:,} row(s), compared by {columns}, {dropped:,} would go at {self._cut_in_words}."]
        sizes = np.bincount(self.group_numbers)
        if sizes.max() > 1:
            example = self.texts.texts[int(np.argmax(self.group_numbers == sizes.argmax()))]
            lines.append(f"The largest of {np.sum(sizes > 1):,} group(s) has {sizes.max():,} rows: {example[:80]!r}")
        return "\n".join(lines + self._closing_lines())

    def pairs(self) -> Iterator[Record]:
        """The duplicate pairs, surest first: `id1`, `id2`, `sentence1`, `sentence2`, `score` and `group`.

        Each row that goes is there with the row that is kept for it. Of a large group, not every pair is.
        """
        accepted = self._drop_verdicts.accepted()
        accepted = accepted[self.are_found(accepted)]
        dropped = np.flatnonzero(self.duplicate_of != KEPT)
        first = np.concatenate([self.duplicate_of[dropped], self._row_of_item[accepted.left]])
        second = np.concatenate([dropped, self._row_of_item[accepted.right]])
        scores = np.concatenate([self._drop_scores[dropped], accepted.scores])
        keys, places = np.unique(IndexPairs.between(first, second).keys, return_index=True)
        distinct = IndexPairs.from_keys(keys)
        rows = ScoredPairs(distinct.left, distinct.right, scores[places]).surest_first()
        for record, group in zip(self.matcher.records(rows), self.group_numbers[rows.left].tolist(), strict=True):
            yield record | {"group": group}

    def groups(self) -> Iterator[Record]:
        """Every input row: `id`, `text`, `group`, `size`, `keep`, `duplicate_of`, `score`, and the user's columns."""
        ids, texts = self.texts.ids, self.texts.texts
        sizes = np.bincount(self.group_numbers).tolist()
        decisions = zip(
            self.group_numbers.tolist(), self.duplicate_of.tolist(), self._drop_scores.tolist(), strict=True
        )
        for index, (row, (group, kept, score)) in enumerate(zip(self.texts.table, decisions, strict=True)):
            record: Record = {"id": ids[index], "text": texts[index], "group": group, "size": sizes[group]}
            if kept == KEPT:
                record |= {"keep": True, "duplicate_of": None, "score": None}
            else:
                record |= {"keep": False, "duplicate_of": ids[kept], "score": score}
            yield record | {name: row.cells.get(column) for column, name in self._other_columns.items()}

    @property
    def group_columns(self) -> list[str]:
        """The keys of each of `groups`."""
        return [*_GROUP_COLUMNS, *self._other_columns.values()]

    def groups_frame(self) -> "pandas.DataFrame":
        """`groups` as a DataFrame."""
        records = list(self.groups())
        groups = frame(records, self.group_columns)
        # Left to pandas, whole-number ids among empty cells would become floats.
        groups["duplicate_of"] = np.array([record["duplicate_of"] for record in records] + [None], object)[:-1]
        return groups

    def kept_rows(self) -> Iterator[Record]:
        """The input's rows that stay, with every column."""
        return own_rows(self.texts, self.duplicate_of == KEPT)

    def deduplicated(self) -> "pandas.DataFrame":
        """`kept_rows` as a DataFrame. If the input was one, the rows keep their index."""
        return own_frame(self.texts, self.duplicate_of == KEPT)

    def score(self, truth: Source | Truth) -> Agreement:
        """Precision, recall and F1 over the pairs inside the groups.

        Args:
            truth: A table of `id` and `group`, or of the true pairs as `id1` and `id2`. If it has a `label` that
                says no for some pairs, only its own pairs are scored.
        """
        return read_truth(truth, self.texts).of_groups(self.group_numbers)

    def are_found(self, pairs: IndexPairs) -> np.ndarray:
        """Which of these pairs of items share a group."""
        return self.item_groups[pairs.left] == self.item_groups[pairs.right]

    def _support(self, pairs: IndexPairs) -> np.ndarray:
        """The other members of a group vouch for a pair inside it, and against a pair that leads out of it."""
        sizes = np.bincount(self.item_groups)[self.item_groups]
        larger = np.maximum(sizes[pairs.left], sizes[pairs.right]).clip(2, _MOST_WITNESSES)
        return np.log2(larger / 2) * np.where(self.are_found(pairs), 1, -0.25)

    def _largest_groups(self) -> list[ShownGroup]:
        sizes = np.bincount(self.group_numbers)
        shown = []
        for number in np.argsort(-sizes, kind="stable")[:_GROUPS_SHOWN].tolist():
            if sizes[number] > 1:
                rows = np.flatnonzero(self.group_numbers == number)
                kept_first = rows[np.argsort(self.duplicate_of[rows] != KEPT, kind="stable")]
                shown.append(ShownGroup(number, len(rows), list(map(self._shown_row, kept_first[:_ROWS_SHOWN]))))
        return shown

    def _shown_row(self, row: int) -> ShownRow:
        ids, kept = self.texts.ids, self.duplicate_of[row]
        return ShownRow(id_key(ids[row]), self.texts.texts[row], None if kept == KEPT else id_key(ids[kept]))

    @cached_property
    def _drop_scores(self) -> np.ndarray:
        """Each row's score with the row that is kept for it."""
        item_of_row = self.matcher.items.item_of_row
        dropped = np.flatnonzero(self.duplicate_of != KEPT)
        unequal = dropped[item_of_row[dropped] != item_of_row[self.duplicate_of[dropped]]]
        pairs = IndexPairs.between(item_of_row[unequal], item_of_row[self.duplicate_of[unequal]])
        scores = np.full(len(item_of_row), self.verdicts.book.scored.scores.max(initial=self.matcher.top_score))
        scores[unequal] = self._drop_verdicts.book.scores(pairs)
        return scores

    @cached_property
    def _other_columns(self) -> dict[str, str]:
        """The user's columns that `id` and `text` don't repeat, with the names that they get beside ours."""
        texts = self.texts
        columns = own_columns(texts)
        if list(texts.columns) == ["text"]:
            columns.remove("text")
        if "id" in columns and [row.cells.get("id") for row in texts.table] == texts.ids:
            columns.remove("id")
        renamed = beside(columns, _GROUP_COLUMNS)
        return {column: renamed.get(column, column) for column in columns}


def _find_groups(matcher: Matcher, verdicts: Verdicts) -> np.ndarray:
    """Each item's group.

    In a group of more than `top_k`, every item's neighbours can be in that group, which hides the group next to it.
    So one item of each such group is searched for again, among the others.
    """
    items, answers, comparison = matcher.items, matcher.answers, matcher.comparison
    groups = answered_groups(len(items), answers.saying(Answer.YES), answers.saying(Answer.NO))
    groups = average_linkage(groups, verdicts)
    while len(crowded := np.flatnonzero(np.bincount(groups) > matcher.top_k)) > 1:
        vectors = comparison.meaning.vectors[crowded]
        found = table_pairs(nearest(vectors, items.blocks[crowded], matcher.top_k, device=comparison.encoder.device))
        verdicts.book.scores(IndexPairs(crowded[found.left], crowded[found.right]))
        before, groups = groups, average_linkage(groups, verdicts)
        if np.array_equal(before, groups):
            break
    return groups


def _number_groups(item_groups: np.ndarray, item_of_row: np.ndarray) -> np.ndarray:
    """Each row's group, from 1 in the order of the rows. A row with no text is a group of its own."""
    alone = len(item_groups) + np.arange(len(item_of_row))
    names = np.where(item_of_row == NO_ITEM, alone, item_groups[item_of_row])
    _, first_rows, inverse = np.unique(names, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[inverse] + 1


def _rows_by_preference(texts: Texts, keep: Keep) -> np.ndarray:
    if keep == "longest":
        return np.argsort([-len(text) for text in texts.texts], kind="stable")
    rows = np.arange(len(texts.texts))
    return rows if keep == "first" else rows[::-1]
