"""Labels as users write them, and the numbers that a model trains on."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Self

import numpy as np

from hf_pairs.data.cells import Label, as_number, parse_label
from hf_pairs.data.names import column_key, quoted
from hf_pairs.data.pairs import Pairs
from hf_pairs.data.polarity import affirmation, find_positive, positive_last
from hf_pairs.errors import InputError, setting

__all__ = ["Label", "LabelSet", "Pairs", "TaskKind", "has_many_minus_ones", "label_key", "parse_label", "positive_last"]

logger = logging.getLogger(__name__)

MAX_NUMBERED_CLASSES = 10
_UNLABELLED = -1  # how GLUE and SNLI mark a pair with no label
_RARE_SHARE = 0.05
_SHORT_FORMS = {"y": "yes", "n": "no"}
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])")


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


@lru_cache(maxsize=1024, typed=True)
def label_key(label: Label) -> Label:
    """What two spellings of one label have in common, such as `Yes` and `y`, or `not same` and `not_same`."""
    if not isinstance(label, str):
        return label
    name = _BETWEEN_WORDS.sub("_", label.casefold())
    return _SHORT_FORMS.get(name, name)


@dataclass(frozen=True)
class LabelSet:
    """What a model predicts.

    Attributes:
        classes: The labels in the model's order, with the positive one last if there are two. Empty for scores.
    """

    classes: tuple[Label, ...] = ()

    @classmethod
    def infer(cls, pairs: Pairs, task: str | None = None, positive: Label | None = None) -> Self:
        """The classes that some pairs have, or an error that asks if their labels can be read in two ways.

        Args:
            pairs: The labelled pairs.
            task: `classification` or `regression`, if the user has said which.
            positive: The label that means yes, if the user has said which.
        """
        counts = _count_labels(pairs)
        if _UNLABELLED in counts and _minus_one_is_missing(pairs, counts, task, positive):
            del counts[_UNLABELLED]
        if len(counts) < 2:
            raise InputError(f"{pairs.name} needs two or more different labels, but has {list(counts) or 'none'}.")
        if task == "regression" or (task is None and positive is None and _are_scores(pairs, counts)):
            return cls()
        if task is None and len(counts) > 2:
            _check_no_strays(pairs, counts)
        classes = sorted(counts, key=_sort_key)
        if positive is not None:
            return cls(_with_chosen_last(classes, positive))
        if len(classes) == 2:
            return cls(_with_yes_last(pairs, classes))
        return cls(tuple(classes))

    @property
    def kind(self) -> TaskKind:
        """Whether there are two classes, more, or scores."""
        return TaskKind.of(self.classes)

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes."""
        return self.kind is TaskKind.BINARY

    def covers(self, pairs: Pairs) -> bool:
        """Whether each label of the pairs is one of the classes, or marks a pair as having none."""
        counts = _count_labels(pairs)
        unknown = set(map(label_key, counts)) - set(map(label_key, self.classes))
        if unknown == {_UNLABELLED}:
            return _is_rare(counts, _UNLABELLED) or not _are_whole_numbers(counts)
        return not unknown

    def encode(self, pairs: Pairs) -> np.ndarray:
        """Each pair's class index or score, and NaN where it has no label."""
        if self.kind is TaskKind.REGRESSION:
            return _encode_scores(pairs)
        indices = {label_key(label): index for index, label in enumerate(self.classes)}
        targets = np.full(len(pairs), np.nan)
        for row, label in enumerate(pairs.labels):
            if label is None:
                continue
            if label_key(label) in indices:
                targets[row] = indices[label_key(label)]
            elif label != _UNLABELLED:
                known = quoted(self.classes)
                raise InputError(f"{pairs.places[row]}: the label {label!r} is not among the trained labels: {known}.")
        return targets

    def usable(self, pairs: Pairs) -> tuple[Pairs, np.ndarray]:
        """The pairs that have a label and both texts, with their targets. Logs how many were skipped."""
        targets = self.encode(pairs)
        has_label = ~np.isnan(targets)
        has_texts = pairs.have_both_texts()
        _log_skipped(pairs, ~has_label, "no label")
        _log_skipped(pairs, has_label & ~has_texts, "an empty text")
        kept = np.flatnonzero(has_label & has_texts)
        if not len(kept):
            raise InputError(f"{pairs.name} has no pair with two texts and a label.")
        return pairs.select(kept), targets[kept]


def has_many_minus_ones(pairs: Pairs) -> bool:
    """Whether -1 is too common among the labels to be taken, unasked, as the mark of a pair with none."""
    return not _is_rare(_count_labels(pairs), _UNLABELLED)


def _count_labels(pairs: Pairs) -> Counter[Label]:
    """How many pairs have each label, under its most common spelling."""
    spellings: dict[Label, Label] = {}
    counts: Counter[Label] = Counter()
    for label, count in Counter(pairs.labels).most_common():
        if label is not None:
            counts[spellings.setdefault(label_key(label), label)] += count
    return counts


