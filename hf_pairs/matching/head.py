"""The small network that turns evidence into a probability. `python -m benchmarks.fit_head` fits the shipped one."""

import json
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from hf_pairs.matching.evidence import Features

SHIPPED_HEAD = Path(__file__).with_name("head.json")


@dataclass(frozen=True)
class Head:
    """One hidden layer of tanh units over standardised evidence.

    Attributes:
        names: The evidence that it reads, in order.
        mean: The mean of each in the data that it was fitted on.
        scale: Their standard deviations.
        hidden_weights: [names, units].
        hidden_bias: [units].
        output_weights: [units].
        output_bias: [1].
    """

    names: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote."""
        saved = json.loads(path.read_bytes())
        names = np.array(saved.pop("names"))
        return cls(names, **{name: np.array(values, np.float32) for name, values in saved.items()})

    def save(self, path: Path) -> None:
        """Write the head as JSON, a field to a line."""
        lines = [f'"names": {json.dumps(self.names.tolist())}']
        for field in fields(self)[1:]:
            values = getattr(self, field.name).astype(float).round(5)
            lines.append(f'"{field.name}": {json.dumps(values.tolist())}')
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    def standardised(self, features: Features) -> np.ndarray:
        """[pairs, names]: the evidence that the head reads, on one scale."""
        return (np.array([features[name] for name in self.names], np.float32).T - self.mean) / self.scale

    def logits(self, standardised: np.ndarray) -> np.ndarray:
        """The log odds that each pair is a match."""
        hidden = np.tanh(standardised @ self.hidden_weights + self.hidden_bias)
        return hidden @ self.output_weights + self.output_bias


@cache
def shipped_head() -> Head:
    """The head that comes with the package."""
    return Head.load(SHIPPED_HEAD)
