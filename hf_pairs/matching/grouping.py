"""From scored pairs to groups, to the items that are kept, and to links between one item and one other."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hf_pairs.matching.arrays import Ragged, cross, scramble
from hf_pairs.matching.pairs import IndexPairs, ScoreBook, ScoredPairs, distinct_pairs

KEPT = -1
_NO_PAIRS = IndexPairs(np.empty(0, int), np.empty(0, int))
_MEMBERS_COMPARED = 5
# A few odd pairs among many don't split two large groups. Among small ones, a single pair is enough.
_MOST_APART = 0.3


def _none_apart(pairs: IndexPairs) -> np.ndarray:
    return np.zeros(len(pairs), bool)


@dataclass(frozen=True)
class Verdicts:
    """Which pairs match.

    Attributes:
        book: The scores of the candidates, and of any other pair that is asked for.
        threshold: The least score of a match.
        are_apart: Which of some pairs must not be merged, whatever their scores.
        different: Pairs that are known not to match, and must never share a group.
    """

    book: ScoreBook
    threshold: float
    are_apart: Callable[[IndexPairs], np.ndarray] = _none_apart
    different: IndexPairs = _NO_PAIRS

    def accepted(self) -> ScoredPairs:
        """The matches among the pairs that have been scored."""
        passing = self.book.scored.at_least(self.threshold)
        return passing[~self.are_apart(passing)]

    def accepts(self, pairs: IndexPairs) -> np.ndarray:
        """Which of these pairs match."""
        passes = self.book.scores(pairs) >= self.threshold
        passes[passes] = ~self.are_apart(pairs[passes])
        return passes


def average_linkage(groups: np.ndarray, verdicts: Verdicts) -> np.ndarray:
    """Join groups for as long as any can be joined, and return each item's group, named by its lowest member.

    Two groups are joined if an accepted pair connects them, their members match on average, and few are to be kept
    apart. So one wrong pair doesn't join two groups, and a chain of small changes doesn't become one. Of a large
    group a few members stand for all, which keeps the work in proportion to the items.

    Args:
        groups: Each item's group to start with, named in the same way.
        verdicts: Which pairs match.
    """
    accepted = verdicts.accepted()
    while True:
        touching = distinct_pairs(_of_groups(accepted, groups))
        linkage = _mean_scores(touching, groups, verdicts.book).at_least(verdicts.threshold)
        joined = one_to_one(linkage[~_hold_items_apart(linkage, groups, verdicts)])
        if not len(joined):
            return groups
        renamed = np.arange(len(groups))
        renamed[joined.right] = joined.left
        groups = renamed[groups]


def answered_groups(count: int, same: IndexPairs, different: IndexPairs) -> np.ndarray:
    """The groups that known matches make. One that would put a known non-match in a group is left out."""
    involved = np.unique(np.concatenate([same.left, same.right, different.left, different.right]))
    firsts, seconds = np.searchsorted(involved, [different.left, different.right])
    named = involved.copy()
    for pair in np.searchsorted(involved, np.stack([same.left, same.right], axis=1)):
        merged = np.where(named == named[pair].max(), named[pair].min(), named)
        if not np.any(merged[firsts] == merged[seconds]):
            named = merged
    groups = np.arange(count)
    groups[involved] = named
    return groups


def choose_survivors(groups: np.ndarray, preference: np.ndarray, verdicts: Verdicts) -> np.ndarray:
    """For each item, the kept item of its group that it matches, or `KEPT`.

    An item goes only for one that it matches itself. So a wide group can keep more than one.

    Args:
        groups: Each item's group.
        preference: All of the items, from the one that should most be kept.
        verdicts: Which pairs match.
    """
    survivors = np.full(len(groups), KEPT)
    undecided = preference
    while len(undecided):
        _, firsts, group_numbers = np.unique(groups[undecided], return_index=True, return_inverse=True)
        keepers = undecided[firsts][group_numbers]
        others, keepers = undecided[undecided != keepers], keepers[undecided != keepers]
        matches = verdicts.accepts(IndexPairs.between(others, keepers))
        survivors[others[matches]] = keepers[matches]
        undecided = others[~matches]
    return survivors


def one_to_one(pairs: ScoredPairs, copies: np.ndarray | None = None) -> ScoredPairs:
    """Take the pairs surest first, and skip each whose items are not both still free.

    Args:
        pairs: The pairs to choose from.
        copies: How often each item may be taken, if more than once. A pair is repeated as often as it is taken.
    """
    pairs = pairs.surest_first()
    items = int(pairs.right.max(initial=0)) + 1
    free = [1] * items if copies is None else copies.tolist()
    chosen = []
    for place, (left, right) in enumerate(zip(pairs.left.tolist(), pairs.right.tolist(), strict=True)):
        while free[left] and free[right]:
            free[left] -= 1
            free[right] -= 1
            chosen.append(place)
    return pairs[np.array(chosen, np.int64)]


def _of_groups(pairs: IndexPairs, groups: np.ndarray) -> IndexPairs:
    return IndexPairs.between(groups[pairs.left], groups[pairs.right])


def _mean_scores(group_pairs: IndexPairs, groups: np.ndarray, book: ScoreBook) -> ScoredPairs:
    shuffled = np.argsort(scramble(np.arange(len(groups))))  # items are in alphabetical order, which is no sample
    by_group = Ragged.from_labels(groups[shuffled], len(groups))
    members = Ragged(shuffled[by_group.values], by_group.bounds)
    owners, first, second = cross(
        members.take(group_pairs.left, _MEMBERS_COMPARED),
        members.take(group_pairs.right, _MEMBERS_COMPARED),
    )
    scores = book.scores(IndexPairs.between(first, second))
    return ScoredPairs(group_pairs.left, group_pairs.right, np.bincount(owners, scores) / np.bincount(owners))


def _hold_items_apart(group_pairs: IndexPairs, groups: np.ndarray, verdicts: Verdicts) -> np.ndarray:
    """Which pairs of groups have members that are known to differ, or too many scored pairs that are apart."""
    is_joining = np.zeros(len(groups), bool)
    is_joining[group_pairs.left] = is_joining[group_pairs.right] = True
    can_join = is_joining[groups]
    scored = verdicts.book.scored
    scored = scored[can_join[scored.left] & can_join[scored.right]]
    between = scored[_of_groups(scored, groups).are_in(group_pairs)]
    places = np.searchsorted(group_pairs.keys, _of_groups(between, groups).keys)
    apart = np.bincount(places, verdicts.are_apart(between), len(group_pairs))
    is_forbidden = group_pairs.are_in(_of_groups(verdicts.different, groups))
    return is_forbidden | (apart >= _MOST_APART * np.bincount(places, minlength=len(group_pairs)))
