"""What sets two texts apart even though they are worded differently: a negation, an opposite or another amount.

A long text says several things, and its copy may leave out one of them or round a figure. So these rules are for short
texts, in which the one claim is all there is. In a long text, a negation counts only if the other text has the words on
both sides of it, next to each other. `screening` rules out the other pairs in bulk.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from hf_pairs.matching.slips import stems
from hf_pairs.matching.words import NEGATIONS, Kind, kind_of, without_fillers

SHORT_TEXT = 20  # words
_DENYING_VERBS = frozenset("refuse refuses refused refusing fail fails failed failing yet".split())  # before `to`
DENIALS = NEGATIONS | _DENYING_VERBS
_NUMBER_WORDS = {
    word: str(number)
    for number, word in enumerate("zero one two three four five six seven eight nine ten eleven twelve".split())
}
_WORDS_DENIED = 2  # after a negation
# Marks that no word can equal.
_NOT = "<not>"
_EDGE = "<edge>"
# A prefix, and those that give the same root the opposite sense.
_OPPOSITE_PREFIXES = {
    "un": ("",),
    "dis": ("", "en"),
    "de": ("", "en", "in"),
    "in": ("", "ex", "out"),
    "im": ("", "ex"),
    "up": ("down",),
    "on": ("off",),
    "over": ("under",),
}
_PREFIXES = tuple(_OPPOSITE_PREFIXES)
_SHORTEST_ROOT = 3  # letters


def one_denies(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether only one of the texts has a negation, and that of something which the other says."""
    return _denies(first, second) or _denies(second, first)


@lru_cache(maxsize=2**16)
def is_amount(word: str) -> bool:
    """Whether this is a number, in digits or in letters."""
    return kind_of(word) is Kind.NUMBER or word in _NUMBER_WORDS


def amounts_differ(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two short texts have different amounts of one thing, as in `a week ago` and `2 weeks back`."""
    if not _are_short(first, second):
        return False
    if not any(map(is_amount, set(first).symmetric_difference(second))):
        return False
    first, second = ([_NUMBER_WORDS.get(word, word) for word in words] for words in (first, second))
    ours, theirs = _amounts(first, second), _amounts(second, first)
    return any(
        ours[place].isdisjoint([*theirs[place], *second]) and theirs[place].isdisjoint(first)
        for place in ours.keys() & theirs.keys()
    )


@lru_cache(maxsize=2**16)
def opposite_stems(word: str) -> frozenset[str]:
    """The stems of what would be the opposite of a word with a prefix, as `lock` is of `unlocks`. Most are no words."""
    if not word.startswith(_PREFIXES):
        return frozenset()
    return frozenset(
        stem
        for prefix, others in _OPPOSITE_PREFIXES.items()
        if word.startswith(prefix) and len(word) >= len(prefix) + _SHORTEST_ROOT
        for other in others
        for stem in stems(other + word.removeprefix(prefix))
    )


def have_opposites(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether a word of one short text has its opposite in the other. A negation could undo that: `not paid`."""
    if not _are_short(first, second) or DENIALS.isdisjoint(first) != DENIALS.isdisjoint(second):
        return False
    return _has_opposite(first, second) or _has_opposite(second, first)


def _are_short(first: Sequence[str], second: Sequence[str]) -> bool:
    return max(len(first), len(second)) <= SHORT_TEXT


def _denies(words: Sequence[str], others: Sequence[str]) -> bool:
    if DENIALS.isdisjoint(words) or not DENIALS.isdisjoint(others):
        return False
    marked = _mark_negations(words, others)
    if _are_short(words, others):
        return _says_what_is_denied(marked, others)
    return _lacks_just_the_negation(marked, others)


def _mark_negations(words: Sequence[str], others: Sequence[str]) -> list[str]:
    """The words that say something, with `_NOT` for each negation.

    `No. 5` is no negation, nor is `non-stick` where `others` have `nonstick`.
    """
    their_words = set(others)
    marked = list(words)
    for at, (word, after) in enumerate(pairwise(words)):
        is_negation = word in NEGATIONS and kind_of(after) is not Kind.NUMBER and word + after not in their_words
        if is_negation or (word in _DENYING_VERBS and after == "to"):
            marked[at] = _NOT
    return without_fillers(marked)


def _says_what_is_denied(marked: list[str], others: Sequence[str]) -> bool:
    marked = [word for word in marked if word != "to"]
    for at, word in enumerate(marked):
        if word == _NOT:
            following = marked[at + 1 : at + 1 + _WORDS_DENIED]
            if any(_has_stem(others, stems(denied)) for denied in following):
                return True
    return False


def _lacks_just_the_negation(marked: list[str], others: Sequence[str]) -> bool:
    """Whether the words on both sides of a negation are neighbours in `others`."""
    neighbours = set(pairwise(without_fillers(others)))
    # The `to` of `refused to pay` is part of the negation.
    marked = [word for before, word in pairwise([_EDGE, *marked]) if (before, word) != (_NOT, "to")]
    triples = zip(marked, marked[1:], marked[2:], strict=False)
    return any(word == _NOT and (before, after) in neighbours for before, word, after in triples)


def _amounts(words: Sequence[str], others: Sequence[str]) -> dict[str, set[str]]:
    """The numbers in each place, which is named by the word after it or before it: `_ mg`, `order _`.

    An article counts as 1 where `others` have the plural. The end of `10 000` or of a code is no amount. The word
    before a number says what it is only in prose: in a listing, any word may come before the price.
    """
    is_prose = all(len(without_fillers(text)) < len(text) for text in (words, others))
    amounts = defaultdict(set)
    for before, word, after in zip([_EDGE, *words], words, [*words[1:], _EDGE], strict=False):
        if word in ("a", "an") and f"{after}s" in others:
            amounts[f"_ {after}"].add("1")
        elif kind_of(word) is Kind.NUMBER and Kind.NUMBER not in (kind_of(before), kind_of(after)):
            if after != _EDGE:
                amounts[f"_ {after.removesuffix('s')}"].add(word)
            if is_prose and before != _EDGE and kind_of(before) is Kind.CONTENT:
                amounts[f"{before} _"].add(word)
    return amounts


def _has_opposite(words: Sequence[str], others: Sequence[str]) -> bool:
    """`lock or unlock` opposes neither, and `un-lock` is `unlock`."""
    for word in filter(opposite_stems, words):
        opposite = opposite_stems(word)
        if _has_stem(others, opposite) and not _has_stem(words, opposite):
            joined = [start + end for start, end in pairwise(others)]
            if not _has_stem([*others, *joined], stems(word)):
                return True
    return False


def _has_stem(words: Sequence[str], wanted: frozenset[str]) -> bool:
    return any(stems(word) & wanted for word in words)
