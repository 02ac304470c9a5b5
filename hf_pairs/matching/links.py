"""The rows of one table that match rows of another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

import numpy as np

from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.table import Table
from hf_pairs.data.texts import Texts, listed
from hf_pairs.inference.classifier import Classifier
from hf_pairs.matching.answers import Answer
from hf_pairs.matching.arrays import Ragged, cross, positions
from hf_pairs.matching.frames import own_frame, own_rows
from hf_pairs.matching.grouping import one_to_one as choose_one_to_one
from hf_pairs.matching.loading import EncoderChoice, as_classifier, as_encoder
from hf_pairs.matching.matcher import Matcher, Record
from hf_pairs.matching.pairs import IndexPairs, ScoredPairs
from hf_pairs.matching.result import PAIR_COLUMNS, Result
from hf_pairs.matching.settings import CANDIDATE_COSINE, Settings
from hf_pairs.matching.truth import Agreement, TruePairs, read_true_pairs

if TYPE_CHECKING:
    import pandas

_MOST_COPIES = 10  # of a right row, that each copy of a left row is linked to


def find_links(
    encoder: EncoderChoice,
    left: Source | Texts,
    right: Source | Texts,
    classifier: Classifier | str | None = None,
    threshold: float | None = None,
    top_k: int | None = None,
    min_cosine: float = CANDIDATE_COSINE,
    *,
    text_columns: Sequence[str] | None = None,
    right_columns: Sequence[str] | None = None,
    id_column: str | None = None,
    one_to_one: bool = False,
    min_probability: float | None = None,
    same: Sequence[str] | None = None,
    labels: Source | Sequence[Source] | None = None,
    fast: bool = False,
) -> "Links":
    """Find which rows of one table match rows of another.

    Example:
        >>> links = find_links(None, "shop_a.csv", "shop_b.csv", one_to_one=True)
        >>> links.pairs_frame()

    Args:
        encoder: An `Encoder`, a model's folder or Hub id, or None for all-MiniLM-L6-v2.
        left: The table that `id1` and `unmatched` are about: anything that `read_table` opens, or `Texts`.
        right: The table that `id2` is about.
        classifier: As in `find_duplicates`. It reads the left text first.
        threshold: As in `find_duplicates`.
        top_k: As in `find_duplicates`, from each side.
        min_cosine: As in `find_duplicates`.
        text_columns: The left table's columns to compare. By default they are found by their names.
        right_columns: The right table's, in the same order. By default the left one's, where it has them.
        id_column: The column of ids in both. By default `id`, or a DataFrame's index, or row numbers from 1.
        one_to_one: Whether a row can have one partner at most, as in two catalogues that each list a product once.
        min_probability: The least probability of a match, in place of the default or the learnt one.
        same: Columns of both tables in which two rows must agree to be compared at all.
        labels: Answers to learn from: one or more tables of `id1`, `id2` and `label`.
        fast: Whether an encoder that is given by name skips its transformer, and uses its token embeddings alone.
    """
    tables = read_both(left, right, text_columns, right_columns, id_column)
    settings = Settings(
        as_classifier(classifier), threshold, min_probability, top_k, min_cosine, listed(same), one_to_one
    )
    matcher = Matcher(as_encoder(encoder, fast, "auto"), tables, settings, labels)
    return Links(matcher, matcher.threshold)


def read_both(
    left: Source | Texts,
    right: Source | Texts,
    text_columns: Sequence[str] | None = None,
    right_columns: Sequence[str] | None = None,
    id_column: str | None = None,
) -> tuple[Texts, Texts]:
    """The texts of two tables. `find_links` describes the arguments."""
    left = Texts.read(left, text_columns, id_column)
    if isinstance(right, Texts):
        return left, right
    table = read_table(right, [*listed(right_columns), *left.columns, id_column])
    columns = right_columns or like_columns(table, list(left.columns), bool(text_columns), "right_columns")
    return left, Texts.read(table, columns, id_column, columns_setting="right_columns")


def like_columns(table: Table, columns: list[str], are_chosen: bool, setting_name: str) -> list[str]:
    """A table's columns that go with another's: those of the same names, and its own texts for any that it lacks."""
    shared = [name for name in map(table.find, columns) if name]
    if len(shared) == len(columns):
        return shared
    own = table.text_columns(None, 1, setting_name)
    return list(dict.fromkeys([*own, *shared])) if are_chosen else own


class Links(Result):
    """What `find_links` found.

    Attributes:
        left: The left table's texts and ids.
        right: The right one's.
        threshold: The least score of a match.
        is_matched: For each left row, whether it has a link.
    """

    pair_columns = (*PAIR_COLUMNS, "score")

    def __init__(self, matcher: Matcher, threshold: float) -> None:
        super().__init__(matcher, threshold)
        self.left, self.right = matcher.tables
        rows = matcher.items.rows
        self.item_links = self.verdicts.accepted().surest_first()
        if matcher.settings.one_to_one:
            self.item_links = _one_each(self.item_links, matcher)
            self._links = _copy_by_copy(self.item_links, rows)
        else:
            self._links = _all_copies(self.item_links, rows)
        self.is_matched = np.bincount(self._links.left, minlength=len(self.left.ids)) > 0

    def at(self, min_probability: float) -> "Links":
        """The same scores cut at another probability, or at another cosine if that decides. Nothing is encoded."""
        return Links(self.matcher, self._checked_cut(min_probability))

    def summary(self) -> str:
        """A few lines on what was read, how many rows have a match and what is in doubt."""
        lines = [f"{len(self._links):,} link(s) at {self._cut_in_words}."]
        for side, texts, rows in (("left", self.left, self._links.left), ("right", self.right, self._links.right)):
            read = f"Of {len(texts.ids):,} {side} row(s), compared by {', '.join(texts.columns)}"
            lines.append(f"{read}, {len(np.unique(rows)):,} have a match.")
        return "\n".join(lines + self._closing_lines())

    def pairs(self) -> Iterator[Record]:
        """The links, surest first: `id1` and `sentence1` of the left row, `id2` and `sentence2`, and `score`."""
        return self.matcher.records(self._links)

    def unmatched_rows(self) -> Iterator[Record]:
        """The left table's rows that have no link, with every column."""
        return own_rows(self.left, ~self.is_matched)

    def unmatched(self) -> "pandas.DataFrame":
        """`unmatched_rows` as a DataFrame. If the left table was one, the rows keep their index."""
        return own_frame(self.left, ~self.is_matched)

    def score(self, truth: Source | TruePairs) -> Agreement:
        """Precision, recall and F1 of the links.

        Args:
            truth: A table of the true links as `id1` and `id2`. If it has a `label` that says no for some pairs,
                only its own pairs are scored.
        """
        return read_true_pairs(truth, self.matcher.tables).of_links(self._links)

    def are_found(self, pairs: IndexPairs) -> np.ndarray:
        """Which of these pairs of items are linked."""
        return pairs.are_in(self.item_links)

    def _support(self, pairs: IndexPairs) -> np.ndarray:
        """To have won against its rivals speaks for a one-to-one link, and to have lost against the others."""
        return np.where(self.are_found(pairs), 1.5, -1.5) * self.matcher.settings.one_to_one


