"""Train a sentence-pair classifier from labelled pairs."""

from collections.abc import Sequence

from hf_pairs.commands.parsing import Parser
from hf_pairs.commands.training import answer_help, finishing, load_start, open_splits, parse_arguments
from hf_pairs.training.options import PairOptions

DEFAULT_MODEL = "albert/albert-base-v2"


def run(parser: Parser, argv: Sequence[str]) -> None:
    answer_help(parser, PairOptions, argv)
    from hf_pairs import PairArguments, PairClassifier, PairTrainer
    from hf_pairs.data import sample
    from hf_pairs.training.splits import PairSplits

    args = parse_arguments(parser, PairArguments, argv)
    tables = open_splits(args)
    splits = PairSplits.read(args, tables["train"] or sample.pairs(), tables["validation"], tables["test"])
    model, tokenizer = load_start(PairClassifier, args, DEFAULT_MODEL, pooling=args.pooling)
    trainer = PairTrainer(model, args, splits, processing_class=tokenizer)
    with finishing(trainer, argv):
        trainer.train()
