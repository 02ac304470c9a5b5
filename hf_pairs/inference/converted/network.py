"""A converted model: BERT's layers as plain arrays, under names that are the same for every model type."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from hf_pairs.formats.files import Json

Activation = Literal["gelu", "gelu_tanh", "relu", "tanh", "sigmoid", "identity"]

MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "electra", "distilbert", "mpnet")


class Unconvertible(Exception):
    """A model that can run only in torch. The message is a clause that says why."""


@dataclass(frozen=True)
class Shape:
    """A network's settings.

    Attributes:
        layers: How many layers it has.
        heads: The attention heads in each.
        epsilon: What layer normalisation adds to the variance.
        activation: That of the feed-forward layers.
        mix: The weights of the top layers, lowest first, whose sum is pooled.
        pooling: "cls", "mean" or "max".
        head: The activation after each dense layer that follows the pooling.
        normalize: Whether outputs have unit length.
    """

    layers: int
    heads: int
    epsilon: float
    activation: Activation
    mix: list[float]
    pooling: str
    head: list[Activation]
    normalize: bool


@dataclass(frozen=True)
class Network:
    """All that turns token ids into a vector or logits.

    Attributes:
        shape: The settings.
        weights: In float32. The tables are `words`, `positions`, and perhaps `segments` and `distances`. Each other
            module has a `.weight` and a `.bias`.
    """

    shape: Shape
    weights: dict[str, np.ndarray]

    @classmethod
    def read(cls, path: Path) -> Self:
        """The network in a file of `to_bytes`."""
        with safe_open(path, "numpy") as file:
            weights = {name: file.get_tensor(name) for name in file.offset_keys()}
            return cls(Shape(**json.loads(file.metadata()["shape"])), weights)

    def to_bytes(self) -> bytes:
        """The network as a safetensors file."""
        return save(self.weights, {"shape": json.dumps(asdict(self.shape))})

    def inputs(self, ids: np.ndarray, segments: np.ndarray) -> dict[str, np.ndarray]:
        """What the graph takes, for the [sequences, length] `ids` and `segments` of tokens."""
        places = np.arange(ids.shape[1])
        tokens = self.weights["words"][ids]
        if "segments" in self.weights:
            tokens += self.weights["segments"][segments if len(self.weights["segments"]) > 1 else 0]
        tokens += self.weights["positions"][places]
        if "distances" not in self.weights:
            return {"tokens": tokens}
        # MPNet adds to each attention score by how far apart the tokens are. A negative distance counts from the end.
        return {"tokens": tokens, "bias": self.weights["distances"][None, :, places - places[:, None]]}


def check_type(config: Json) -> None:
    """Raise `Unconvertible` unless the stock model with this `config` has BERT's layers."""
    if config.get("model_type") not in MODEL_TYPES:
        raise Unconvertible(f"its type, {config.get('model_type')}, is not one of {', '.join(MODEL_TYPES)}")