def _one_each(links: ScoredPairs, matcher: Matcher) -> ScoredPairs:
    """The surest links that leave each row one partner. What the user has said is a match stays, even as a second."""
    is_answered = matcher.are_answered(links, Answer.YES)
    answered = links[is_answered]
    taken = np.bincount(np.concatenate([answered.left, answered.right]), minlength=len(matcher.items))
    others = choose_one_to_one(links[~is_answered], (matcher.items.rows.lengths - taken).clip(0))
    return ScoredPairs(*map(np.append, astuple(answered), astuple(others)))


def _copy_by_copy(links: ScoredPairs, rows: Ragged) -> ScoredPairs:
    """Links between rows, where each link of an item takes its next row."""
    used: Counter[int] = Counter()
    taken = []
    for item in np.concatenate([links.left, links.right]).tolist():
        taken.append(rows[item][used[item] % len(rows[item])])
        used[item] += 1
    left, right = np.array(taken, np.int64).reshape(2, -1)
    return ScoredPairs(left, right, links.scores)


def _all_copies(links: ScoredPairs, rows: Ragged) -> ScoredPairs:
    """Links between rows. Every copy has one, but a thousand copies on each side don't make a million."""
    owners, left, right = cross(rows.take(links.left), rows.take(links.right, _MOST_COPIES))
    all_right = rows.take(links.right)
    is_further = positions(all_right.lengths) >= _MOST_COPIES
    further = all_right.owners[is_further]
    first_left = rows.take(links.left, 1).values
    return ScoredPairs(
        np.concatenate([left, first_left[further]]),
        np.concatenate([right, all_right.values[is_further]]),
        links.scores[np.concatenate([owners, further])],
    ).surest_first()
