"""Where sentences and words begin, and which tokens make up each word. Nothing here downloads anything."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import regex

from hf_pairs.batching.packing import token_places

# What each token is to the noise: never touched, the rest of a word, or the start of one.
FIXED, INSIDE, START = -1, 0, 1

_SPACE, _LETTER, _MARK, _APOSTROPHE, _UNSPACED, _OTHER = range(6)
_NO_SPACES = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_KINDS = regex.compile(rf"(\s)|([^\W\p{{M}}{_NO_SPACES}])|([\p{{M}}\u200d])|(['’])|(\w)|(.)", regex.DOTALL)
_WORD = regex.compile(rf" ?(?:[^ {_NO_SPACES}]+|\X)")
_CLAUSE_END = regex.compile(r"\n|(?<=[.!?:]\p{P}{0,3})\s|(?<=[。！？：])")
_NUMBER = regex.compile(r"[0-9]+")
_CONTEXT = 10  # words
_HARD_BREAK = regex.compile(r"\n\s*\n|(?<=[。！？][」』”）]*)(?![。！？」』”）])")
_ABBREVIATIONS = "mr mrs ms dr prof st jr sr vs etc e.g i.e inc ltd co corp no fig approx dept u.s u.k a.m p.m"


def split_sentences(document: str) -> list[str]:
    parts = (_punkt().tokenize(part) for part in _HARD_BREAK.split(document))
    return [" ".join(sentence.split()) for sentence in chain.from_iterable(parts) if sentence.strip()]


def differing_parts(first: str, second: str) -> tuple[str, str]:
    """Each text's words that lie near a difference from the other, and in its sentence. Numbers all count as alike."""
    runs = [list(_words_in_context(text)) for text in (first, second)]
    shared = {context for _, context in runs[0]}.intersection(context for _, context in runs[1])
    ours, theirs = ("".join(word for word, context in own if context not in shared).strip() for own in runs)
    return ours, theirs


def has_more_tokens(tokenizer: Any, text: str, count: float) -> bool:
    """Whether a text has over `count` tokens. One with fewer bytes is spared the tokenizer."""
    return len(text.encode()) >= count and len(tokenizer.tokenize(text, verbose=False)) > count


def tokenize_words(
    tokenizer: Any, texts: Sequence[str], max_length: int, treebank: bool = False, prompt: str = ""
) -> dict[str, Any]:
    """Columns for `DataCollatorForDenoising`: `input_ids`, each token's `word_starts`, and `truncated`.

    A word is a run of letters and digits, or one other sign. In a script without spaces it is one character,
    or one token if that is longer. The prompt stands before every text, out of the noise's reach.
    """
    texts = [prompt + text for text in texts]
    batch = tokenizer(texts, truncation=True, max_length=max_length, return_attention_mask=False)
    encodings = batch.encodings
    lengths = np.array([len(ids) for ids in batch["input_ids"]])
    owners, _ = token_places(lengths)
    spans = np.fromiter(chain.from_iterable(chain.from_iterable(e.offsets for e in encodings)), np.int64)
    special = np.fromiter(chain.from_iterable(e.special_tokens_mask for e in encodings), bool)

    # Only what the tokens cover is looked at, so a long text costs no more than its kept part.
    ends = np.zeros(len(texts), dtype=np.int64)
    np.maximum.at(ends, owners, spans[1::2])
    word_of_character = np.cumsum(
        _word_beginnings([text[:end] for text, end in zip(texts, ends, strict=True)], treebank)
    )
    words = word_of_character[(np.cumsum(ends + 1) - ends - 1)[owners] + spans[::2]]
    fixed = special | (spans[1::2] <= len(prompt))
    words[fixed] = -1
    starts = np.where(fixed, FIXED, np.diff(words, prepend=-1) != 0).astype(np.int8)
    return {
        "input_ids": batch["input_ids"],
        "word_starts": np.split(starts, np.cumsum(lengths)[:-1]),
        "truncated": [bool(encoding.overflowing) for encoding in encodings],
    }


def _words_in_context(text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    edge = [""] * _CONTEXT
    for clause in (" ".join(["", *part.split()]) for part in _CLAUSE_END.split(text)):
        keys = (*edge, *_WORD.findall(_NUMBER.sub("0", clause)), *edge)
        yield from ((word, keys[at : at + 2 * _CONTEXT + 1]) for at, word in enumerate(_WORD.findall(clause)))


def _word_beginnings(texts: Sequence[str], treebank: bool) -> np.ndarray:
    """For the texts, each followed by a sign of its own: which characters begin a word.

    A space belongs to the word after it, as it does in the tokens of most tokenizers.
    """
    codes, inverse = np.unique(
        np.frombuffer("\0".join([*texts, ""]).encode("utf-32-le"), np.uint32), return_inverse=True
    )
    kinds = np.array([_KINDS.match(chr(code)).lastindex - 1 for code in codes], dtype=np.int8)[inverse]
    before, after = np.roll(kinds, 1), np.roll(kinds, -1)
    letters = (kinds == _LETTER) | ((kinds == _APOSTROPHE) & (before == _LETTER) & (after == _LETTER))
    begins = ~(letters & (np.roll(letters, 1) | (before == _MARK)))
    if treebank:
        offset = 0
        for text in texts:
            with suppress(ValueError):  # nltk can't align some quotes; such a text keeps the plain boundaries
                starts = [start for start, _ in _treebank().span_tokenize(text)]
                span = slice(offset, offset + len(text))
                begins[span] = np.isin(kinds[span], (_SPACE, _UNSPACED)) | (before[span] == _UNSPACED)
                begins[span][starts] = True
            offset += len(text) + 1
    return begins & (before != _SPACE) & (kinds != _MARK)


@cache
def _punkt() -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)


@cache
def _treebank() -> Any:
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer()
