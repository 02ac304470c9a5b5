"""Cross-validation: each pair is scored by a copy of the model that trained on the other folds."""

import copy
import math

import numpy as np
from transformers import IntervalStrategy, Trainer
from transformers.trainer_utils import SaveStrategy

from hf_pairs.models.pair_model import PairModel
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.columns import as_dataset
from hf_pairs.training.pairs.splits import PairSplits
from hf_pairs.training.pairs.weights import WeightAverage
from hf_pairs.training.trainer import PackedTrainer

_FOLDS = 3
_ENOUGH_TO_HOLD_OUT = 1000  # labelled pairs, of which a tenth is then a hundred


def fold_count(args: PairArguments, model: PairModel, splits: PairSplits, is_customised: bool) -> int:
    """Return how many folds a run has, or 0 if it validates on pairs that it never trains on.

    Args:
        args: The run's arguments.
        model: Its model. A cross-encoder is too slow to train several times unasked.
        splits: Its data.
        is_customised: Whether the trainer was passed metrics, an optimiser or the like, which folds would lack.
    """
    if args.folds is not None:
        return args.folds
    has_few_labels = splits.is_one_set and splits.label_count < _ENOUGH_TO_HOLD_OUT
    needs_held_out_pairs = args.evaluates_while_training or is_customised
    return _FOLDS if model.architecture == "siamese" and has_few_labels and not needs_held_out_pairs else 0


class FoldTrainer(PackedTrainer):
    """Trains a copy of another trainer's model by its recipe, and saves nothing.

    Args:
        parent: The trainer of the whole run, before its first step.
        rows: Which of its training pairs to train on.
    """

    def __init__(self, parent: Trainer, rows: np.ndarray) -> None:
        examples = as_dataset([parent.train_dataset.data.table.take(rows)])
        args = _fold_arguments(parent.args, len(examples) / len(parent.train_dataset))
        options = {"data_collator": parent.data_collator, "train_dataset": examples}
        super().__init__(_copy_of(parent.model), args, parent.processing_class, **options)
        if args.average_decay:
            self.add_callback(WeightAverage(lambda: self.run, args.average_decay))

    def trained_model(self) -> PairModel:
        """Take the steps, and return the copy."""
        self._take_steps(None)
        return self.model


def _fold_arguments(args: PairArguments, share: float) -> PairArguments:
    own = copy.copy(args)
    own.derive(eval_strategy=IntervalStrategy.NO, save_strategy=SaveStrategy.NO, saves_by_clock=False)
    own.derive(report_to=[], push_to_hub=False, resume_from_checkpoint=None)
    if args.max_steps > 0:  # as many passes over its pairs as the whole run makes
        own.derive(max_steps=math.ceil(share * args.max_steps))
    return own


def _copy_of(model: PairModel) -> PairModel:
    """Not a deep copy of it all: the `forward` that Accelerate may have given `model` would still run the original."""
    twin = type(model)(copy.deepcopy(model.config), copy.deepcopy(model.encoder))
    twin.load_state_dict(model.state_dict())
    return twin
