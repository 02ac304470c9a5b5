"""Fitting the arguments, the model and the collator to each other and to the labels."""

import logging
from dataclasses import replace

import numpy as np
from transformers import PreTrainedTokenizerBase, set_seed

from hf_pairs.batching.collators import LONGEST_BY_DEFAULT, DataCollatorForPairs
from hf_pairs.data.labels import LabelSet, TaskKind
from hf_pairs.errors import InputError, setting
from hf_pairs.metrics.decisions import DEFAULT_THRESHOLD
from hf_pairs.models.backbone import position_limit
from hf_pairs.models.pair_classifier import PairClassifier
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.pairs.splits import PairSplits

logger = logging.getLogger(__name__)


def follow_recipe(args: PairArguments, model: PairClassifier) -> None:
    """Complete `args` for this `model`."""
    if args.freeze_encoder:
        args.derive(freeze_layers=model.encoder.config.num_hidden_layers)


def fit_model(model: PairClassifier, args: PairArguments, splits: PairSplits) -> None:
    """Give `model` the classes in `splits` and the settings in `args`."""
    labels, config = splits.labels, model.config
    _check_pooling(args, config.pooling)
    if labels.kind is not TaskKind.BINARY and args.threshold is not None:
        found = list(labels.classes) or "scores"
        raise InputError(f"{setting('threshold')} needs two classes, but the labels are {found}.")

    targets = labels.encode(splits.train)
    set_seed(args.seed)
    is_new = model.set_classes(labels.classes)
    if is_new and labels.kind is TaskKind.REGRESSION:
        # Start on the scores' own scale, which small steps would take long to reach.
        model.rescale(float(targets.std()), float(targets.mean()))
    config.symmetric = config.symmetric or args.symmetric
    config.threshold = DEFAULT_THRESHOLD
    config.class_weights = _balanced_weights(labels, targets) if args.class_weights == "balanced" else None


def fit_length(
    model: PairClassifier,
    tokenizer: PreTrainedTokenizerBase,
    args: PairArguments,
    collator: DataCollatorForPairs | None,
) -> None:
    """Set the `max_seq_length` of `model`: that of `args`, or of the user's `collator`, or its own.

    The limit of `tokenizer` doesn't count, since a sentence encoder sets that for single texts.
    """
    wanted = args.max_seq_length or (collator.max_length if collator else None)
    usual = model.config.max_seq_length or min(LONGEST_BY_DEFAULT, position_limit(model.encoder.base_model))
    model.config.max_seq_length = model.length_limit(tokenizer, wanted or usual)


def make_collator(
    model: PairClassifier, tokenizer: PreTrainedTokenizerBase, collator: DataCollatorForPairs | None
) -> DataCollatorForPairs:
    """Return a copy of the user's `collator`, or one from `tokenizer`, with what `model` needs."""
    collator = collator or DataCollatorForPairs(tokenizer)
    return replace(collator, max_length=model.config.max_seq_length, symmetric=model.config.symmetric)


def _check_pooling(args: PairArguments, pooling: str | None) -> None:
    if args.pooling not in (None, pooling):
        raise InputError(
            f"The model was built with {pooling} pooling. Pass pooling={args.pooling!r} to `from_encoder`."
        )
    if pooling != "native":
        logger.info("With %s pooling, the model loads in hf_pairs and CrossEncoder, but not in `pipeline`.", pooling)


def _balanced_weights(labels: LabelSet, targets: np.ndarray) -> list[float]:
    if labels.kind is TaskKind.REGRESSION:
        raise InputError(f"{setting('class_weights')} needs classes, but the labels are scores.")
    sizes = np.bincount(targets.astype(int), minlength=len(labels.classes))
    even_size = len(targets) / len(sizes)
    return (even_size / sizes.clip(1)).tolist()
