"""Labelled pairs as training, validation and test splits, checked before any model loads."""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hf_pairs.data.labels import LabelSet, Pairs
from hf_pairs.data.reading import read_table
from hf_pairs.data.table import Table
from hf_pairs.errors import InputError
from hf_pairs.training.arguments import PairArguments

logger = logging.getLogger(__name__)

_HELD_OUT = 0.1


@dataclass
class PairSplits:
    labels: LabelSet
    train: Pairs
    validation: Pairs
    test: Pairs | None  # every row, with a label or not
    test_table: Table | None
    counts: dict[str, int]

    @classmethod
    def read(cls, args: PairArguments, train: Any, validation: Any = None, test: Any = None) -> Self:
        if isinstance(train, cls):
            return train
        if train is None:
            raise InputError("PairTrainer needs a `train_dataset`: a path, a `Dataset`, a DataFrame or a list of rows.")
        columns = (args.text_columns, args.label_column)
        everything = Pairs.read(train, *columns)
        labels = LabelSet.infer(everything, args.task, args.positive_label)
        train, targets = labels.usable(everything)
        counts = {"skipped_pairs": len(everything) - len(train)}
        generator = np.random.default_rng(args.seed if args.data_seed is None else args.data_seed)
        if validation is None:
            held = _hold_out(train, targets if labels.classes else np.zeros(len(train)), generator)
            train, validation = train.select(np.flatnonzero(~held)), train.select(np.flatnonzero(held))
        else:
            validation, _ = labels.usable(Pairs.read(validation, *columns))
        if args.max_train_samples and args.max_train_samples < len(train):
            train = train.select(np.sort(generator.permutation(len(train))[: args.max_train_samples]))

        table = None if test is None else read_table(test, [*(args.text_columns or ()), args.label_column])
        test = None if table is None else Pairs.read(table, *columns, need_labels=False)
        trained = set(train.identities())
        for prefix, pairs in (("eval", validation), ("test", test)):
            if pairs is not None:
                labels.encode(pairs)  # names an unknown label now, and not after training
                counts[f"{prefix}_pairs_in_train"] = shared = sum(key in trained for key in pairs.identities())
                if shared:
                    logger.warning(
                        "%d pair(s) of %s are also in the training data, which flatters the scores.", shared, pairs.name
                    )
        _describe(labels, train, len(validation))
        return cls(labels, train, validation, test, table, counts | {"train_samples": len(train)})


def _hold_out(pairs: Pairs, classes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A tenth of each class, but never its last pair. Copies of a pair stay on one side."""
    keys = pairs.identities()
    held: set[frozenset[str]] = set()
    first_rows = {key: row for row, key in reversed(list(enumerate(keys)))}
    distinct = np.sort(list(first_rows.values()))
    for members in (distinct[classes[distinct] == value] for value in np.unique(classes)):
        count = min(len(members) - 1, max(1, round(_HELD_OUT * len(members))))
        held.update(keys[row] for row in generator.permutation(members)[: max(0, count)])
    if not held:
        raise InputError(f"{pairs.name} has too few pairs to hold any out. Add more, or give a --validation_file.")
    return np.array([key in held for key in keys])


def _describe(labels: LabelSet, train: Pairs, validation: int) -> None:
    logger.info("%d training pairs, %d validation pairs", len(train), validation)
    if not labels.classes:
        logger.info("The labels are scores, so this is a regression; --task classification makes them classes.")
        return
    counts = Counter(labels.encode(train))
    logger.info("Labels: %s", ", ".join(f"{label!r} ({counts[i]})" for i, label in enumerate(labels.classes)))
    if labels.is_binary:
        logger.info("The positive label is %r; --positive_label sets it.", labels.classes[1])
