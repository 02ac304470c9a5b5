"""Damage to whole words, for a batch of sentences at once.

Every draw is a hash of the sentence's key and the word's place in it. A sentence's noise therefore doesn't depend
on its batch, on the worker that collates it, or on anything drawn before.
"""

from dataclasses import dataclass

import numpy as np

from hf_pairs.batching.packing import token_places
from hf_pairs.batching.words import FIXED, INSIDE

NOISES = ("delete", "swap", "mask", "replace", "add")

_CHOOSING_WORDS, _CHOOSING_FILLERS = 0, 1  # independent streams of draws


@dataclass
class _Words:
    """The words of a batch in order, with each fixed token as a word too. A noise changes them in place.

    Attributes:
        ids: The tokens that the words are made of.
        first: Where each word's tokens start in `ids`.
        sizes: How many it has.
        owners: Which sentence it is in.
    """

    ids: np.ndarray
    first: np.ndarray
    sizes: np.ndarray
    owners: np.ndarray

    def sentences(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of the `count` sentences end to end, and their lengths."""
        words, offsets = token_places(self.sizes)
        return self.ids[self.first[words] + offsets], np.bincount(self.owners[words], minlength=count)

    def shuffle(self, chosen: np.ndarray, draws: np.ndarray) -> None:
        """Put each sentence's `chosen` words in the order of their `draws`."""
        shuffled = chosen[np.lexsort((draws[chosen], self.owners[chosen]))]
        self.first[chosen] = self.first[shuffled]
        self.sizes[chosen] = self.sizes[shuffled]

    def insert(self, before: np.ndarray, tokens: np.ndarray) -> None:
        """Put one of `tokens` in front of each of the words `before`."""
        self.first = np.insert(self.first, before, len(self.ids) + np.arange(len(tokens)))
        self.sizes = np.insert(self.sizes, before, 1)
        self.owners = np.insert(self.owners, before, self.owners[before])
        self.ids = np.append(self.ids, tokens)

    def replace(self, chosen: np.ndarray, tokens: np.ndarray) -> None:
        """Put one of `tokens` in the place of each `chosen` word."""
        self.ids = self.ids.copy()
        self.ids[self.first[chosen]] = tokens
        self.sizes[chosen] = 1


@dataclass(frozen=True)
class Noise:
    """One kind of damage.

    Attributes:
        kind: One of `NOISES`.
        ratio: The share of the words that it hits.
        fillers: The tokens that it may put in.
        max_length: The most tokens that a sentence may grow to.
    """

    kind: str
    ratio: float
    fillers: np.ndarray
    max_length: int

    def __call__(
        self, ids: np.ndarray, word_starts: np.ndarray, lengths: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Damage sentences that lie end to end, and return their new tokens and lengths.

        Args:
            ids: The tokens.
            word_starts: What each token is to its word: `FIXED`, `INSIDE` or `START`.
            lengths: The number of tokens in each sentence.
            keys: Each sentence's seed.
        """
        first = np.flatnonzero(word_starts != INSIDE)
        token_owners, token_positions = token_places(lengths)
        owners, positions = token_owners[first], token_positions[first]
        words = _Words(ids, first, np.diff(first, append=len(ids)), owners)
        draws = uniform(keys[owners], positions, _CHOOSING_WORDS)
        draws[word_starts[first] == FIXED] = np.inf
        hit = draws < self.ratio

        def fillers_for(chosen: np.ndarray) -> np.ndarray:
            choices = uniform(keys[owners[chosen]], positions[chosen], _CHOOSING_FILLERS)
            return self.fillers[(choices * len(self.fillers)).astype(np.int64)]

        if self.kind == "swap":
            words.shuffle(np.flatnonzero(hit), draws)
        elif self.kind == "add":
            has_room = lengths[owners] + _count_so_far(hit, owners) <= self.max_length
            chosen = np.flatnonzero(hit & has_room)
            words.insert(chosen, fillers_for(chosen))
        else:
            chosen = np.flatnonzero(hit & ~_is_spared(draws, owners, len(lengths)))
            if self.kind == "delete":
                words.sizes[chosen] = 0
            else:
                words.replace(chosen, fillers_for(chosen))
        return words.sentences(len(lengths))


def uniform(keys: np.ndarray, counters: np.ndarray, stream: int) -> np.ndarray:
    """One draw in [0, 1) for each key and counter, from one of four streams, by the SplitMix64 mixing function."""
    steps = counters.astype(np.uint64) * np.uint64(4) + np.uint64(stream)
    state = keys + steps * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)) / 2.0**53


def _count_so_far(hit: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each word, the hits in its sentence up to and including it."""
    total = np.cumsum(hit)
    sentence_starts = np.searchsorted(owners, owners)
    return total - (total - hit)[sentence_starts]


def _is_spared(draws: np.ndarray, owners: np.ndarray, sentences: int) -> np.ndarray:
    """The word with a sentence's highest draw is spared, so that one always remains."""
    highest = np.zeros(sentences)
    np.maximum.at(highest, owners, np.where(np.isinf(draws), 0, draws))
    return draws >= highest[owners]
