"""The texts to train and validate on, and the labelled data that scores an encoder, read before any model loads."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import xxhash

from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.table import Table
from hf_pairs.errors import ColumnError, InputError, setting
from hf_pairs.evaluation.tasks import Task, read_task
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.sources import Sources
from hf_pairs.training.tsdae.answers import TextAnswer, read_text_answers
from hf_pairs.training.tsdae.corpus import BLOCK, Corpus, Keys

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
        answers: What the user says about pairs of the training and validation texts.
    """

    train: Corpus
    validation: Corpus
    similarity: Similarity | None
    test: Task | Corpus | None
    answers: list[TextAnswer] = field(default_factory=list)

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

        corpus = read_corpus(args, sources.train, args.streaming)
        if sources.validation:
            held_out = read_corpus(args, sources.validation)
        else:
            held_out = _hold_out(corpus, args.max_train_samples)
        rest = corpus.without(held_out)
        if not rest:
            raise InputError(f"{corpus.name} has no text left to train on beside the {len(held_out)} for validation.")
        rest = rest[: args.max_train_samples]
        answers = read_text_answers(args, sources.train, np.append(rest.keys, held_out.keys)) if args.labels else []
        return cls(rest, held_out, scored, test, answers)

    def keys_to_teach(self) -> np.ndarray:
        """Return the sorted keys of the texts that the teacher reads: a block's worth, and all that have an answer."""
        answered = np.array([(first, second) for first, second, _ in self.answers], np.uint64)
        parts = [self.validation.keys[:_MOST_HELD_OUT], self.train.keys[:BLOCK], answered.ravel()]
        return np.unique(np.concatenate(parts))

    def texts_of(self, keys: Keys) -> Corpus:
        """Return the training and validation texts that have these `keys`, in the order of the keys' values."""
        texts = [text for part in (self.train, self.validation) for text in part.among(keys).as_list()]
        return Corpus.of_texts(self.train.name, texts)

    @property
    def counts(self) -> dict[str, int]:
        """The figures of the data that go into the results."""
        counts = {f"{name}_texts": count for name, count in self.train.counts.items()}
        return counts | {"train_samples": len(self.train)}

    @property
    def digest(self) -> str:
        """A hash of the training and validation texts, and of any answers about them."""
        digests = [self.train.digest, self.validation.digest]
        if self.answers:
            digests.append(xxhash.xxh64_hexdigest(repr(self.answers).encode()))
        return "-".join(digests)


def read_corpus(args: TsdaeArguments, table: Table, streaming: bool = False) -> Corpus:
    """Read the texts of `table` as `args` say, with `streaming` only its first block. Answers are about whole rows."""
    join = args.join_columns or bool(args.labels)
    return Corpus.read(table, args.text_columns, args.split_sentences, streaming, join)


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
    return Corpus.read(table, columns, args.split_sentences, join=args.join_columns)
