"""Train a sentence-pair classifier from labelled pairs."""

from argparse import Namespace

from hf_pairs.commands.training import names_data, started, train_and_save
from hf_pairs.data import sample
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.pairs.splits import PairSplits
from hf_pairs.training.pairs.trainer import PairTrainer


def run(flags: Namespace) -> None:
    """Run the command with the words in `flags.argv`."""
    with started(PairArguments, flags.argv) as args:
        uses_sample = not (names_data(args) or args.left or args.right)
        splits = PairSplits.read(args, sample.pairs() if uses_sample else None)
        train_and_save(PairTrainer(args=args, train_dataset=splits), flags.argv)
