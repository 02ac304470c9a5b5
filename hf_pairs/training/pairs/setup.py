"""Fitting the arguments, the model and the collator to each other and to the labels."""

import logging
from dataclasses import asdict, replace

import numpy as np
from transformers import PreTrainedTokenizerBase, set_seed

from hf_pairs.batching.collators import LONGEST_BY_DEFAULT, DataCollatorForPairs, DataCollatorForSiamese
from hf_pairs.data.labels import LabelSet, TaskKind
from hf_pairs.errors import InputError, setting
from hf_pairs.models.backbone import position_limit
from hf_pairs.models.pair_model import PairModel
from hf_pairs.models.siamese import SiameseClassifier
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.pairs.architectures import check_architecture
from hf_pairs.training.pairs.recipes import choose_recipe
from hf_pairs.training.pairs.splits import PairSplits

logger = logging.getLogger(__name__)


def follow_recipe(args: PairArguments, model: PairModel) -> None:
    """Complete `args` for this `model`."""
    check_architecture(model, args)
    args.fill(**asdict(choose_recipe(model.architecture, args.freeze_encoder, args.keeps_best)))
    if args.freeze_encoder:
        args.derive(freeze_layers=model.encoder.config.num_hidden_layers)


def fit_model(model: PairModel, args: PairArguments, splits: PairSplits) -> None:
    """Give `model` the classes in `splits` and the settings in `args`."""
    labels, config = splits.labels, model.config
    _check_pooling(args, model)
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
    config.forget_run()
    config.class_weights = _balanced_weights(labels, targets) if args.class_weights == "balanced" else None


def fit_length(
    model: PairModel,
    tokenizer: PreTrainedTokenizerBase,
    args: PairArguments,
    collator: DataCollatorForPairs | None,
) -> None:
    """Set the `max_seq_length` of `model`: that of `args`, or of the user's `collator`, or its own.

    For a cross-encoder the limit of `tokenizer` doesn't count, since a sentence encoder sets that for single texts.
    """
    wanted = args.max_seq_length or (collator.max_length if collator else None)
    if not wanted and model.architecture == "cross":
        wanted = model.config.max_seq_length or min(LONGEST_BY_DEFAULT, position_limit(model.encoder.base_model))
    model.config.max_seq_length = model.length_limit(tokenizer, wanted)


def make_collator(
    model: PairModel, tokenizer: PreTrainedTokenizerBase, collator: DataCollatorForPairs | None
) -> DataCollatorForPairs:
    """Return a copy of the user's `collator`, or one from `tokenizer`, with what `model` needs."""
    config = model.config
    is_siamese = isinstance(model, SiameseClassifier)
    fitting = DataCollatorForSiamese if is_siamese else DataCollatorForPairs
    if collator and isinstance(collator, DataCollatorForSiamese) != is_siamese:
        raise InputError(f"A {type(model).__name__} takes its batches from a {fitting.__name__}.")
    collator = replace(collator or fitting(tokenizer), max_length=config.max_seq_length, symmetric=config.symmetric)
    if isinstance(collator, DataCollatorForSiamese):
        collator.prompt = config.prompt
        collator.lower_case = (config.embedder or {}).get("do_lower_case", False)
    return collator


def _check_pooling(args: PairArguments, model: PairModel) -> None:
    pooling = model.config.pooling
    if args.pooling not in (None, pooling):
        raise InputError(
            f"The model was built with {pooling} pooling. Pass pooling={args.pooling!r} to `from_encoder`."
        )
    if model.architecture == "cross" and pooling != "native":
        logger.info("With %s pooling, the model loads in hf_pairs and CrossEncoder, but not in `pipeline`.", pooling)


def _balanced_weights(labels: LabelSet, targets: np.ndarray) -> list[float]:
    if labels.kind is TaskKind.REGRESSION:
        raise InputError(f"{setting('class_weights')} needs classes, but the labels are scores.")
    sizes = np.bincount(targets.astype(int), minlength=len(labels.classes))
    even_size = len(targets) / len(sizes)
    return (even_size / sizes.clip(1)).tolist()
