"""The texts to train and validate on, and the labelled data that scores an encoder, read before any model loads."""

from dataclasses import dataclass
from typing import Self

import xxhash

from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.table import Table
from hf_pairs.errors import ColumnError, InputError, setting
from hf_pairs.evaluation.tasks import Task, read_task
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.sources import Sources
from hf_pairs.training.tsdae.corpus import Corpus

_TEXTS_FOR_EACH_HELD_OUT = 20
_MOST_HELD_OUT = 500


@dataclass(frozen=True)
class Similarity:
    """The `task` that picks the best weights, and a `digest` of its rows."""

    task: Task
    digest: str

    @classmethod
    def read(cls, source: Source, columns: list[str] | None) -> Self:
        """Read `source`. `columns` are its text columns and then its label column, if they don't have usual names."""
        table = read_table(source, columns or ())
        text_columns = columns[:-1] if columns else None
        label_column = columns[-1] if columns else None
        try:
            task = read_task(table, text_columns, label_column)
        except ColumnError as error:
            example = setting("similarity_columns", ["FIRST", "SECOND", "LABEL"])
            raise ColumnError(error.problem, f"Add {example}.") from error
        digest = xxhash.xxh64(repr(columns).encode())
        for row in table:
            digest.update(repr(row.cells).encode())
        return cls(task, digest.hexdigest())


@dataclass(frozen=True)
class TsdaeSplits:
    """An encoder's data.

    Attributes:
        train: The texts to train on, none of which is in `validation`.
        validation: The texts that the loss and the report's examples are taken on.
        similarity: Labelled data that picks the best weights.
        test: Labelled data to score at the end, or else texts to take the loss on.
    """

    train: Corpus
    validation: Corpus
    similarity: Similarity | None
    test: Task | Corpus | None

    @classmethod
    def read(
        cls,
        args: TsdaeArguments,
        train: Source | None = None,
        validation: Source | None = None,
        similarity: Source | None = None,
    ) -> Self:
        """Read the `train`, `validation` and `similarity` data, or for any that is None, what `args` name."""
        sources = Sources.open(args, train, validation, streaming=args.streaming)
        if similarity is None:
            similarity = args.similarity_file
        scored = None if similarity is None else Similarity.read(similarity, args.similarity_columns)
        # A data set's own test split is for the task that it was made for, which may not be ours.
        test = _read_test(args, sources.test) if sources.test and args.test_file else None

        corpus = Corpus.read(sources.train, args.text_columns, args.split_sentences, args.streaming)
        if sources.validation:
            held_out = Corpus.read(sources.validation, args.text_columns, args.split_sentences)
        else:
            held_out = _hold_out(corpus, args.max_train_samples)
        rest = corpus.without(held_out)
        if not rest:
            raise InputError(f"{corpus.name} has no text left to train on beside the {len(held_out)} for validation.")
        return cls(rest[: args.max_train_samples], held_out, scored, test)

    @property
    def counts(self) -> dict[str, int]:
        """The figures of the data that go into the results."""
        counts = {f"{name}_texts": count for name, count in self.train.counts.items()}
        return counts | {"train_samples": len(self.train)}

    @property
    def digest(self) -> str:
        """A hash of the training and validation texts."""
        return f"{self.train.digest}-{self.validation.digest}"


def _hold_out(corpus: Corpus, most_trained: int | None) -> Corpus:
    trained = min(len(corpus), most_trained or len(corpus))
    size = max(1, trained // _TEXTS_FOR_EACH_HELD_OUT)
    return corpus[: min(size, _MOST_HELD_OUT)]


def _read_test(args: TsdaeArguments, table: Table) -> Task | Corpus:
    has_named_columns = all(map(table.find, args.text_columns or ()))
    columns = args.text_columns if has_named_columns else None
    has_queries = table.find("positive")
    if has_queries or table.label_column(args.label_column, table.text_columns(columns)):
        return read_task(table, columns, args.label_column)
    return Corpus.read(table, columns, args.split_sentences)
