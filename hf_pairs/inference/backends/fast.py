"""Vectors with no transformer pass: the sum of a text's token embeddings, in which rare tokens weigh most."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import xxhash
from scipy import sparse
from tqdm.auto import tqdm

from hf_pairs.batching.tokenizing import by_characters
from hf_pairs.inference.backends.protocols import Embedded, Role, at_unit_length
from hf_pairs.inference.progress import chunks
from hf_pairs.inference.token_counts import TokenCounter
from hf_pairs.inference.token_table import TokenTable
from hf_pairs.inference.tokenizers import LightTokenizer

_TEXTS_AT_ONCE = 32_768


class FastEncoder:
    """An `EncoderBackend` for a `TokenTable`. Until it is fitted to a corpus, all tokens weigh the same."""

    max_seq_length = math.inf
    device = "cpu"

    def __init__(self, table: TokenTable) -> None:
        self.table = table
        self.plain_tokenizer = table.tokenizer
        self.tokenizer = LightTokenizer(table.tokenizer)
        size, self.dim = table.stored.shape
        self.weights = np.ones(size, np.float32)
        self._counter = TokenCounter(table.tokenizer, size)

    def fit(self, texts: Sequence[str], bar: tqdm) -> np.ndarray:
        """Weigh each token by how few of the `texts` have it, and return their vectors. They are counted on `bar`."""
        parts = list(self._counts(texts, bar))
        holders = np.zeros(len(self.weights), np.int64)
        for counts in parts:
            holders += np.bincount(counts.indices, minlength=len(holders))
        # Never 0, so that a text still has a vector if every other text has its tokens too.
        self.weights = np.log((len(texts) + 1) / (holders + 0.5)).astype(np.float32)

        vectors = np.empty((len(texts), self.dim), np.float32)
        done = 0
        for counts in parts:
            vectors[done : done + counts.shape[0]] = self._vectors(counts)
            done += counts.shape[0]
        return vectors

    def choose_precision(self, texts: Sequence[str]) -> bool:
        """False: it never runs in int8, whatever the `texts`."""
        return False

    def embed(self, texts: Sequence[str], role: Role, bar: tqdm) -> Embedded:
        """The unit vectors of texts, counted on `bar`. The `role` makes no difference."""
        parts = [self._vectors(counts) for counts in self._counts(texts, bar)]
        return Embedded(np.concatenate(parts), cut=0)

    def prompt(self, role: Role) -> str:
        """Nothing, in any `role`: a prompt would add the same to every vector."""
        return ""

    def fingerprint(self, role: Role) -> str:
        """A hash of all that decides the vectors, in any `role`."""
        digest = xxhash.xxh3_128(self.plain_tokenizer.to_str().encode())
        digest.update(self.table.stored.data)
        digest.update(self.weights.data)
        return digest.hexdigest()

    def _counts(self, texts: Sequence[str], bar: tqdm) -> Iterator[sparse.csr_array]:
        parts = (part for chunk in chunks(texts, _TEXTS_AT_ONCE) for part in by_characters(chunk, len))
        for counts in self._counter(parts):
            yield counts
            bar.update(counts.shape[0])

    def _vectors(self, counts: sparse.csr_array) -> np.ndarray:
        used = np.flatnonzero(np.bincount(counts.indices))
        weighted = self.table.rows(used) * self.weights[used, None]
        return at_unit_length(counts[:, used] @ weighted)
