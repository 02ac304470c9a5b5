"""What sets two texts apart even though they are worded differently: one denies the other, or counts otherwise.

A long text says several things, and its copy may leave out one of them or round a figure. So these rules are for short
texts, in which the one claim is all there is. In a long text, a negation counts only if the other text has the words on
both sides of it, next to each other. `screening` rules out the other pairs in bulk.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from hf_pairs.matching.slips import stems
from hf_pairs.matching.words import Kind, kind_of, without_fillers

SHORT_TEXT = 20  # words
_DENYING_VERBS = frozenset("refuse refuses refused refusing fail fails failed failing yet".split())  # before `to`
NUMBER_WORDS = {
    word: str(number)
    for number, word in enumerate("zero one two three four five six seven eight nine ten eleven twelve".split())
}
_WORDS_DENIED = 2  # after a negation


def may_deny(word: str) -> bool:
    """Whether this is a negation, or can stand for one."""
    return kind_of(word) is Kind.NEGATION or word in _DENYING_VERBS


def one_denies(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether only one of the texts has a negation, and that of something which the other says."""
    return _denies(first, second) or _denies(second, first)


def amounts_differ(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two short texts have different amounts of one thing, as in `a week ago` and `2 weeks back`."""
    if not _are_short(first, second):
        return False
    first, second = ([NUMBER_WORDS.get(word, word) for word in words] for words in (first, second))
    ours, theirs = _amounts(first, second), _amounts(second, first)
    return any(
        ours[unit].isdisjoint([*theirs[unit], *second]) and theirs[unit].isdisjoint(first)
        for unit in ours.keys() & theirs.keys()
    )


def _are_short(first: Sequence[str], second: Sequence[str]) -> bool:
    return max(len(first), len(second)) <= SHORT_TEXT


def _denies(words: Sequence[str], others: Sequence[str]) -> bool:
    if any(map(may_deny, others)):
        return False
    for before, after in _around_negations(words, others):
        denied = [word for word in without_fillers(after) if word != "to"][:_WORDS_DENIED]
        if _are_short(words, others):
            if any(stems(word) & stems(other) for word in denied for other in others):
                return True
        elif (*without_fillers(before)[-1:], *denied[:1]) in set(pairwise(without_fillers(others))):
            return True
    return False


def _around_negations(words: Sequence[str], others: Sequence[str]) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """The words before and after each negation. `No. 5` is none, nor is `non-stick` where `others` have `nonstick`."""
    for at, (word, after) in enumerate(pairwise(words)):
        is_negation = kind_of(word) is Kind.NEGATION and kind_of(after) is not Kind.NUMBER
        if (is_negation and word + after not in others) or (word in _DENYING_VERBS and after == "to"):
            yield words[:at], words[at + 1 :]


def _amounts(words: Sequence[str], others: Sequence[str]) -> dict[str, set[str]]:
    """The numbers that stand before each word.

    An article counts as 1 where `others` have the plural. The end of `10 000` or of a code is no amount.
    """
    amounts = defaultdict(set)
    for before, amount, unit in zip([".", *words], words, words[1:], strict=False):
        if amount in ("a", "an") and f"{unit}s" in others:
            amounts[unit].add("1")
        elif kind_of(amount) is Kind.NUMBER and kind_of(unit) is Kind.CONTENT and kind_of(before) is not Kind.NUMBER:
            amounts[unit.removesuffix("s")].add(amount)
    return amounts
