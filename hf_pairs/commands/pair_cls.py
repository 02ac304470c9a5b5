"""Train a sentence-pair classifier from labelled pairs."""

from argparse import Namespace

from hf_pairs import PairArguments, PairClassifier, PairTrainer
from hf_pairs.commands.training import finishing, load_start, open_splits, parse_arguments
from hf_pairs.data import sample
from hf_pairs.training.pairs.splits import PairSplits

DEFAULT_MODEL = "albert/albert-base-v2"


def run(flags: Namespace) -> None:
    argv = flags.argv

    args = parse_arguments(PairArguments, argv)
    tables = open_splits(args)
    splits = PairSplits.read(args, tables["train"] or sample.pairs(), tables["validation"], tables["test"])
    model, tokenizer = load_start(PairClassifier, args, DEFAULT_MODEL, pooling=args.pooling)
    trainer = PairTrainer(model, args, splits, processing_class=tokenizer)
    with finishing(trainer, argv):
        trainer.train()
