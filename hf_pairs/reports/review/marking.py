"""Two texts side by side: which words differ, and which long stretches without a difference to leave out."""

import re
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Indel

_UNSPACED = "\u0e00-\u0e7f\u3040-\u9fff"
_TOKEN = re.compile(rf"\s*(?:[^\W{_UNSPACED}]+|\S)")
_CONTEXT = 25  # tokens that are shown on each side of a difference
_MOST_CHARACTERS = 1500
_MOST_TOKENS_ALIGNED = 20_000


class Span(NamedTuple):
    """A stretch of a text, and whether the other text lacks it there."""

    text: str
    differs: bool


def mark_differences(first: str, second: str) -> tuple[list[Span], list[Span]]:
    """Each text as spans. A word that has only moved counts as a difference too, since it may change the sense."""
    ours, theirs = (_TOKEN.findall(text)[:_MOST_TOKENS_ALIGNED] for text in (first, second))
    our_marks, their_marks = [True] * len(ours), [True] * len(theirs)
    for block in Indel.opcodes(_keys(ours), _keys(theirs)).as_matching_blocks():
        our_marks[block.a : block.a + block.size] = [False] * block.size
        their_marks[block.b : block.b + block.size] = [False] * block.size
    return _spans(ours, our_marks), _spans(theirs, their_marks)


def _keys(tokens: list[str]) -> list[str]:
    return [token.strip().casefold() for token in tokens]


def _spans(tokens: list[str], marks: list[bool]) -> list[Span]:
    spans: list[Span] = []
    room = _MOST_CHARACTERS
    for differs, stretch in groupby(zip(tokens, marks, strict=True), key=lambda marked: marked[1]):
        words = [token for token, _ in stretch]
        if len(words) > 3 * _CONTEXT:
            words[_CONTEXT:-_CONTEXT] = [" […]"]
        text = "".join(words)
        if len(text) > room:
            return [*spans, Span(text[:room], differs), Span(" […]", False)]
        room -= len(text)
        if differs:  # the space before a word is no part of the difference
            spans.append(Span(text[: len(text) - len(text.lstrip())], False))
        spans.append(Span(text.lstrip() if differs else text, differs))
    return spans
