"""Scoring a result against groups or matches that are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from hf_pairs.data.columns import find_id_pair
from hf_pairs.data.ids import id_key, read_id_pairs
from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.table import Table
from hf_pairs.data.texts import Texts
from hf_pairs.errors import InputError, setting
from hf_pairs.matching.answers import Answer, Answers, as_answer
from hf_pairs.matching.arrays import Ragged
from hf_pairs.matching.pairs import IndexPairs

_UNKNOWN = -1
_GROUP_NAMES = ("group", "cluster", "cluster_id", "group_id", "entity", "entity_id", "label")


@dataclass(frozen=True)
class Agreement:
    """How a result's pairs compare with the true ones. A share of no pairs is 0.

    Attributes:
        precision: The share of the found pairs that are true.
        recall: The share of the true pairs that are found.
        f1: Their harmonic mean.
    """

    precision: float
    recall: float
    f1: float

    @classmethod
    def of(cls, right: int, found: int, true: int) -> Self:
        """From the numbers of pairs that are found and true, that are found, and that are true."""
        return cls(right / max(1, found), right / max(1, true), 2 * right / max(1, found + true))

    def __str__(self) -> str:
        return f"precision {self.precision:.3f}, recall {self.recall:.3f}, F1 {self.f1:.3f}"


@dataclass(frozen=True)
class TrueGroups:
    """Each row's true group, or -1 for a row that the truth doesn't name."""

    groups: np.ndarray

    def of_groups(self, groups: np.ndarray) -> Agreement:
        """Compare the pairs inside these groups with those inside the true ones."""
        found, true = groups[self.groups != _UNKNOWN], self.groups[self.groups != _UNKNOWN]
        both = found.astype(np.int64) * len(groups) + true
        return Agreement.of(_pairs_inside(both), _pairs_inside(found), _pairs_inside(true))


@dataclass(frozen=True)
class TruePairs:
    """Pairs of rows. If none is marked as different, they are all the matches that there are."""

    pairs: Answers

    def of_groups(self, groups: np.ndarray) -> Agreement:
        """Compare the pairs inside these groups with the truth."""
        pairs = self.pairs
        if not self._is_complete:
            return self._of_decisions(groups[pairs.left] == groups[pairs.right])
        graph = sparse.coo_array((np.ones(len(pairs)), (pairs.left, pairs.right)), (len(groups), len(groups)))
        return TrueGroups(sparse.csgraph.connected_components(graph, directed=False)[1]).of_groups(groups)

    def of_links(self, links: IndexPairs) -> Agreement:
        """Compare these pairs of rows with the truth."""
        is_found = self.pairs.are_in(links)
        if self._is_complete:
            return Agreement.of(int(is_found.sum()), len(links), len(self.pairs))
        return self._of_decisions(is_found)

    @property
    def _is_complete(self) -> bool:
        return bool(np.all(self.pairs.values == Answer.YES))

    def _of_decisions(self, is_found: np.ndarray) -> Agreement:
        is_true = self.pairs.values == Answer.YES
        return Agreement.of(int(np.sum(is_found & is_true)), int(is_found.sum()), int(is_true.sum()))


Truth = TrueGroups | TruePairs


def read_truth(source: "Source | Truth", texts: Texts) -> Truth:
    """What is known about one table: `id` and `group`, or pairs as `read_true_pairs` takes them."""
    if isinstance(source, TrueGroups | TruePairs):
        return source
    table = read_table(source, _GROUP_NAMES)
    return read_true_pairs(table, [texts]) if find_id_pair(table) else _read_groups(table, texts)


def read_true_pairs(source: "Source | TruePairs", tables: Sequence[Texts]) -> TruePairs:
    """A table of `id1` and `id2`, which are matches unless a `label` says no."""
    if isinstance(source, TruePairs):
        return source
    table = read_table(source)
    pairs = read_id_pairs(table, tables[0].ids, tables[-1].ids, "label", need_labels=False)
    values = [Answer.YES] * len(pairs.left)
    if pairs.label_column:
        labels = zip(pairs.labels, pairs.places, strict=True)
        values = [Answer.UNSURE if label is None else as_answer(label, place) for label, place in labels]
    offset = len(tables[0].ids) if len(tables) == 2 else 0
    answers = Answers.latest(np.array(pairs.left), np.array(pairs.right) + offset, np.array(values))
    return TruePairs(answers[answers.values != Answer.UNSURE])


def _read_groups(table: Table, texts: Texts) -> TrueGroups:
    id_column, group_column = table.find("id"), table.find(*_GROUP_NAMES)
    if not (id_column and group_column):
        raise table.column_error("is no truth", f"{setting('truth')} takes `id` and `group`, or `id1` and `id2`.")
    row_of = {id_key(value): row for row, value in enumerate(texts.ids)}
    rows, names = [], []
    for row in table:
        key = id_key(row.value(id_column))
        if key not in row_of:
            raise InputError(f"{row.place}: {key[:80]!r} is not an id of {texts.table.name}.")
        if name := row.text(group_column):
            rows.append(row_of[key])
            names.append(name)
    groups = np.full(len(texts.ids), _UNKNOWN)
    groups[rows] = Ragged.numbered([names])[0].values
    return TrueGroups(groups)


def _pairs_inside(groups: np.ndarray) -> int:
    sizes = np.unique(groups, return_counts=True)[1]
    return int((sizes * (sizes - 1) // 2).sum())
