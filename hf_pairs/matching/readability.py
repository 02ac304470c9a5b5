"""Which texts an encoder can read. One that turns them into unknown tokens gives them all much the same vector."""

import logging
from collections.abc import Sequence

import numpy as np
import regex
from tokenizers import Encoding, Tokenizer

from hf_pairs.errors import setting
from hf_pairs.inference.encoder import Encoder
from hf_pairs.inference.progress import chunks

logger = logging.getLogger(__name__)

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_FOREIGN = regex.compile(r"[^\p{Latin}\p{P}\p{Z}\p{ASCII}]")
# A letter of these scripts means nothing by itself, as a Chinese character or a Korean syllable does.
_MERE_LETTER = regex.compile(r"[\p{L}\p{M}](?<![\p{Latin}\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}])")
_CHARACTERS_SAMPLED = 200
# The share of a text that is lost on the encoder: up to the first it reads the text, and from the second it doesn't.
_HARMLESS_LOSS, _TOTAL_LOSS = 0.25, 0.5
_UNKNOWN_WEIGHT = 2  # a token that is unknown loses more than one that is only a letter


def readability(encoder: Encoder, texts: Sequence[str]) -> np.ndarray:
    """For each text, from 1 if the encoder reads it to 0 if it doesn't. The log counts those that it doesn't."""
    losses = np.zeros(len(texts), np.float32)
    foreign = [index for index, text in enumerate(texts) if not text.isascii() and _FOREIGN.search(text)]
    if foreign and (tokenizer := encoder.plain_tokenizer) is not None:
        unknown = _unknown_ids(tokenizer)
        for indices in chunks(foreign):
            samples = [texts[index][:_CHARACTERS_SAMPLED] for index in indices]
            encodings = tokenizer.encode_batch(samples, add_special_tokens=False)
            losses[indices] = [_loss(*read, unknown) for read in zip(samples, encodings, strict=True)]
    readable = ((_TOTAL_LOSS - losses) / (_TOTAL_LOSS - _HARMLESS_LOSS)).clip(0, 1)
    if unread := np.count_nonzero(readable < 0.5):
        logger.warning(
            "The model can't read %d text(s), whose script or signs are unknown tokens to it, so they are compared "
            "by spelling. For a model that reads them, try %s",
            unread,
            setting("model", MULTILINGUAL_MODEL),
        )
    return readable


def _unknown_ids(tokenizer: Tokenizer) -> set[int]:
    """A text gives a special token only where the tokenizer doesn't know it."""
    special = {number for number, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    named = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "")
    return special if named is None else special | {named}


def _loss(text: str, encoding: Encoding, unknown: set[int]) -> float:
    """The share of a text that is unknown, spelt out letter by letter, or split into less than characters."""
    lost = np.zeros(len(text))
    previous = (0, 0)
    for number, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
        if number in unknown:
            lost[start:end] = _UNKNOWN_WEIGHT
        elif _MERE_LETTER.fullmatch(text, start, end) or (start, end) == previous:
            lost[start:end] = 1
        previous = (start, end)
    return lost.sum() / max(1, len(text) - text.count(" "))
