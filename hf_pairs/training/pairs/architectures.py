"""Choosing between a cross-encoder and a siamese model. docs/pairs.md has the measurements behind it."""

import logging
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from hf_pairs.data.labels import TaskKind
from hf_pairs.defaults import DEFAULT_ENCODER
from hf_pairs.errors import InputError, Unpackable, setting
from hf_pairs.formats.saved import ModelKind, SavedModel
from hf_pairs.models import pair_classifier
from hf_pairs.models.pair_classifier import PairClassifier
from hf_pairs.models.pair_model import PairModel
from hf_pairs.models.siamese import SiameseClassifier
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.checkpoints import checkpoint_to_resume
from hf_pairs.training.pairs.splits import PairSplits
from hf_pairs.training.starts import load_start

logger = logging.getLogger(__name__)

ENOUGH_FOR_CROSS = 2000  # labelled pairs
DEFAULT_MODELS = {"cross": "albert/albert-base-v2", "siamese": DEFAULT_ENCODER}
NAMES = {"cross": "a cross-encoder", "siamese": "a siamese model"}

_CLASSES: dict[str, type[PairModel]] = {"cross": PairClassifier, "siamese": SiameseClassifier}


class Choice(NamedTuple):
    """An `architecture`, and the `reason` for it in words that follow "since"."""

    architecture: str
    reason: str


def load_pair_model(args: PairArguments, splits: PairSplits) -> tuple[PairModel, PreTrainedTokenizerBase]:
    """Load the model that suits `args` and the labels in `splits`, with its tokenizer, and log which it is."""
    architecture, reason = choose_architecture(args, splits)
    logger.info("Training %s, since %s.", NAMES[architecture], reason)
    return load_start(_CLASSES[architecture], args, DEFAULT_MODELS[architecture], pooling=args.pooling)


def choose_architecture(args: PairArguments, splits: PairSplits) -> Choice:
    """Return the architecture that `args` ask for or imply, or else the one for the number of labels in `splits`."""
    if checkpoint := checkpoint_to_resume(str(args.output_dir), args.resume_from_checkpoint):
        is_siamese = SavedModel.read(checkpoint).is_siamese
        return Choice("siamese" if is_siamese else "cross", "the checkpoint is one")
    if args.architecture:
        return Choice(args.architecture, f"{setting('architecture', args.architecture)} is given")
    if splits.labels.kind is TaskKind.MULTICLASS:
        return Choice("cross", "there are more than two classes")
    if args.pooling:
        architecture = "cross" if args.pooling in pair_classifier.POOLINGS else "siamese"
        return Choice(architecture, f"{setting('pooling', args.pooling)} is given")
    if args.model_name_or_path and (choice := _implied_by(SavedModel.read(args.model_name_or_path))):
        return choice
    if splits.label_count < ENOUGH_FOR_CROSS:
        return Choice("siamese", f"there are under {ENOUGH_FOR_CROSS:,} labels; {setting('architecture')} sets it")
    return Choice("cross", f"there are {ENOUGH_FOR_CROSS:,} labels or more; {setting('architecture')} sets it")


def check_architecture(model: PairModel, args: PairArguments) -> None:
    """Raise an `InputError` if `args` ask for another architecture than that of `model`."""
    if args.architecture not in (None, model.architecture):
        raise InputError(
            f"{setting('architecture', args.architecture)} is given, but the model or checkpoint is "
            f"{NAMES[model.architecture]}. Leave out one of them."
        )


def _implied_by(start: SavedModel) -> Choice | None:
    """A model that already scores pairs goes on as what it is."""
    if start.is_siamese:
        return Choice("siamese", "the starting model is one")
    if start.kind is ModelKind.CLASSIFIER:
        return Choice("cross", "the starting model is one")
    try:
        if start.stack:
            start.stack.encoder_recipe()
    except Unpackable:
        return Choice("cross", "the starting model has modules that a siamese model can't keep")
    return None
