"""Making several processes train one model."""

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer, TrainerCallback

from hf_pairs.errors import RunError


def undo_evaluation_wrapping(trainer: Trainer) -> None:
    """Let Accelerate prepare the model of `trainer` for training, though it was evaluated first.

    Accelerate 1.16 prepares a model only once. One that was evaluated, or compiled for an evaluation, is never
    wrapped for DDP, and each process would train alone.
    """
    layers = trainer.model_wrapped.modules()
    if any(isinstance(layer, DistributedDataParallel) for layer in layers):
        return
    if vars(trainer.model).pop("_is_accelerate_prepared", False):
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        trainer.model_wrapped = trainer.model


class JoinCheck(TrainerCallback):
    """Stops a run at its first update unless every process has the same gradients.

    Args:
        model: This process's copy of the model.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.has_passed = False

    def on_train_begin(self, *_: object, **__: object) -> None:
        """Check each run anew."""
        self.has_passed = False

    def on_pre_optimizer_step(self, *_: object, **__: object) -> None:
        """Compare the norm of each weight's gradient among the processes."""
        if self.has_passed:
            return
        grads = [weight.grad for weight in self.model.parameters() if weight.grad is not None]
        own_norms = torch.stack([grad.norm() for grad in grads]).tolist()
        norms = np.array(gather_object([own_norms]))
        if not np.isfinite(norms).all():  # fp16 overflows in its first steps, and skips them
            return
        if not np.allclose(norms, norms[0], rtol=1e-3, atol=0):
            raise RunError(
                "The processes have different gradients, so each would train a model of its own. "
                "Train in one process, or leave out whatever wraps or compiles the model."
            )
        self.has_passed = True
