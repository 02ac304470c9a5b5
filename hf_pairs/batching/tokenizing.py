"""Tokenising texts of any length in bounded memory. A tokenizer holds about 100 bytes for each token of a batch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from tokenizers import Encoding

if TYPE_CHECKING:  # inference without transformers uses this module too
    from transformers import PreTrainedTokenizerBase

T = TypeVar("T")

_CHARACTERS_AT_ONCE = 2**20
_CHARACTERS_PER_TOKEN = 6  # more than most text has, so that the first try is long enough
_MARGIN = 128  # tokens; more than a word that was cut in two can change
_LONGER_BY = 32  # tokens


def by_characters(items: Iterable[T], length: Callable[[T], int]) -> Iterator[list[T]]:
    """The items in lists of about a million characters, where `length` gives the characters in one."""
    part: list[T] = []
    characters = 0
    for item in items:
        part.append(item)
        characters += length(item)
        if characters >= _CHARACTERS_AT_ONCE:
            yield part
            part, characters = [], 0
    if part:
        yield part


def tokenize_cut(
    tokenizer: "PreTrainedTokenizerBase", texts: Sequence[str], max_length: int
) -> tuple[list[np.ndarray], int]:
    """Each text's token ids, cut to `max_length` as the `tokenizer` cuts them, and how many texts were cut."""
    batch = tokenizer(
        [clip(tokenizer, text, max_length) for text in texts],
        truncation=True,
        max_length=max_length,
        return_attention_mask=False,
        return_token_type_ids=False,
    )
    cut = sum(bool(encoding.overflowing) for encoding in batch.encodings)
    return [np.array(ids, np.int32) for ids in batch["input_ids"]], cut


def clip(tokenizer: "PreTrainedTokenizerBase", text: str, max_length: int) -> str:
    """A long text without most of what the `tokenizer` would cut off, so that its `max_length` tokens are the same."""
    needed = max_length + _MARGIN
    characters = needed * _CHARACTERS_PER_TOKEN
    while 2 * characters < len(text):  # a smaller saving would not repay counting the tokens
        part = text[:characters] if tokenizer.truncation_side == "right" else text[-characters:]
        if len(tokenizer([part], add_special_tokens=False, verbose=False).encodings[0]) >= needed:
            return part
        characters *= 4
    return text


def clip_pair(tokenizer: "PreTrainedTokenizerBase", pair: tuple[str, str], max_length: int) -> tuple[str, str]:
    """A pair of long texts, cut well past `max_length`: the `tokenizer` builds every pairing of their overflows."""
    kept = 2 * max_length
    if max(map(len, pair)) < 4 * kept:
        return pair
    first, second = tokenizer(list(pair), add_special_tokens=False, verbose=False).encodings

    def clipped(text: str, own: Encoding, other: Encoding) -> str:
        # The longer text stays the longer, as it is given the odd token.
        count = kept + _LONGER_BY if len(own) > len(other) else kept
        if len(own) <= count:
            return text
        if tokenizer.truncation_side == "left":
            return text[own.offsets[-count][0] :]
        return text[: own.offsets[count][0]]

    return clipped(pair[0], first, second), clipped(pair[1], second, first)
