"""What the results of `find_duplicates` and `find_links` have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hf_pairs.data.writing import atomic_write, write_rows
from hf_pairs.errors import InputError, setting
from hf_pairs.matching.answers import Answer, check_holds_no_answers
from hf_pairs.matching.estimates import Estimate, estimate
from hf_pairs.matching.frames import frame
from hf_pairs.matching.learning import LearnedScorer
from hf_pairs.matching.matcher import Matcher, Record
from hf_pairs.matching.pairs import IndexPairs, ScoredPairs
from hf_pairs.matching.questions import Doubts
from hf_pairs.matching.review import data_digest, shown_pairs
from hf_pairs.reports.review.page import Review, ShownGroup, ShownPair, render_review

if TYPE_CHECKING:
    import pandas

PAIR_COLUMNS = ("id1", "id2", "sentence1", "sentence2")
LABEL_COLUMNS = (*PAIR_COLUMNS, "similarity", "label")
_QUESTIONS_SHOWN, _WEAKEST_SHOWN, _SUREST_SHOWN = 200, 20, 10


class Result(ABC):
    """Scored pairs, cut at a threshold.

    Attributes:
        threshold: The least score of a match.
    """

    pair_columns: Sequence[str]

    def __init__(self, matcher: Matcher, threshold: float) -> None:
        self.matcher = matcher
        self.threshold = threshold
        self.verdicts = matcher.verdicts(threshold)

    @abstractmethod
    def pairs(self) -> Iterator[Record]:
        """The matching pairs of rows, surest first."""

    @abstractmethod
    def are_found(self, pairs: IndexPairs) -> np.ndarray:
        """Which of these pairs of items the result takes to be the same."""

    @abstractmethod
    def summary(self) -> str:
        """A few lines on the result."""

    def __repr__(self) -> str:
        return self.summary()

    def pairs_frame(self) -> "pandas.DataFrame":
        """`pairs` as a DataFrame."""
        return frame(self.pairs(), self.pair_columns)

    def to_label(self, count: int, seed: int = 0) -> list[Record]:
        """Questions to answer: pairs spread over what is in doubt, and none that has an answer.

        Args:
            count: How many. There are fewer if fewer pairs were scored.
            seed: Another one draws other pairs.

        Returns:
            Rows of `id1`, `id2`, `sentence1`, `sentence2`, `similarity` (the score) and an empty `label`.
        """
        if count < 1:
            raise InputError(f"{setting('to_label')} is {count}. Expected 1 or more.")
        records = self.matcher.records(self.matcher.as_rows(self._questions(count, seed)), "similarity")
        return [record | {"label": None} for record in records]

    def write_questions(self, path: str | Path | None, count: int, seed: int = 0) -> None:
        """Write `to_label(count, seed)` to a file, or with no path to stdout. A file that holds answers is refused."""
        if path:
            check_holds_no_answers(path)
        write_rows(self.to_label(count, seed), path, LABEL_COLUMNS)

    def write_report(self, path: str | Path, seed: int = 0) -> None:
        """Write the page on which to review the result, and to answer questions that `seed` draws."""
        scored = self.verdicts.book.scored
        accepted = self.verdicts.accepted()
        matches = accepted[self.are_found(accepted)].surest_first()
        weakest, others = matches[::-1][:_WEAKEST_SHOWN], matches[:-_WEAKEST_SHOWN]
        review = Review(
            title="Matches in " + " and ".join(Path(texts.table.name).name for texts in self.matcher.tables),
            summary=self.summary().splitlines(),
            data_digest=data_digest(self.matcher),
            score_name=self._score_name,
            scores=scored.scores,
            threshold=self.threshold,
            questions=self._shown(self._questions(_QUESTIONS_SHOWN, seed)),
            weakest=self._shown(weakest),
            surest=self._shown(others[:_SUREST_SHOWN]),
            groups=self._largest_groups(),
        )
        with atomic_write(path) as partial:
            partial.write_text(render_review(review), encoding="utf-8", newline="\n")

    @cached_property
    def doubts(self) -> Doubts:
        """The pairs that have no answer, and how much each is in doubt."""
        return Doubts.of(self.matcher, self.verdicts)

    @cached_property
    def expected(self) -> Estimate | None:
        """The precision and recall to expect. Only answers can tell, so without them it is None."""
        scorer, scored = self.matcher.scorer, self.verdicts.book.scored
        if not isinstance(scorer, LearnedScorer):
            return None
        return estimate(scorer, scored, self.are_found(scored), self._support, self.matcher.answers)

    @abstractmethod
    def _support(self, pairs: IndexPairs) -> np.ndarray:
        """How much the rest of the result speaks for each pair, or below 0 against it. A unit is about a log odd."""

    def _questions(self, count: int, seed: int) -> ScoredPairs:
        return self.doubts.questions(count, seed + len(self.matcher.answers))

    def _shown(self, pairs: ScoredPairs) -> list[ShownPair]:
        return shown_pairs(self.matcher, pairs, self.are_found(pairs))

    def _largest_groups(self) -> list[ShownGroup]:
        return []

    def _checked_cut(self, cut: float) -> float:
        lowest, highest = self.matcher.scorer.score_range
        if not lowest < cut <= highest:
            raise InputError(f"The cut is {cut}. These scores need one above {lowest:g}, and {highest:g} at most.")
        return cut

    def _closing_lines(self) -> list[str]:
        """What a summary says of the doubt that is left, and of the answers."""
        lines = []
        if doubtful := self.doubts.count:
            held = int(self.doubts.is_held.sum())
            reason = f", {held:,} of them kept apart by a small difference such as a number" if held else ""
            lines.append(f"{doubtful:,} pair(s) are in doubt{reason}.")
        else:
            lines.append("No pair is in doubt.")
        if self.expected:
            yes, no = (len(self.matcher.answers.saying(answer)) for answer in (Answer.YES, Answer.NO))
            lines.append(f"From {yes + no:,} answer(s), {yes:,} of them yes, expect {self.expected}.")
        return lines

    @property
    def _score_name(self) -> str:
        if not self.matcher.is_plain:
            return "probability"
        return "score" if self.matcher.settings.classifier else "cosine"

    @property
    def _cut_in_words(self) -> str:
        return f"a {self._score_name} of {self.threshold:.3g}"
