"""Copies that differ by a slip of the pen.

A mistyped word is a rare one, and moves a text's vectors far. Among many similar texts, its copy then neither stands
out nor, perhaps, is among its nearest. So such pairs are found and judged by their words alone.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np
from rapidfuzz.distance import OSA

from hf_pairs.matching.arrays import Ragged
from hf_pairs.matching.comparison import Comparison
from hf_pairs.matching.pairs import IndexPairs, distinct_pairs
from hf_pairs.matching.words import Kind

IsKnown = Callable[[str], bool]

_COURTESIES = frozenset(("a", "an", "the", "please", "hi", "hello", "thanks"))
_ENDINGS = ("s", "e", "es", "ed", "ing")
_SHORTEST_RARE_WORD = 6  # below this, two unknown words that differ in a letter are more likely two codes
_FEWEST_WORDS = 4
_WORDS_FOR_EACH_SLIP = 8
_NEXT_ITEMS = 3


def find_slips(comparison: Comparison) -> IndexPairs:
    """The pairs of items that have the same words in the same order, but for a few that are respelt."""
    words, is_known = comparison.words, dictionary(comparison)
    pairs = _with_equal_initials(comparison)

    def said(item: int) -> list[str]:
        return [word for word in words.of_text(item) if word not in _COURTESIES]

    items = zip(pairs.left.tolist(), pairs.right.tolist(), strict=True)
    return pairs[np.array([_only_slips(said(left), said(right), is_known) for left, right in items], bool)]


def dictionary(comparison: Comparison) -> IsKnown:
    """Whether a word is a real one, and so no slip. The encoder's vocabulary serves as the dictionary."""

    @cache
    def is_one_token(word: str) -> bool:
        tokenizer = comparison.encoder.plain_tokenizer
        return tokenizer is None or len(tokenizer.encode(f" {word}", add_special_tokens=False).ids) == 1

    return is_one_token


def is_respelling(word: str, other: str, is_known: IsKnown) -> bool:
    """Whether one word is the other inflected, cut short or mistyped."""
    short, long = sorted((word, other), key=len)
    if short[0] != long[0] or len(long) < 4:
        return False
    is_initial = len(short) == 1
    if is_initial or not stems(short).isdisjoint(stems(long)):
        return True
    if long.startswith(short) and not is_known(short):
        return True
    if OSA.distance(short, long, score_cutoff=1) > 1:
        return False
    known = is_known(short) + is_known(long)
    return known == 1 or (known == 0 and len(long) >= _SHORTEST_RARE_WORD)


@lru_cache(maxsize=2**16)
def stems(word: str) -> frozenset[str]:
    """The word, and what it may be an inflection of."""
    return frozenset([word, *(word.removesuffix(ending) for ending in _ENDINGS if len(word) - len(ending) >= 3)])


def inflections(stem: str) -> list[str]:
    """Every word that could have this among its `stems`."""
    return [stem, *(stem + ending for ending in _ENDINGS)]


def _only_slips(first: Sequence[str], second: Sequence[str], is_known: IsKnown) -> bool:
    if len(first) != len(second) or len(first) < _FEWEST_WORDS:
        return False
    differing = [(word, other) for word, other in zip(first, second, strict=True) if word != other]
    if len(differing) > 1 + len(first) // _WORDS_FOR_EACH_SLIP:
        return False
    return all(min(map(len, pair)) > 1 and is_respelling(*pair, is_known) for pair in differing)


def _with_equal_initials(comparison: Comparison) -> IndexPairs:
    """Pairs whose words start with the same letters. Of many such items, each is paired with the next few."""
    words, items = comparison.words, comparison.items
    kinds = words.kinds.tolist()
    initials, _ = Ragged.numbered(
        [] if kind == Kind.FILLER else [word[0] if kind == Kind.CONTENT else word]
        for word, kind in zip(words.vocabulary, kinds, strict=True)
    )
    keys = words.sequences.expand(initials).hashes() + items.blocks.astype(np.uint64)
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(counts[inverse] > 1).tolist()
    order = np.array(sorted(shared, key=lambda item: comparison.texts[item].casefold()), np.int64)
    order = order[np.argsort(keys[order], kind="stable")]

    first = np.concatenate([order[:-step] for step in range(1, _NEXT_ITEMS + 1)])
    second = np.concatenate([order[step:] for step in range(1, _NEXT_ITEMS + 1)])
    pairs = distinct_pairs(IndexPairs.between(first, second)[keys[first] == keys[second]])
    if items.left_count is None:
        return pairs
    return pairs[(pairs.left < items.left_count) & (pairs.right >= items.left_count)]
