"""Labels as users write them, and the numbers that a model trains on."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

import numpy as np

from hf_pairs.data.reading import read_table
from hf_pairs.data.table import as_number, column_key
from hf_pairs.errors import InputError

logger = logging.getLogger(__name__)

Label = bool | int | float | str

MAX_NUMBERED_CLASSES = 10
_SPELLED = {"true": True, "false": False} | dict.fromkeys(("", "nan", "na", "n/a", "#n/a", "null"))
_YES = re.compile(
    r"^(y|t|ja|oui|s[ií]|wahr|vrai)$|^(yes|true|pos|same|dup|para|match|entail|equiv|similar|rele|rela|equal|ident)"
)
_NO = re.compile(r"^(n|f|nein|faux)$|^(no|fals|neg|diff|dis|un|mis|irr|contra|other)|[\W_]not?[\W_]")


class TaskKind(Enum):
    """What a pair model predicts."""

    BINARY = "binary"
    MULTICLASS = "multiclass"
    REGRESSION = "regression"

    @classmethod
    def of(cls, classes: Sequence[Label]) -> "TaskKind":
        """The kind of a model with these classes. A regression has none."""
        if not classes:
            return cls.REGRESSION
        return cls.BINARY if len(classes) == 2 else cls.MULTICLASS


def parse_label(text: str) -> Label | None:
    """A cell as the number, truth value or name that it spells; None if it is empty or says so."""
    if (number := as_number(text)) is not None and not re.match(r"0\d", text):
        return int(number) if number.is_integer() else number
    return _SPELLED.get(text.casefold(), text)


def label_key(label: Any) -> Any:
    """What two spellings of one label have in common."""
    return label.casefold() if isinstance(label, str) else label


@dataclass
class Pairs:
    """Pairs of texts, with each one's label (None if it has none) and its place in the input."""

    name: str
    first: list[str]
    second: list[str]
    labels: list[Label | None]
    places: list[str]
    label_column: str | None = None

    @classmethod
    def read(
        cls,
        source: Any,
        text_columns: Sequence[str] | None = None,
        label_column: str | None = None,
        need_labels: bool = True,
    ) -> Self:
        if isinstance(source, cls):
            return source
        table = read_table(source, [*(text_columns or ()), label_column])
        first, second = texts = table.text_columns(text_columns, 2)
        if need_labels:
            column: str | None = table.required_label_column(label_column, texts)
        else:
            column = table.find(label_column) if label_column else table.label_column(None, texts)
        pairs = cls(table.name, [], [], [], [], column)
        for row in table:
            pairs.first.append(row.text(first))
            pairs.second.append(row.text(second))
            pairs.labels.append(parse_label(row.text(column)) if column else None)
            pairs.places.append(row.place)
        return pairs

    def __len__(self) -> int:
        return len(self.first)

    def select(self, indices: Any) -> Self:
        first, second, labels, places = (
            [column[index] for index in indices] for column in (self.first, self.second, self.labels, self.places)
        )
        return type(self)(self.name, first, second, labels, places, self.label_column)

    def have_both_texts(self) -> np.ndarray:
        """Which pairs have both texts."""
        return np.array([bool(a and b) for a, b in zip(self.first, self.second, strict=True)])

    def identities(self) -> list[frozenset[str]]:
        """Equal for pairs of the same two texts, in either order."""
        return list(map(frozenset, zip(self.first, self.second, strict=True)))


