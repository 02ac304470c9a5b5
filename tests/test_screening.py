import random

import numpy as np
import pytest
from tiny import TEXTS, UNSPACED

from hf_pairs.matching.edits import Contrast, find_contrast
from hf_pairs.matching.pairs import IndexPairs
from hf_pairs.matching.screening import Screen
from hf_pairs.matching.words import Words

WORDS = [*" ".join(TEXTS[:40]).split(), "not", "never", "5", "50", "10 000", "10000", "www.a.org", *UNSPACED]
WORDS += ["fails to", "two", "a", "a week", "2 weeks", "5 mg", "50 mg", "lock", "unlocked", "uploads", "downloading"]


def edited(words, generator):
    at = generator.randrange(len(words))
    word, middle = words[at], len(words[at]) // 2
    return generator.choice(
        [
            [*words[:at], generator.choice(WORDS), *words[at:]],
            [*words[:at], generator.choice(WORDS), *words[at + 1 :]],
            [*words[:at], "".join(words[at : at + 2]), *words[at + 2 :]],
            [*words[:at], f"{word[:middle]} {word[middle:]}", *words[at + 1 :]],
            [*words[:at], word + "s", *words[at + 1 :]],
            [*words[at:], *words[:at]],
            words[: at + 1],
        ]
    )


def test_no_contrast_is_missed():
    generator, texts = random.Random(0), []
    for _ in range(6000):
        first = second = generator.choices(WORDS, k=generator.choice([1, 3, 6, 10, 15, 50]))
        for _ in range(generator.randint(0, 12)):
            second = edited(second, generator)
        texts += [" ".join(first), " ".join(second)]
    words = Words.of([texts])
    left = np.arange(0, len(texts), 2)
    found = [find_contrast(words.of_text(n), words.of_text(n + 1), lambda word: len(word) < 5) for n in left]
    assert len(set(found)) >= len(Contrast) - 1

    assert Screen(words).may_contrast(IndexPairs(left, left + 1))[np.array(found) != Contrast.NONE].all()


def test_most_unlike_pairs_are_ruled_out():
    assert Screen(Words.of([TEXTS])).may_contrast(IndexPairs(*np.triu_indices(len(TEXTS), 1))).mean() < 0.5


@pytest.mark.parametrize("texts", [["...", "!!"], ["...", "a word"]])
def test_texts_without_words_are_screened(texts):
    assert Screen(Words.of([texts])).may_contrast(IndexPairs(np.array([0]), np.array([1]))).tolist() == [True]
