"""Other versions of a pair model's weights: those that it started with, and their moving average."""

from collections.abc import Callable

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from transformers import TrainerCallback, TrainerState, TrainingArguments

from hf_pairs.training.state import RunState, Weights


def trained_weights(model: nn.Module) -> Weights:
    """Return a copy, on the CPU, of the weights of `model` that training changes."""
    trained = ((name, weight) for name, weight in model.named_parameters() if weight.requires_grad)
    return {name: weight.detach().to("cpu", copy=True) for name, weight in trained}


class WeightAverage(TrainerCallback):
    """Keeps a moving average of the trained weights in the run's state, and ends the run on it.

    Args:
        run: Returns the state of the current run.
        decay: The share of the average that each step keeps.
    """

    def __init__(self, run: Callable[[], RunState], decay: float) -> None:
        self.run = run
        self.decay = decay

    def on_train_begin(self, *_: object, model: nn.Module, **__: object) -> None:
        """Start from a resumed run's average, or else from the weights of `model`."""
        trained = {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
        copies = self.run().copies
        start = copies.get("average", trained)
        copies["average"] = {name: start[name].to(weight.device, copy=True) for name, weight in trained.items()}
        self.weights = list(trained.values())
        self.averages = list(copies["average"].values())

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        """Move the average towards the new weights."""
        # A short memory at first, or a short run would end on mostly untrained weights.
        step = state.global_step
        update = get_ema_multi_avg_fn(min(self.decay, step / (step + 9)))
        update(self.averages, self.weights, step)

    def on_train_end(self, *_: object, **__: object) -> None:
        """Put the average in the model."""
        torch._foreach_copy_(self.weights, self.averages)
