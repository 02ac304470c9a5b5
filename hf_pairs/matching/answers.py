"""A user's answers: pairs of rows that are the same, that are different, or that they can't tell."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Self

import numpy as np
from rapidfuzz import fuzz, utils

from hf_pairs.data.cells import Label
from hf_pairs.data.ids import IdPairs, read_id_pairs
from hf_pairs.data.polarity import affirmation
from hf_pairs.data.reading import Source, matching_paths, read_table
from hf_pairs.data.table import Table
from hf_pairs.data.texts import Texts
from hf_pairs.errors import InputError, setting
from hf_pairs.matching.items import NO_ITEM
from hf_pairs.matching.pairs import IndexPairs

logger = logging.getLogger(__name__)

_UNSURE = {"unsure", "not sure", "skip", "skipped", "maybe", "unknown", "unclear", "don't know", "u", "s"}
_LEAST_TEXT_AGREEMENT = 60  # of 100
_ROWS_CHECKED = 50


class Answer(IntEnum):
    """What a user said of a pair."""

    NO = 0
    YES = 1
    UNSURE = 2


@dataclass(frozen=True)
class Answers(IndexPairs):
    """Distinct pairs with an `Answer` each."""

    values: np.ndarray

    @classmethod
    def latest(cls, first: np.ndarray, second: np.ndarray, values: np.ndarray) -> Self:
        """Of several answers about one pair, the last counts. `UNSURE` takes nothing back."""
        order = np.lexsort((-np.arange(len(values)), values == Answer.UNSURE))
        keys, places = np.unique(IndexPairs.between(first, second).keys[order], return_index=True)
        pairs = IndexPairs.from_keys(keys)
        return cls(pairs.left, pairs.right, values[order][places])

    def saying(self, answer: Answer) -> Self:
        """The pairs with this answer."""
        return self[self.values == answer]

    def about_items(self, item_of_row: np.ndarray) -> Self:
        """From answers about rows, those about the rows' items."""
        first, second = item_of_row[self.left], item_of_row[self.right]
        is_pair = (first != second) & (first != NO_ITEM) & (second != NO_ITEM)
        return self.latest(first[is_pair], second[is_pair], self.values[is_pair])


def read_answers(labels: Source | Sequence[Source] | None, tables: Sequence[Texts]) -> Answers:
    """The answers about rows in one labels file or several. The right table's rows follow the left one's.

    Args:
        labels: Tables of `id1`, `id2` and `label`. A row with an empty label is no answer.
        tables: The table that the ids refer to, or the left and the right one.
    """
    offset = len(tables[0].ids) if len(tables) == 2 else 0
    found: list[tuple[int, int, Answer]] = []
    for table in map(read_table, _each_source(labels)):
        pairs = read_id_pairs(table, tables[0].ids, tables[-1].ids)
        _check_texts(table, pairs, tables[0])
        for left, right, label, place in zip(pairs.left, pairs.right, pairs.labels, pairs.places, strict=True):
            if label is not None:
                found.append((left, right + offset, as_answer(label, place)))
    if labels is not None and not found:
        raise InputError(f"{setting('labels')} holds no answer. Write yes or no in its `label` column.")
    return Answers.latest(*np.array(found, np.int64).reshape(-1, 3).T)


def as_answer(label: Label, place: str) -> Answer:
    """The answer that a label spells. `place` is where it stands, for the error if it spells none."""
    if str(label).casefold() in _UNSURE or label == -1:
        return Answer.UNSURE
    is_other_number = not isinstance(label, str) and label not in (0, 1)
    if is_other_number or not affirmation(label):
        raise InputError(f"{place}: the label is {label!r}. Expected yes, no or unsure, or an empty cell.")
    return Answer.YES if affirmation(label) > 0 else Answer.NO


def check_holds_no_answers(path: str | Path) -> None:
    """Refuse to let a file be replaced if someone has written labels in it."""
    if not Path(path).is_file() or not Path(path).stat().st_size:
        return
    try:
        table = read_table(path)
        column = table.find("label")
        is_questions = column and table.find("id1") and table.find("id2")
        answered = sum(bool(row.text(column)) for row in table) if column and is_questions else 0
    except InputError:
        with Path(path).open("rb") as file:  # a spreadsheet's mishap is no reason to lose what was typed
            header = file.readline(1000)
        if b"id1" in header and b"label" in header and len(header) < Path(path).stat().st_size:
            raise InputError(f"{path} may hold answers, and can't be read to check. Write to another file.") from None
        return
    if answered:
        raise InputError(
            f"{path} holds {answered} answer(s), which would be lost. Pass it as {setting('labels')}, "
            "and write to another file."
        )


def _each_source(labels: Source | Sequence[Source] | None) -> list[Source]:
    """A list of rows is one source, and a list of files or tables is several. So is a glob."""
    if labels is None:
        return []
    is_list = isinstance(labels, list | tuple) and not any(isinstance(row, dict | list | tuple) for row in labels)
    sources: list[Source] = []
    for source in labels if is_list else [labels]:  # type: ignore[union-attr]
        is_path = isinstance(source, str | os.PathLike)
        sources += (matching_paths(os.fspath(source)) if is_path else []) or [source]  # type: ignore[arg-type,list-item]
    return sources


def _check_texts(table: Table, pairs: IdPairs, texts: Texts) -> None:
    """Row numbers move when a file is sorted or edited, and the answers would then be about other rows."""
    column = table.find("sentence1")
    if not column:
        return
    quoted = [(row.text(column), texts.texts[index]) for row, index in zip(table, pairs.left, strict=True)]
    checked = [(then, now) for then, now in quoted[:_ROWS_CHECKED] if then != now and then]
    moved = [then for then, now in checked if _agreement(then, now) < _LEAST_TEXT_AGREEMENT]
    if moved and 4 * len(moved) >= min(len(quoted), _ROWS_CHECKED):
        raise InputError(
            f"{table.name} is about other rows than {texts.table.name} has now: the text {moved[0][:60]!r} is no "
            f"longer at its id. Use the file that the questions came from, and the same {setting('id_column')}."
        )


def _agreement(first: str, second: str) -> float:
    return fuzz.token_set_ratio(first[:1000], second[:1000], processor=utils.default_process)
