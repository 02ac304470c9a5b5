"""Pairs that are too long for a model. Cutting off their ends could leave only a banner that the two texts share."""

import logging
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rapidfuzz.distance import Levenshtein, MatchingBlock

from hf_pairs.inference.backends.protocols import Pair

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_WIDEST_CONTEXT = 24  # tokens on each side of a difference
_SENTENCE_END = re.compile(r"[.!?][\"'’”)]*(?=\s)|[。！？]|(?=\n)")


@dataclass(frozen=True)
class _Text:
    """A text, with its tokens and the character at which each one ends."""

    text: str
    ids: list[int]
    ends: list[int]

    def without(self, gaps: list[range]) -> "_Text":
        """The text less the tokens in these `gaps`. Its `ends` are not worked out again."""
        starts = [0, *(gap.stop for gap in gaps)]
        stops = [*(gap.start for gap in gaps), len(self.ids)]
        kept = [(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]
        pieces = [self.text[self._character(start) : self._character(stop)].strip() for start, stop in kept]
        ids = [token for start, stop in kept for token in self.ids[start:stop]]
        return _Text(" ".join(pieces), ids, [])

    def sentence_starts(self) -> list[int]:
        """The tokens that begin a sentence, other than the first."""
        return [bisect_right(self.ends, end.end()) for end in _SENTENCE_END.finditer(self.text)]

    def _character(self, token: int) -> int:
        return self.ends[token - 1] if token else 0


class PairFitter:
    """Shortens the pairs that are too long for a model to where their texts differ, and counts them.

    Args:
        tokenizer: The model's tokenizer.
        max_seq_length: The most tokens that the model reads of a pair, the special ones included.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", max_seq_length: int) -> None:
        self.tokenizer = tokenizer
        self.max_seq_length = max_seq_length
        self.room = max_seq_length - tokenizer.num_special_tokens_to_add(pair=True)
        self.cut = 0

    def fit(self, pair: Pair) -> Pair:
        """A pair that fits as it is, or else the pair without the long stretches that its texts share.

        The result is still too long if the texts share too little. The tokenizer then cuts off their ends.
        """
        if len(pair[0].encode()) + len(pair[1].encode()) + 2 <= self.room:  # a token takes a byte or more
            return pair
        first, second = self._tokenize(pair)
        if self._fits(first, second):
            return pair
        self.cut += 1
        is_query_and_document = min(len(first.ids), len(second.ids)) <= self.room // 4
        if first.ids == second.ids or is_query_and_document:
            return pair
        first, second = self._differences(first, second)
        return first.text, second.text

    def log_cuts(self) -> None:
        """Say how many pairs were too long, if any were."""
        if self.cut:
            logger.warning(
                "%d pair(s) are over the model's %d tokens, and were cut to where their texts differ.",
                self.cut,
                self.max_seq_length,
            )

    def _tokenize(self, pair: Pair) -> list[_Text]:
        batch = self.tokenizer(list(pair), add_special_tokens=False, verbose=False)
        return [
            _Text(text, encoding.ids, [end for _, end in encoding.offsets])
            for text, encoding in zip(pair, batch.encodings, strict=True)
        ]

    def _fits(self, first: _Text, second: _Text) -> bool:
        return len(first.ids) + len(second.ids) <= self.room

    def _differences(self, first: _Text, second: _Text) -> tuple[_Text, _Text]:
        """Where there are many differences, each gets less context so that all are read."""
        shared = Levenshtein.editops(first.ids, second.ids).as_matching_blocks()
        widest = max(1, min(_WIDEST_CONTEXT, self.room // 8))
        for context in (widest, max(1, widest // 3), 1):
            parts = _near_differences(first, second, shared, context)
            if self._fits(*parts):
                return parts
        return _near_differences(first, second, shared, widest)


def _near_differences(first: _Text, second: _Text, shared: list[MatchingBlock], context: int) -> tuple[_Text, _Text]:
    """Each text's tokens that lie within `context` of a difference, and in its sentence if that says enough."""
    ours, theirs = _drop_shared(first, second, shared, context, first.sentence_starts())
    counts, other_counts = Counter(ours.ids), Counter(theirs.ids)
    if counts - other_counts and other_counts - counts:
        return ours, theirs
    # Words that were only added or moved mean something only beside their neighbours.
    return _drop_shared(first, second, shared, context, [])


def _drop_shared(
    first: _Text, second: _Text, shared: list[MatchingBlock], context: int, sentence_starts: list[int]
) -> tuple[_Text, _Text]:
    first_gaps, second_gaps = [], []
    for block in shared:
        start, stop = block.a, block.a + block.size
        follows_difference = block.a > 0 or block.b > 0
        precedes_difference = stop < len(first.ids) or block.b + block.size < len(second.ids)
        if block.size <= context * [follows_difference, precedes_difference].count(True):
            continue
        if follows_difference:
            start = _context_end(block.a, context, sentence_starts)
        if precedes_difference:
            stop = _context_start(stop, context, sentence_starts)
        shift = block.b - block.a
        first_gaps.append(range(start, stop))
        second_gaps.append(range(start + shift, stop + shift))
    return first.without(first_gaps), second.without(second_gaps)


def _context_end(difference_end: int, context: int, sentence_starts: list[int]) -> int:
    following = bisect_left(sentence_starts, difference_end)
    if following == len(sentence_starts):
        return difference_end + context
    return min(difference_end + context, sentence_starts[following])


def _context_start(difference_start: int, context: int, sentence_starts: list[int]) -> int:
    following = bisect_right(sentence_starts, difference_start)
    if following == 0:
        return difference_start - context
    return max(difference_start - context, sentence_starts[following - 1])
