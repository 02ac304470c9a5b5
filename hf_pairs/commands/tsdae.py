"""Train a sentence encoder from unlabelled text."""

import logging
from argparse import Namespace

from hf_pairs.commands.training import names_data, started, train_and_save
from hf_pairs.data import sample
from hf_pairs.models.tsdae import TsdaeModel
from hf_pairs.reports.run import EncoderEvidence
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.starts import load_start
from hf_pairs.training.tsdae.splits import TsdaeSplits
from hf_pairs.training.tsdae.trainer import TsdaeTrainer

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "google-bert/bert-base-uncased"


def run(flags: Namespace) -> None:
    """Run the command with the words in `flags.argv`."""
    with started(TsdaeArguments, flags.argv) as args:
        uses_sample = not names_data(args)
        splits = TsdaeSplits.read(args, sample.tickets() if uses_sample else None)
        model, tokenizer = load_start(TsdaeModel, args, DEFAULT_MODEL)
        trainer = TsdaeTrainer(model, args, splits, processing_class=tokenizer)
        train_and_save(trainer, flags.argv)
    if uses_sample and isinstance(trainer.evidence, EncoderEvidence):
        _show_search(trainer.evidence)


def _show_search(evidence: EncoderEvidence) -> None:
    for before, after in zip(evidence.neighbours_before, evidence.neighbours_after, strict=True):
        logger.info("\nSearch: %s", before.text)
        logger.info("  before training:\n    %s", "\n    ".join(before.nearest))
        logger.info("  after training:\n    %s", "\n    ".join(after.nearest))
