"""Train a sentence encoder from unlabelled text."""

import logging
from argparse import Namespace
from typing import Any

from hf_pairs import TsdaeArguments, TsdaeModel, TsdaeTrainer
from hf_pairs.commands.training import finishing, load_start, open_splits, parse_arguments
from hf_pairs.data import sample
from hf_pairs.errors import ColumnError
from hf_pairs.evaluation.tasks import read_task
from hf_pairs.training.tsdae.corpus import Corpus

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "google-bert/bert-base-uncased"


def run(flags: Namespace) -> None:
    argv = flags.argv

    args = parse_arguments(TsdaeArguments, argv)
    splits = open_splits(args, args.streaming)
    reading = (args.text_columns, args.split_sentences)
    similarity = _similarity(args)
    test = _test(args, splits["test"]) if args.test_file else None
    train = Corpus.read(splits["train"] or sample.tickets(), *reading, args.streaming)
    validation = splits["validation"] and Corpus.read(splits["validation"], *reading)

    model, tokenizer = load_start(TsdaeModel, args, DEFAULT_MODEL)
    trainer = TsdaeTrainer(model, args, train, validation, similarity, processing_class=tokenizer)
    with finishing(trainer, argv):
        trainer.train()
        if isinstance(test, Corpus):
            trainer.results["test_loss"] = trainer.predict(test).metrics["test_loss"]
        elif test:
            trainer.results |= {f"test_{name}": value for name, value in trainer.score(test).items()}
        if splits["train"] is None:
            _show_search(trainer.notes)


def _similarity(args: Any) -> Any:

    if not args.similarity_file:
        return None
    *texts, label = args.similarity_columns or [None]
    try:
        return read_task(args.similarity_file, texts, label)
    except ColumnError as error:
        raise ColumnError(error.problem, "Add --similarity_columns FIRST SECOND LABEL.") from error


def _test(args: Any, table: Any) -> Any:
    """Labelled data to score, or else texts to take the loss on."""

    columns = args.text_columns if all(map(table.find, args.text_columns or ())) else None
    if table.find("positive") or table.label_column(args.label_column, table.text_columns(columns)):
        return read_task(table, columns, args.label_column)
    return Corpus.read(table, columns, args.split_sentences)


def _show_search(notes: dict[str, Any]) -> None:
    for before, after in zip(notes["neighbours_before"], notes["neighbours_after"], strict=True):
        logger.info("\nSearch: %s", before["text"])
        for when, found in (("before training", before), ("after training", after)):
            logger.info("  %s:\n%s", when, "\n".join(f"    {text}" for text in found["nearest"]))
