"""A classifier's predictions on held-out pairs, and its worst mistakes, for the report."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from hf_pairs.data.cells import Label
from hf_pairs.data.pairs import Pairs
from hf_pairs.metrics.decisions import to_predictions
from hf_pairs.models.pair_model import PairModel
from hf_pairs.reports.run import Mistake, PairEvidence

_SHOWN = 10


def evidence(
    model: PairModel, split: Literal["validation", "test"], pairs: Pairs, logits: np.ndarray, targets: np.ndarray
) -> PairEvidence:
    """Return what the report shows of the `logits` that `model` gave the `pairs` of a `split` with these `targets`."""
    config = model.config
    classes = config.classes or []
    predictions = to_predictions(logits, model.is_regression)
    shown = PairEvidence(split, classes, config.threshold, predictions, targets, mistakes=[])
    choices = shown.choices

    def label(target: float) -> Label:
        return classes[int(target)] if classes else float(target)

    losses = model.losses(torch.from_numpy(logits), torch.from_numpy(targets)).numpy()
    worst_first = np.argsort(-losses)
    wrong = worst_first[choices[worst_first] != targets[worst_first]]
    mistakes = [
        Mistake(
            first=pairs.first[row],
            second=pairs.second[row],
            label=label(targets[row]),
            prediction=label(choices[row]),
            probability=float(predictions[row].max()) if classes else None,
        )
        for row in wrong[:_SHOWN]
    ]
    return replace(shown, mistakes=mistakes)
