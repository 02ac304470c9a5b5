"""A measure of an encoder that needs no labels."""

from collections.abc import Sequence

import numpy as np

from hf_pairs.inference.encoder import Encoder


def matching_halves(encoder: Encoder, texts: Sequence[str]) -> float:
    """The mean reciprocal rank of each text's second half, given its first. NaN for fewer than two `texts`.

    The halves share few words, so it is high for an `encoder` that knows which words go together in this corpus.
    """
    halves = [pair for pair in map(_halves, texts) if all(pair)]
    if len(halves) < 2:
        return float("nan")
    firsts = encoder.encode([first for first, _ in halves], normalize=True)
    seconds = encoder.encode([second for _, second in halves], normalize=True)
    cosines = firsts @ seconds.T
    ranks = (cosines >= cosines.diagonal()[:, None]).sum(axis=1)
    return float(np.mean(1 / ranks.clip(min=1)))


def _halves(text: str) -> tuple[str, str]:
    """Cut between words, or between characters in a text that has no spaces."""
    if " " not in text:
        middle = len(text) // 2
        return text[:middle], text[middle:]
    words = text.split()
    middle = len(words) // 2
    return " ".join(words[:middle]), " ".join(words[middle:])
