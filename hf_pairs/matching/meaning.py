"""What an encoder makes of some texts, on a scale that is the same for every encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hf_pairs.inference.encoder import Encoder
from hf_pairs.matching.pairs import IndexPairs
from hf_pairs.matching.readability import readability
from hf_pairs.matching.windows import whole_text_vectors

_MOST_IN_FULL_PRECISION = 500_000  # vectors; beyond that, memory matters more than the time to convert them

# Model-written, and each about something else. Their cosines show where an encoder puts unrelated texts.
UNRELATED = (
    "The ferry leaves the harbour at dawn.",
    "How do I sharpen a bread knife?",
    "stainless steel water bottle, 750 ml",
    "Parliament voted to delay the budget until spring.",
    "Null pointer exception when the window is resized",
    "She has played the cello since she was six.",
    "My invoice shows the wrong address.",
    "Volcanic soil holds more water than sand does.",
    "great goal in the last minute, what a match",
    "Two-bedroom flat with a balcony near the station",
    "Which vitamins help against tiredness?",
    "A study of trade routes in the late Bronze Age",
    "The puppy chewed through my slippers again.",
    "Shares of the airline fell after a profit warning.",
    "Prove that every bounded sequence has a limit point.",
    "Heavy snow is expected in the north tonight.",
)


@dataclass(frozen=True)
class Meaning:
    """A unit vector for each text.

    Attributes:
        vectors: [texts, dim].
        readable: For each text, from 1 if the encoder reads it to 0 if its vector says nothing.
        unrelated: The encoder's usual cosine for unrelated texts: about 0 for MiniLM, and 0.75 for E5.
    """

    vectors: np.ndarray
    readable: np.ndarray
    unrelated: float

    @classmethod
    def of(cls, encoder: Encoder, texts: Sequence[str]) -> Self:
        """Encode the texts, or find their vectors in the cache."""
        vectors = whole_text_vectors(encoder, [*texts, *UNRELATED])
        vectors, reference = vectors[: len(texts)], vectors[len(texts) :]
        cosines = (reference @ reference.T)[np.triu_indices(len(reference), 1)]
        if encoder.is_fast and len(vectors) > _MOST_IN_FULL_PRECISION:
            vectors = vectors.astype(np.float16)
        return cls(vectors, readability(encoder, texts), float(cosines.mean()))

    def cosines(self, pairs: IndexPairs) -> np.ndarray:
        """The plain cosine of each pair."""
        return np.einsum("ij,ij->i", self.vectors[pairs.left], self.vectors[pairs.right], dtype=np.float32).clip(-1, 1)

    def mean_cosines(self) -> np.ndarray:
        """Each text's mean cosine with all of the others."""
        total = self.vectors.sum(axis=0, dtype=np.float64).astype(np.float32)
        return (np.einsum("ij,j->i", self.vectors, total) - 1) / max(1, len(self.vectors) - 1)

    def rescaled(self, cosines: np.ndarray) -> np.ndarray:
        """Cosines stretched so that unrelated texts have 0."""
        return (cosines - self.unrelated) / max(1 - self.unrelated, 1e-3)

    def trust(self, pairs: IndexPairs) -> np.ndarray:
        """How far each pair's cosine can be believed, from 0 to 1."""
        return np.minimum(self.readable[pairs.left], self.readable[pairs.right])
