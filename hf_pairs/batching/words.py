"""Where sentences and words begin, and which tokens make up each word. Nothing here downloads anything."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import regex
from transformers import PreTrainedTokenizerBase

from hf_pairs.batching.packing import token_places, unflatten
from hf_pairs.batching.tokenizing import clip

if TYPE_CHECKING:
    from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

# What each token is to the noise: never touched, the rest of a word, or the start of one.
FIXED, INSIDE, START = -1, 0, 1

_SPACE, _LETTER, _MARK, _APOSTROPHE, _UNSPACED, _OTHER = range(6)
_NO_SPACES = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_KINDS = regex.compile(rf"(\s)|([^\W\p{{M}}{_NO_SPACES}])|([\p{{M}}\u200d])|(['’])|(\w)|(.)", regex.DOTALL)
_HARD_BREAK = regex.compile(r"\n\s*\n|(?<=[。！？][」』”）]*)(?![。！？」』”）])")
_ABBREVIATIONS = "mr mrs ms dr prof st jr sr vs etc e.g i.e inc ltd co corp no fig approx dept u.s u.k a.m p.m"


def split_sentences(document: str) -> list[str]:
    """A document's sentences, each on one line."""
    parts = (_punkt().tokenize(part) for part in _HARD_BREAK.split(document))
    return [" ".join(sentence.split()) for sentence in chain.from_iterable(parts) if sentence.strip()]


def tokenize_words(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], max_length: int, treebank: bool = False, prompt: str = ""
) -> dict[str, list[Any]]:
    """Columns for `DataCollatorForDenoising`: `input_ids`, each token's `word_starts`, and `truncated`.

    A word is a run of letters and digits, or one other sign. In a script without spaces it is one character,
    or one token if that is longer.

    Args:
        tokenizer: The model's tokenizer.
        texts: The texts.
        max_length: The most tokens that a text keeps.
        treebank: Whether words are those of nltk's Treebank rules instead.
        prompt: A text to put before each one, out of the noise's reach.
    """
    texts = [clip(tokenizer, prompt + text, max_length) for text in texts]
    batch = tokenizer(texts, truncation=True, max_length=max_length, return_attention_mask=False)
    lengths = np.array([len(ids) for ids in batch["input_ids"]])
    owners, _ = token_places(lengths)
    spans = chain.from_iterable(encoding.offsets for encoding in batch.encodings)
    starts, ends = np.fromiter(chain.from_iterable(spans), np.int64).reshape(-1, 2).T
    specials = chain.from_iterable(encoding.special_tokens_mask for encoding in batch.encodings)
    is_fixed = np.fromiter(specials, bool) | (ends <= len(prompt))

    words = _word_numbers(texts, owners, starts, ends, treebank)
    words[is_fixed] = -1
    word_starts = np.where(np.diff(words, prepend=-1) == 0, INSIDE, START).astype(np.int8)
    word_starts[is_fixed] = FIXED
    return {
        "input_ids": batch["input_ids"],
        "word_starts": unflatten(word_starts, lengths),
        "truncated": [bool(encoding.overflowing) for encoding in batch.encodings],
    }


def _word_numbers(
    texts: Sequence[str], owners: np.ndarray, starts: np.ndarray, ends: np.ndarray, treebank: bool
) -> np.ndarray:
    """Which word each token is in, from its text and its characters there."""
    # Only what the tokens cover is looked at, so a long text costs no more than its kept part.
    covered = np.zeros(len(texts), dtype=np.int64)
    np.maximum.at(covered, owners, ends)
    kept = [text[:end] for text, end in zip(texts, covered, strict=True)]
    word_of_character = np.cumsum(_word_beginnings(kept, treebank))
    text_starts = np.cumsum(covered + 1) - (covered + 1)
    return word_of_character[text_starts[owners] + starts]


def _word_beginnings(texts: Sequence[str], treebank: bool) -> np.ndarray:
    """For the texts, each followed by a sign of its own: which characters begin a word.

    A space belongs to the word after it, as it does in the tokens of most tokenizers.
    """
    kinds = _character_kinds("\0".join([*texts, ""]))
    before, after = np.roll(kinds, 1), np.roll(kinds, -1)
    is_inner_apostrophe = (kinds == _APOSTROPHE) & (before == _LETTER) & (after == _LETTER)
    is_letter = (kinds == _LETTER) | is_inner_apostrophe
    follows_letter = np.roll(is_letter, 1) | (before == _MARK)
    begins = ~(is_letter & follows_letter)
    if treebank:
        always_begins = np.isin(kinds, (_SPACE, _UNSPACED)) | (before == _UNSPACED)
        _use_treebank_words(texts, begins, always_begins)
    return begins & (before != _SPACE) & (kinds != _MARK)


def _character_kinds(text: str) -> np.ndarray:
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    distinct, places = np.unique(codes, return_inverse=True)
    kinds = [_KINDS.match(chr(code)).lastindex - 1 for code in distinct]
    return np.array(kinds, dtype=np.int8)[places]


def _use_treebank_words(texts: Sequence[str], begins: np.ndarray, always_begins: np.ndarray) -> None:
    offset = 0
    for text in texts:
        with suppress(ValueError):  # nltk can't align some quotes; such a text keeps the plain boundaries
            starts = [start for start, _ in _treebank().span_tokenize(text)]
            span = slice(offset, offset + len(text))
            begins[span] = always_begins[span]
            begins[span][starts] = True
        offset += len(text) + 1


@cache
def _punkt() -> "PunktSentenceTokenizer":
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)


@cache
def _treebank() -> "NLTKWordTokenizer":
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer()