def _numbers(counts: Counter[Label]) -> list[float]:
    return [label for label in counts if not isinstance(label, str)]


def _are_whole_numbers(counts: Counter[Label]) -> bool:
    return all(type(label) is int for label in counts)


def _is_rare(counts: Counter[Label], label: Label) -> bool:
    return counts[label] <= _RARE_SHARE * counts.total()


def _are_scores(pairs: Pairs, counts: Counter[Label]) -> bool:
    numbers = _numbers(counts)
    if len(numbers) <= 2:
        return False
    has_fractions = any(isinstance(number, float) for number in numbers)
    return has_fractions or len(numbers) > MAX_NUMBERED_CLASSES or column_key(pairs.label_column or "") == "score"


def _goes_below_zero(counts: Counter[Label]) -> bool:
    """Whether -1 is on the labels' own scale, since it is the opposite of their 1 or others are negative too."""
    return set(counts) == {-1, 1} or any(number < 0 and number != _UNLABELLED for number in _numbers(counts))


def _minus_one_is_missing(pairs: Pairs, counts: Counter[Label], task: str | None, positive: Label | None) -> bool:
    if _goes_below_zero(counts):
        return False
    if len(counts) == 2 and _are_whole_numbers(counts) and positive is not None:
        return False
    if positive is not None or len(counts) < 3 or not _are_whole_numbers(counts):
        return True
    is_signed = set(counts) == {-1, 0, 1}
    if is_signed and task is not None:
        return False
    if _is_rare(counts, _UNLABELLED) or task == "regression" or len(counts) > MAX_NUMBERED_CLASSES:
        return True
    if task is not None:
        return False
    otherwise = f"add {setting('positive_label', '1')}" if is_signed else "empty those cells"
    raise InputError(
        f"{pairs.name}: {counts[_UNLABELLED]} of {counts.total()} labels are -1, which could be a class or no label. "
        f"Add {setting('task', 'classification')} if it is a class, or {otherwise} if it is no label."
    )


def _check_no_strays(pairs: Pairs, counts: Counter[Label]) -> None:
    """Refuse a label that is more likely a slip than a class."""
    numbers: list[Label] = [label for label in counts if not isinstance(label, str)]
    names: list[Label] = [label for label in counts if isinstance(label, str) and as_number(label) is None]
    first, second, third = (label for label, _ in counts.most_common(3))
    are_yes_and_no = affirmation(first) * affirmation(second) < 0
    if numbers and names:
        has_fewer_names = sum(counts[name] for name in names) <= sum(counts[number] for number in numbers)
        stray = names[0] if has_fewer_names else numbers[0]
        problem = "the labels mix numbers and names"
    elif names and are_yes_and_no and counts[third] == 1 and _is_rare(counts, third):
        stray = third
        problem = f"one label is neither {first!r} nor {second!r}"
    else:
        return
    place = pairs.places[pairs.labels.index(stray)]
    fix = f"Mend it, or add {setting('task', 'classification')} if it is a class of its own."
    raise InputError(f"{place}: with {stray!r}, {problem}. {fix}")


def _sort_key(label: Label) -> tuple[bool, float, str]:
    return (True, 0, label.casefold()) if isinstance(label, str) else (False, label, "")


def _with_chosen_last(classes: list[Label], positive: Label) -> tuple[Label, ...]:
    text = str(positive).strip()
    parsed = parse_label(text)
    chosen = label_key(text if parsed is None else parsed)
    if len(classes) != 2 or chosen not in map(label_key, classes):
        given = setting("positive_label", positive)
        raise InputError(f"{given} must be one of two labels, but the labels are [{quoted(classes)}].")
    return tuple(sorted(classes, key=lambda label: label_key(label) == chosen))


def _with_yes_last(pairs: Pairs, classes: list[Label]) -> tuple[Label, ...]:
    if find_positive(*classes) is None:
        choices = " or ".join(setting("positive_label", label) for label in classes)
        raise InputError(f"{pairs.name} has the labels {quoted(classes)}. Say which means yes, with {choices}")
    return tuple(positive_last(classes))


def _encode_scores(pairs: Pairs) -> np.ndarray:
    counts = _count_labels(pairs)
    keeps_minus_one = _goes_below_zero(counts) or set(counts) in ({-1, 0, 1}, {-1, 0})
    targets = np.full(len(pairs), np.nan)
    for row, label in enumerate(pairs.labels):
        if isinstance(label, str):
            raise InputError(f"{pairs.places[row]}: expected a score but found {label!r}. Mend or empty the cell.")
        if label is not None and (label != _UNLABELLED or keeps_minus_one):
            targets[row] = label
    return targets


def _log_skipped(pairs: Pairs, skipped: np.ndarray, reason: str) -> None:
    if skipped.any():
        first = pairs.places[skipped.argmax()]
        logger.warning("Skipped %d pair(s) with %s (the first: %s)", skipped.sum(), reason, first)
