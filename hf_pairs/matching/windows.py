"""Vectors that cover all of a text, however long: it is read in windows that each fit the encoder."""

import logging
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from tokenizers import Encoding

from hf_pairs.errors import setting
from hf_pairs.inference.cache import cached_vectors
from hf_pairs.inference.encoder import Encoder, Role
from hf_pairs.matching.arrays import Ragged, batches, to_unit_length

logger = logging.getLogger(__name__)

_CHARACTERS_AT_ONCE = 2**21
_LONG_WAIT = 600  # seconds
_SLACK = 0.95  # a window ends where a word does, and may be split into a few more tokens when it stands alone


def split_windows(encoder: Encoder, texts: Sequence[str], role: Role = None) -> dict[int, list[str]]:
    """The windows of each text that is too long for the encoder, by the text's index."""
    room = encoder.room(role)
    # No tokenizer makes more tokens than there are bytes.
    suspects = [index for index, text in enumerate(texts) if 4 * len(text) > room and len(text.encode()) > room]
    if not suspects or (tokenizer := encoder.plain_tokenizer) is None:
        return {}
    windows = {}
    sizes = np.array([len(texts[index]) for index in suspects])
    for batch in batches(sizes, _CHARACTERS_AT_ONCE):
        indices = suspects[batch]
        encodings = tokenizer.encode_batch([texts[index] for index in indices], add_special_tokens=False)
        for index, encoding in zip(indices, encodings, strict=True):
            if len(encoding) > room:
                windows[index] = _windows(texts[index], encoding, room)
    return windows


def whole_text_vectors(encoder: Encoder, texts: Sequence[str], role: Role = None) -> np.ndarray:
    """A unit vector for each text: the encoder's own, or for a long text the mean of its windows'."""
    windows = split_windows(encoder, texts, role)
    if not windows:
        return corpus_vectors(encoder, texts, role)
    logger.info("%d text(s) are over the model's limit, and are read in windows.", len(windows))
    parts, distinct = Ragged.numbered(windows.get(index) or [text] for index, text in enumerate(texts))
    return mean_vectors(parts, corpus_vectors(encoder, distinct, role))


def corpus_vectors(encoder: Encoder, texts: Sequence[str], role: Role = None) -> np.ndarray:
    """Unit vectors of texts that fit the encoder. A fast encoder first learns from them which tokens are rare."""
    if encoder.is_fast:
        return encoder.fit(texts)
    seconds = encoder.estimate_seconds(texts) if encoder.uses_cache else 0
    if seconds > _LONG_WAIT:
        message = "Encoding will take about %d minutes. With %s it takes seconds, and finds nearly as much."
        logger.warning(message, round(seconds / 60), setting("fast", True))
    return cached_vectors(encoder, texts, role)


def mean_vectors(parts: Ragged, vectors: np.ndarray) -> np.ndarray:
    """For each list of indices into `vectors`, their mean at unit length."""
    return to_unit_length(parts.counts(len(vectors)) @ vectors)


def _windows(text: str, encoding: Encoding, room: float) -> list[str]:
    """Windows of about equal length, so that their vectors deserve equal weights."""
    offsets = encoding.offsets
    count = math.ceil(len(offsets) / (_SLACK * room))
    cuts = [0]
    for number in range(1, count):
        token = number * len(offsets) // count
        start = offsets[token][0]
        earliest = offsets[max(0, token - int((1 - _SLACK) * room))][0]
        space = text.rfind(" ", earliest, start + 1)
        cuts.append(start if space < 0 else space)
    parts = (text[start:end].strip() for start, end in pairwise([*cuts, len(text)]))
    return [part for part in parts if part]
