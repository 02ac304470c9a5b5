"""What `duplicates` teaches about a corpus. A text is named by its key in the `Corpus`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow

from hf_pairs.training.columns import list_column


@dataclass(frozen=True)
class Lesson:
    """A text that has a duplicate.

    Attributes:
        key: The text.
        group: A number that it shares with its duplicates.
        partners: Some of those duplicates.
        rivals: The nearest of the texts that are surely no duplicates of it, the nearest first.
        is_clear: Whether its group has a clear edge, and doesn't shade into texts that are nearly duplicates too.
    """

    key: int
    group: int
    partners: list[int]
    rivals: list[int]
    is_clear: bool

    @property
    def others(self) -> list[int]:
        """The partners, and then the rivals."""
        return self.partners + self.rivals


def for_training(lessons: Sequence[Lesson], held_out: np.ndarray) -> list[Lesson]:
    """Return the clear `lessons`, with no text whose key is `held_out`. An unclear one's rivals may be duplicates."""
    hidden = set(held_out.tolist())

    def visible(keys: list[int]) -> list[int]:
        return [key for key in keys if key not in hidden]

    own = (lesson for lesson in lessons if lesson.is_clear and lesson.key not in hidden)
    trimmed = (replace(lesson, partners=visible(lesson.partners), rivals=visible(lesson.rivals)) for lesson in own)
    return [lesson for lesson in trimmed if lesson.partners and lesson.rivals]


def lesson_columns(
    lessons: Sequence[Lesson], keys: np.ndarray, tokens_of: Callable[[list[int]], list[np.ndarray]]
) -> dict[str, pyarrow.Array]:
    """Return the columns from which the collator draws each text's partner and rivals.

    Args:
        lessons: Those of any texts.
        keys: The texts that get a row. One without a lesson gets empty cells.
        tokens_of: Tokenises the texts with some keys.
    """
    by_key = {lesson.key: lesson for lesson in lessons}
    own = [by_key.get(key) or Lesson(key, 0, [], [], False) for key in keys.tolist()]
    needed = sorted({key for lesson in own for key in lesson.others})
    tokens = dict(zip(needed, tokens_of(needed), strict=True)) if needed else {}
    others = [[tokens[key] for key in lesson.others] for lesson in own]
    return {
        "other_ids": list_column([np.concatenate([[], *texts]) for texts in others], np.int32),
        "other_lengths": list_column([np.array(list(map(len, texts))) for texts in others], np.int32),
        "partner_count": pyarrow.array([len(lesson.partners) for lesson in own], pyarrow.int32()),
    }
