"""Texts to vectors."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tokenizers import Tokenizer

from hf_pairs.data.reading import Source
from hf_pairs.data.texts import Texts, as_texts
from hf_pairs.data.writing import atomic_write
from hf_pairs.errors import InputError, setting
from hf_pairs.inference.backends.choice import EncoderSource, encoder_backend, fast_backend
from hf_pairs.inference.backends.fast import FastEncoder
from hf_pairs.inference.backends.protocols import EncoderBackend, Runtime, at_unit_length, check_finite
from hf_pairs.inference.backends.protocols import Role as Role
from hf_pairs.inference.cache import uncached_texts
from hf_pairs.inference.progress import chunks, progress_bar
from hf_pairs.inference.tokenizers import AnyTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_TIMED_SHARE = 0.02
_MOST_TIMED_CHARACTERS = 50_000
_TIMED_LENGTH = 500  # characters of a text, which any model reads whole


class Encoder:
    """A sentence encoder: one of ours, or any sentence-transformers model.

    Example:
        >>> encoder = Encoder("sentence-transformers/all-MiniLM-L6-v2")
        >>> encoder.encode(["My parcel is late."]).shape
        (1, 384)

    Args:
        model: A folder, a Hub id, or a `TsdaeModel` or `SentenceTransformer` in memory.
        tokenizer: The tokenizer of a `TsdaeModel` in memory. By default, the one that it was loaded with.
        precision: "fp32", "bf16", "fp16", "int8" or "auto". "int8" runs on the CPU, if it agrees with fp32 on a
            sample of the first texts that are encoded. "auto" is "int8" where that is faster, and else "fp32".
        progress: Whether long jobs show a bar.
        device: Such as "cpu", "cuda:1" or "mps". By default an accelerator if there is one, and for a model in
            memory, where it is. Such a model is copied if it needs another device or precision.
        fast: Whether to skip the transformer. A text's vector is then a weighted sum of the model's token
            embeddings, made on the CPU whatever the `precision` and `device`. See `fit`.
        **options: Keywords of the stock `from_pretrained`, such as `revision` and `trust_remote_code`.
    """

    def __init__(
        self,
        model: EncoderSource,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        precision: str = "fp32",
        progress: bool = True,
        device: str | None = None,
        fast: bool = False,
        **options: Any,
    ) -> None:
        self.progress = progress
        runtime = Runtime(precision, device)
        self.backend: EncoderBackend = (
            fast_backend(model, tokenizer, options) if fast else encoder_backend(model, tokenizer, runtime, options)
        )
        self.uses_cache = not fast  # a fast encoder makes vectors about as quickly as they could be read
        self._logs_cuts = isinstance(model, str | os.PathLike)  # a trainer counts those of its own model

    @property
    def dim(self) -> int:
        """The size of a vector."""
        return self.backend.dim

    @property
    def max_seq_length(self) -> float:
        """The most tokens that are read of a text, the special ones included. Infinite if there is no limit."""
        return self.backend.max_seq_length

    @property
    def tokenizer(self) -> AnyTokenizer:
        """What splits the texts into tokens."""
        return self.backend.tokenizer

    @property
    def plain_tokenizer(self) -> Tokenizer | None:
        """A copy of the tokenizer that neither cuts nor pads. None if the `tokenizers` library can't run it."""
        return self.backend.plain_tokenizer

    @property
    def is_fast(self) -> bool:
        """Whether vectors come from token embeddings alone, and so depend on the corpus given to `fit`."""
        return isinstance(self.backend, FastEncoder)

    @property
    def device(self) -> str:
        """The name of the device that does the work."""
        return self.backend.device

    def room(self, role: Role = None) -> float:
        """How many of a text's own tokens are read in this `role`, beside the special ones and the prompt's."""
        if self.plain_tokenizer is None:
            return self.max_seq_length
        return self.max_seq_length - len(self.plain_tokenizer.encode(self.backend.prompt(role)))

    def fit(self, texts: Sequence[str]) -> np.ndarray:
        """Suit a fast encoder to a corpus: from now on, the fewer of these `texts` have a token, the more it weighs.

        Returns:
            The texts' unit vectors, as [texts, dim]. A text with no tokens has zeros.

        Raises:
            InputError: If the encoder is not a fast one.
        """
        if not isinstance(self.backend, FastEncoder):
            raise InputError(f"Only an encoder with {setting('fast', True)} is fitted to a corpus.")
        with progress_bar(len(texts), "texts", self.progress) as bar:
            vectors = self.backend.fit(texts, bar)
        check_finite(vectors.sum(axis=1), "vectors")
        return vectors

    def encode(self, texts: Source | Texts, normalize: bool = False, role: Role = None) -> np.ndarray:
        """The vectors that sentence-transformers gives, as [texts, dim] in float32.

        Args:
            texts: A list of texts, or a table or column of them, in which a missing text counts as an empty one.
                A lone string is one text, and gives [dim].
            normalize: Whether to scale each vector to unit length.
            role: "query" or "document", for a model that has a prompt or a route for each.

        Raises:
            InputError: If the texts can't be read, or a vector is not finite.
        """
        if isinstance(texts, str):
            return self.encode([texts], normalize, role)[0]
        parts = list(self.encode_chunks(as_texts(texts), normalize, role))
        return np.concatenate(parts) if parts else np.empty((0, self.dim), np.float32)

    def encode_chunks(self, texts: Sequence[str], normalize: bool = False, role: Role = None) -> Iterator[np.ndarray]:
        """`encode`'s vectors for a list of texts, a few thousand at a time."""
        if role not in ("query", "document", None):
            raise InputError(f"{setting('role')} is {role!r}. Expected 'query', 'document' or None.")
        self.choose_precision(texts)
        cut = 0
        with progress_bar(len(texts), "texts", self.progress) as bar:
            for chunk in chunks(texts):
                places = {text: index for index, text in enumerate(dict.fromkeys(chunk))}
                embedded = self.backend.embed(list(places), role, bar)
                bar.update(len(chunk) - len(places))
                check_finite(embedded.vectors, "vectors")
                cut += embedded.cut
                vectors = at_unit_length(embedded.vectors) if normalize else embedded.vectors
                yield vectors[[places[text] for text in chunk]]
        if cut and self._logs_cuts:
            limit = self.max_seq_length
            logger.warning("%d text(s) are over the model's %d tokens; a vector covers the start.", cut, limit)

    def save(self, texts: Sequence[str], path: str | Path, normalize: bool = False) -> None:
        """Write the vectors of a list of texts to the .npy file at `path`, without holding them all in memory."""
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(texts), self.dim)}
        with atomic_write(path) as partial, partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for vectors in self.encode_chunks(texts, normalize):
                file.write(vectors.tobytes())

    def fingerprint(self, role: Role = None) -> str:
        """A hash of all that decides the vectors in this `role`: the weights, the settings and the tokenizer."""
        return self.backend.fingerprint(role)

    def choose_precision(self, texts: Sequence[str]) -> None:
        """If it is still open whether the model runs in int8, let these `texts` decide it for good."""
        if len(texts):
            self.backend.choose_precision(texts)

    def estimate_seconds(self, texts: Sequence[str]) -> float:
        """About how long reading all of the `texts` will take, leaving out those whose vectors are cached.

        It times the model on a fiftieth of them at most.
        """
        left = uncached_texts(self, texts)
        total = sum(map(len, left))
        if not total:
            return 0.0
        characters = min(total * _TIMED_SHARE, _MOST_TIMED_CHARACTERS)
        step = math.ceil(sum(min(len(text), _TIMED_LENGTH) for text in left) / characters)
        sample = [text[:_TIMED_LENGTH] for text in left[::step]]
        no_bar = progress_bar(None, "texts", shown=False)
        self.backend.embed(sample[:1], None, no_bar)  # which loads the model
        start = time.perf_counter()
        self.backend.embed(sample, None, no_bar)
        return (time.perf_counter() - start) * total / max(1, sum(map(len, sample)))
