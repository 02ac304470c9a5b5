"""A finished training run, as its report shows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hf_pairs.data.cells import Label
from hf_pairs.data.labels import TaskKind

Settings = dict[str, object]
Results = dict[str, Label | list[float] | None]


@dataclass(frozen=True)
class Neighbours:
    """A held-out `text`, and the texts that are `nearest` to it."""

    text: str
    nearest: list[str]


@dataclass(frozen=True)
class Reconstruction:
    """A held-out `text`, its `damaged` form, and what the model `restored` from that."""

    text: str
    damaged: str
    restored: str


@dataclass(frozen=True)
class EncoderEvidence:
    """What shows whether training an encoder helped.

    Attributes:
        measure: The name of the score that is compared before and after training.
        verdict: Whether training helped, in plain words.
        best_step: The step whose weights were kept, if similarity data chose them.
        neighbours_before: Examples from the starting weights.
        neighbours_after: The same texts, with the weights that were kept.
        reconstructions: Those texts, damaged and restored.
    """

    measure: str
    verdict: str
    best_step: int | None
    neighbours_before: Sequence[Neighbours]
    neighbours_after: Sequence[Neighbours]
    reconstructions: Sequence[Reconstruction]


@dataclass(frozen=True)
class Mistake:
    """A pair whose `prediction` is not its `label`. A regression has no `probability`."""

    first: str
    second: str
    label: Label
    prediction: Label
    probability: float | None


@dataclass(frozen=True)
class PairEvidence:
    """A classifier's predictions for labelled pairs that it didn't train on.

    Attributes:
        split: Which pairs these are.
        classes: The model's labels, or none for a regression.
        threshold: With two classes, the least probability that means yes.
        predictions: What `to_predictions` returns.
        targets: Each pair's class index or true score.
        mistakes: The worst of the wrong predictions.
    """

    split: Literal["validation", "test"]
    classes: Sequence[Label]
    threshold: float
    predictions: np.ndarray
    targets: np.ndarray
    mistakes: Sequence[Mistake]

    @property
    def kind(self) -> TaskKind:
        """What the model predicts."""
        return TaskKind.of(self.classes)

    @property
    def choices(self) -> np.ndarray:
        """Each pair's predicted class index, or its predicted score."""
        if self.kind is TaskKind.BINARY:
            return (self.predictions >= self.threshold).astype(int)
        if self.kind is TaskKind.MULTICLASS:
            return self.predictions.argmax(1)
        return self.predictions


Evidence = EncoderEvidence | PairEvidence


@dataclass(frozen=True)
class Run:
    """All that the report shows.

    Attributes:
        settings: The resolved recipe.
        results: What `all_results.json` holds.
        history: The Trainer's logs, each with its `step`.
        evidence: The examples and predictions of this kind of model.
    """

    settings: Settings
    results: Results
    history: Sequence[Mapping[str, float]]
    evidence: Evidence
