"""A score that needs no labels: how well an encoder ranks a text's duplicates above its rivals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hf_pairs.inference.encoder import Encoder
from hf_pairs.metrics.retrieval import same_label_map
from hf_pairs.training.tsdae.lessons import Lesson
from hf_pairs.training.tsdae.splits import TsdaeSplits

_FEWEST_QUERIES, _MOST_QUERIES = 10, 200


@dataclass(frozen=True)
class Check:
    """Texts with their groups by the teacher.

    Attributes:
        texts: The queries, their partners and their rivals.
        groups: Each one's group.
        is_query: Which are the queries.
    """

    texts: list[str]
    groups: np.ndarray
    is_query: np.ndarray

    @classmethod
    def of(cls, lessons: Sequence[Lesson], splits: TsdaeSplits, are_taught: bool) -> Self | None:
        """Return the check for these `lessons` on `splits`, or None if too few can serve.

        If they `are_taught` to the model, only those of held-out texts can.
        """
        held_out = set(splits.validation.keys.tolist())
        queries = [lesson for lesson in lessons if lesson.is_clear and (lesson.key in held_out or not are_taught)]
        queries = sorted(queries, key=lambda lesson: lesson.key)[:_MOST_QUERIES]
        if len(queries) < _FEWEST_QUERIES:
            return None

        group_of = {key: lesson.group for lesson in lessons for key in (lesson.key, *lesson.partners)}
        query_keys = {lesson.key for lesson in queries}
        keys = sorted(query_keys.union(*(lesson.others for lesson in queries)))
        return cls(
            texts=splits.texts_of(keys).as_list(),
            groups=np.array([group_of.get(key, -1 - place) for place, key in enumerate(keys)]),
            is_query=np.array([key in query_keys for key in keys]),
        )

    def precisions(self, encoder: Encoder) -> list[float]:
        """Return each query's average precision, where `encoder` ranks the texts and a hit is in its group."""
        return same_label_map(encoder.encode(self.texts, normalize=True), self.groups)[self.is_query].tolist()
