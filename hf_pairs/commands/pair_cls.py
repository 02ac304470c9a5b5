"""Train a sentence-pair classifier from labelled pairs."""

from argparse import Namespace

from hf_pairs.commands.training import load_start, names_data, started, train_and_save
from hf_pairs.data import sample
from hf_pairs.models.pair_classifier import PairClassifier
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.pairs.splits import PairSplits
from hf_pairs.training.pairs.trainer import PairTrainer

DEFAULT_MODEL = "albert/albert-base-v2"


def run(flags: Namespace) -> None:
    """Run the command with the words in `flags.argv`."""
    with started(PairArguments, flags.argv) as args:
        splits = PairSplits.read(args, None if names_data(args) else sample.pairs())
        model, tokenizer = load_start(PairClassifier, args, DEFAULT_MODEL, pooling=args.pooling)
        trainer = PairTrainer(model, args, splits, processing_class=tokenizer)
        train_and_save(trainer, flags.argv)
