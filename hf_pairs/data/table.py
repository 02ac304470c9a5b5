"""Rows from any source, and which of their columns hold texts and labels."""

import math
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from hf_pairs.errors import ColumnError, InputError

MAX_TEXT = 1_000_000

PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("sentence_a", "sentence_b"),
    ("#1 string", "#2 string"),
    ("question", "sentence"),
)
TEXT_NAMES = ("text", "sentence", "question", "query", "title", "body", "description", "content", "message")
LABEL_NAMES = ("label", "labels", "gold_label", "is_duplicate", "quality", "score", "category", "class", "intent")

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)


def column_key(name: str) -> str:
    """A column's name without the case, spaces and underscores that people vary."""
    return re.sub(r"[\s_]+", "", name).casefold()


USUAL_KEYS = frozenset(map(column_key, (*sum(PAIR_NAMES, ()), *TEXT_NAMES, *LABEL_NAMES)))


def as_number(text: str) -> float | None:
    """The number that a cell spells, with a decimal point or comma."""
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


class Row(NamedTuple):
    origin: str  # such as "pairs.csv, line"
    number: int
    cells: dict[str, Any]

    @property
    def place(self) -> str:
        return f"{self.origin} {self.number}"

    def text(self, column: str) -> str:
        return self.as_text(self.cells.get(column))

    def as_text(self, value: Any) -> str:
        """One of this row's values without outer whitespace; empty if it is missing."""
        if not isinstance(value, str):
            if isinstance(value, list | dict | bytes):
                raise InputError(f"{self.place}: expected a text but found a {type(value).__name__}.")
            return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)
        if len(value) > MAX_TEXT:
            raise InputError(f"{self.place}: a text has {len(value):,} characters; the limit is {MAX_TEXT:,}.")
        return value.strip()


@dataclass(frozen=True)
class Table:
    """Rows that are read afresh, one at a time, each time that the table is iterated."""

    name: str
    columns: Sequence[str]
    rows: Callable[[], Iterator[Row]]
    has_header: bool = True

    def __iter__(self) -> Iterator[Row]:
        return self.rows()

    def find(self, *names: str) -> str | None:
        """The first of `names` that is a column here, as the table spells it."""
        spelling = {column_key(column): column for column in reversed(self.columns)}
        matches = (name if name in self.columns else spelling.get(column_key(name)) for name in names)
        return next(filter(None, matches), None)

    def column(self, name: str, flag: str) -> str:
        if found := self.find(name):
            return found
        raise self._column_error(f"has no column {name!r}", f"Name one of them with {flag}.")

    def text_columns(self, chosen: Sequence[str] | None, count: int | None = None) -> list[str]:
        """The columns of text: `count` of them, or with no count, those of a pair or else a single one."""
        if chosen:
            if len(chosen) == 1 and not self.find(chosen[0]):
                chosen = chosen[0].split(",")
            if count and len(chosen) != count:
                raise InputError(f"--text_columns names {len(chosen)} column(s), but this command reads {count}.")
            return [self.column(name, "--text_columns") for name in chosen]
        for candidate in self._text_candidates():
            if len(candidate) == count or (count is None and candidate):
                return candidate
        example = shlex.join([*self.columns, "SECOND"][: count or 1])
        wanted = "two columns hold the pair" if count == 2 else "column holds the text"
        raise self._column_error(f"does not show which {wanted}", f"Add, for example, --text_columns {example}")

    def label_column(self, chosen: str | None, texts: Sequence[str]) -> str | None:
        """The column of labels or scores, if there is one."""
        if chosen:
            return self.column(chosen, "--label_column")
        others = [column for column in self.columns if column not in texts]
        if not self.has_header:
            head = list(islice(self, 100))
            others = [column for column in others if any(row.text(column) for row in head)]
            return others[0] if len(others) == 1 else None
        return next((column for name in LABEL_NAMES if (column := self.find(name)) in others), None)

    def required_label_column(self, chosen: str | None, texts: Sequence[str]) -> str:
        if found := self.label_column(chosen, texts):
            return found
        example = next((column for column in reversed(self.columns) if column not in texts), "NAME")
        fix = f"Add, for example, --label_column {shlex.quote(example)}"
        raise self._column_error("does not show which column holds the labels", fix)

    def _text_candidates(self) -> Iterator[list[str]]:
        if len(self.columns) == 1:
            yield list(self.columns)
        elif not self.has_header:
            head = list(islice(self, 100))
            wordy = [c for c in self.columns if any(row.text(c) and as_number(row.text(c)) is None for row in head)]
            yield [c for c in wordy if 2 * sum(" " in row.text(c) for row in head) > len(head)]
            yield wordy
        for pair in PAIR_NAMES:
            if len(found := list(filter(None, map(self.find, pair)))) == 2:
                yield found
        usual = list(filter(None, map(self.find, TEXT_NAMES)))
        if len(usual) == 1 or self.find("text"):
            yield usual[:1]

    def _column_error(self, problem: str, fix: str) -> InputError:
        numbered = "" if self.has_header else " (numbered, as it has no header)"
        return ColumnError(f"{self.name} {problem}. Its columns{numbered}: {', '.join(map(repr, self.columns))}.", fix)