@dataclass(frozen=True)
class LabelSet:
    """The classes in the model's order, the positive one last if there are two. Empty for scores."""

    classes: tuple[Label, ...] = ()

    @classmethod
    def infer(cls, pairs: Pairs, task: str | None = None, positive: str | None = None) -> Self:
        present = [label for label in pairs.labels if label is not None]
        counts = Counter(map(label_key, present))
        spelling = {label_key(label): label for label, _ in reversed(Counter(present).most_common())}
        numeric = [key for key in counts if not isinstance(key, str)]
        if -1 in counts and set(counts) != {-1, 1} and all(key == -1 or key >= 0 for key in numeric):
            del counts[-1]
        if len(counts) < 2:
            raise InputError(f"{pairs.name} needs two or more different labels, but has {list(counts) or 'none'}.")
        real = any(isinstance(key, float) for key in numeric)
        many = len(numeric) > MAX_NUMBERED_CLASSES or column_key(pairs.label_column or "") == "score"
        if task == "regression" or (task is None and len(numeric) > 2 and (real or many)):
            return cls()
        named = [key for key in counts if isinstance(key, str) and as_number(key) is None]
        if task is None and named and len(counts) > 2 and (numbers := [key for key in counts if key in numeric]):
            odd = min(named, numbers, key=lambda keys: sum(counts[key] for key in keys))[0]
            place = pairs.places[list(map(label_key, pairs.labels)).index(odd)]
            raise InputError(
                f"{place}: with {spelling[odd]!r}, the labels mix numbers and names. "
                "Mend it, or add --task classification if it is a class of its own."
            )
        keys = sorted(counts, key=lambda key: (isinstance(key, str), key))
        if len(keys) == 2:
            keys = positive_last(sorted(keys, key=lambda key: -counts[key]))
        if positive is not None:
            chosen = label_key(parse_label(positive.strip()))
            if len(keys) != 2 or chosen not in keys:
                found = [spelling[key] for key in keys]
                raise InputError(f"--positive_label {positive} must be one of two labels, but the labels are {found}.")
            keys.sort(key=lambda key: key == chosen)
        return cls(tuple(spelling[key] for key in keys))

    @property
    def kind(self) -> TaskKind:
        return TaskKind.of(self.classes)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def is_yes_and_no(self) -> bool:
        return self.is_binary and _affirmation(self.classes[0]) < _affirmation(self.classes[1])

    def covers(self, pairs: Pairs) -> bool:
        return set(map(label_key, pairs.labels)) <= {None, -1, *map(label_key, self.classes)}

    def encode(self, pairs: Pairs) -> np.ndarray:
        """Each pair's class index or score, and NaN where it has no label."""
        index = {label_key(label): number for number, label in enumerate(self.classes)}
        # GLUE marks an unlabelled pair with -1, which is a real score only on a scale that goes below zero.
        signed = any(isinstance(label, int | float) and label < 0 and label != -1 for label in pairs.labels)
        targets = np.full(len(pairs), np.nan)
        for row, label in enumerate(pairs.labels):
            if label is None or (label == -1 and -1 not in index and (self.classes or not signed)):
                continue
            if label_key(label) in index:
                targets[row] = index[label_key(label)]
            elif self.classes:
                known = ", ".join(map(repr, self.classes))
                raise InputError(f"{pairs.places[row]}: the label {label!r} is not among the trained labels: {known}.")
            elif isinstance(label, str):
                raise InputError(f"{pairs.places[row]}: expected a score but found {label!r}. Mend or empty the cell.")
            else:
                targets[row] = label
        return targets

    def usable(self, pairs: Pairs) -> tuple[Pairs, np.ndarray]:
        """The pairs that have a label and both texts, with their targets. Says how many were skipped."""
        targets = self.encode(pairs)
        whole = pairs.have_both_texts()
        for reason, skipped in (("no label", np.isnan(targets)), ("an empty text", ~whole & ~np.isnan(targets))):
            if skipped.any():
                first = pairs.places[skipped.argmax()]
                logger.warning("Skipped %d pair(s) with %s (the first: %s)", skipped.sum(), reason, first)
        kept = np.flatnonzero(whole & ~np.isnan(targets))
        if not len(kept):
            raise InputError(f"{pairs.name} has no pair with two texts and a label.")
        return pairs.select(kept), targets[kept]


def positive_last(labels: Sequence[Any]) -> list[Any]:
    """Two labels, with the higher number or the name that says yes last. If neither says, they keep their order."""
    return sorted(labels, key=_affirmation if any(isinstance(label, str) for label in labels) else float)


def _affirmation(label: Label) -> int:
    name = str(label).casefold()
    return -1 if _NO.search(name) else 1 if _YES.search(name) else 0
