"""Scoring pairs by the cosine of a siamese model's vectors, whichever backend gives them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from safetensors import safe_open
from tqdm.auto import tqdm

from hf_pairs.formats.files import Json, loading
from hf_pairs.formats.saved import EXPORT_WEIGHTS, Layout, SavedModel
from hf_pairs.inference.backends.choice import encoder_backend
from hf_pairs.inference.backends.protocols import EncoderBackend, Outputs, Pair, Runtime, at_unit_length
from hf_pairs.inference.tokenizers import AnyTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from hf_pairs.models.siamese import SiameseClassifier

_MOST_REMEMBERED_NUMBERS = 2**28  # 1 GiB of vectors


@dataclass(frozen=True)
class SiameseBackend:
    """A `ClassifierBackend` whose logit is `scale * cosine + shift`.

    Attributes:
        encoder: Gives the vectors.
        outputs: What the logits mean.
        scale: The weight of the cosine.
        shift: The logit at a cosine of 0.
        vectors: The unit vector of each text that has been encoded.
    """

    encoder: EncoderBackend
    outputs: Outputs
    scale: float
    shift: float
    vectors: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, saved: SavedModel, runtime: Runtime) -> Self:
        """Load a `saved` siamese model for this `runtime`."""
        file = "model.safetensors" if saved.layout is Layout.CHECKPOINT else EXPORT_WEIGHTS
        with loading(saved.name), safe_open(saved.files.require(file), "numpy") as weights:
            scale = weights.get_tensor("scale").item()
            shift = weights.get_tensor("shift").item()
        encoder = encoder_backend(saved.name, None, runtime, saved.options)
        return cls(encoder, _outputs(saved.own_config), scale, shift)

    @classmethod
    def around(cls, model: "SiameseClassifier", tokenizer: "PreTrainedTokenizerBase | None", runtime: Runtime) -> Self:
        """Run a `model` in memory, with its `tokenizer`, as the `runtime` says."""
        encoder = encoder_backend(model, tokenizer, runtime, {})
        return cls(encoder, _outputs(model.config.to_dict()), model.scale.item(), model.shift.item())

    @property
    def max_seq_length(self) -> int:
        """The most tokens that are read of a pair's two texts together."""
        return 2 * int(self.encoder.max_seq_length)

    @property
    def tokenizer(self) -> AnyTokenizer:
        """What splits the texts into tokens."""
        return self.encoder.tokenizer

    @property
    def device(self) -> str:
        """The name of the device that does the work."""
        return self.encoder.device

    def for_one_job(self) -> Self:
        """A copy whose vectors go when the job ends, so that none outlives a change of the weights."""
        return replace(self, vectors={})

    def logits(self, pairs: Sequence[Pair], bar: tqdm) -> np.ndarray:
        """[pairs, 1], counted on `bar`. Only texts that are new to this backend are encoded."""
        self._encode([text for pair in pairs for text in pair])
        cosines = np.array([self.vectors[first] @ self.vectors[second] for first, second in pairs])
        bar.update(len(pairs))
        return self.scale * cosines[:, None] + self.shift

    def _encode(self, texts: Sequence[str]) -> None:
        if len(self.vectors) * self.encoder.dim > _MOST_REMEMBERED_NUMBERS:
            self.vectors.clear()
        new = [text for text in dict.fromkeys(texts) if text not in self.vectors]
        if new:
            vectors = self.encoder.embed(new, None, tqdm(disable=True)).vectors
            self.vectors.update(zip(new, at_unit_length(vectors), strict=True))


def _outputs(config: Json) -> Outputs:
    return Outputs(config["classes"], config["threshold"], symmetric=True)
