"""Labelled pairs as training, validation and test splits, checked before any model loads."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xxhash

from hf_pairs.data.cells import Label
from hf_pairs.data.labels import LabelSet, TaskKind
from hf_pairs.data.pairs import IdTables, Pairs
from hf_pairs.data.reading import Source
from hf_pairs.data.table import Table
from hf_pairs.errors import InputError, setting
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.checkpoints import checkpoint_to_resume
from hf_pairs.training.sources import Sources, read_options
from hf_pairs.training.state import RunState

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1
_NO_TABLES = IdTables()


@dataclass(frozen=True)
class PairSplits:
    """A classifier's data. `PairTrainer` takes one in place of its three data sets, however it was split.

    Attributes:
        labels: The classes that the training data has.
        train: The pairs to train on, each with both texts and a label.
        validation: Such pairs for the calibration, the threshold and the scores.
        test: Every row of the test data, with a label or not.
        test_table: Those rows with all of their columns.
        skipped: How many rows of the training data lacked a text or a label.
        id_tables: The tables that pairs of ids refer to.
        is_one_set: Whether `train` and `validation` are the two parts of the training data.
        folds: With cross-validation, each training pair's fold. The validation pairs are then the training pairs.
    """

    labels: LabelSet
    train: Pairs
    validation: Pairs
    test: Pairs | None = None
    test_table: Table | None = None
    skipped: int = 0
    id_tables: IdTables = _NO_TABLES
    is_one_set: bool = False
    folds: np.ndarray | None = None

    @classmethod
    def read(
        cls,
        args: PairArguments,
        train: Source | None = None,
        validation: Source | None = None,
        test: Source | None = None,
    ) -> Self:
        """Read the `train`, `validation` and `test` data, or for any that is None, what `args` name."""
        sources = Sources.open(args, train, validation, test)
        id_tables = IdTables.read(args, read_options(args))
        everything = read_pairs(args, sources.train, id_tables)
        labels = _infer_labels(args, everything)
        usable, _ = labels.usable(everything)

        generator = _generator(args)
        if sources.validation:
            trained = usable
            held_out, _ = labels.usable(read_pairs(args, sources.validation, id_tables))
        else:
            trained, held_out = _hold_out(usable, labels, generator)
        if args.max_train_samples and args.max_train_samples < len(trained):
            sample = generator.permutation(len(trained))[: args.max_train_samples]
            trained = trained.select(np.sort(sample))

        tested = None
        if sources.test:
            tested = read_pairs(args, sources.test, id_tables, need_labels=False)
            labels.encode(tested)  # names an unknown label now, and not after training
        is_one_set = not sources.validation and len(trained) + len(held_out) == len(usable)
        skipped = len(everything) - len(usable)
        return cls(labels, trained, held_out, tested, sources.test, skipped, id_tables, is_one_set)

    def cross_validated(self, count: int, args: PairArguments) -> Self:
        """Return these splits with no pair held out, and `count` folds drawn by the seed in `args`.

        Each class is spread evenly over the folds, and copies of a pair are in one fold.
        """
        if not self.is_one_set:
            raise InputError(
                f"{setting('folds')} validates on all of the training pairs. "
                f"Leave out the validation data and {setting('max_train_samples')}."
            )
        pairs = self.train.joined(self.validation)
        keys = pairs.identities()
        dealt = np.concatenate(list(_shuffled_classes(pairs, self.labels, _generator(args))))
        fold_of = {keys[row]: place % count for place, row in enumerate(dealt)}
        return replace(self, train=pairs, validation=pairs, folds=np.array([fold_of[key] for key in keys]))

    @property
    def label_count(self) -> int:
        """How many labelled pairs the training data gives this run, with any that it holds out."""
        has_two_parts = self.is_one_set and self.folds is None
        return len(self.train) + len(self.validation) if has_two_parts else len(self.train)

    @property
    def counts(self) -> dict[str, int]:
        """The figures of the data that go into the results."""
        counts = {"skipped_pairs": self.skipped, "eval_pairs_in_train": self._shared_with_train(self.validation)}
        if self.test is not None:
            counts["test_pairs_in_train"] = self._shared_with_train(self.test)
        return counts | {"train_samples": len(self.train)}

    @property
    def digest(self) -> str:
        """A hash of the training and validation pairs."""
        contents = [(part.first, part.second, part.labels) for part in (self.train, self.validation)]
        return xxhash.xxh64_hexdigest(repr(contents).encode())

    def _shared_with_train(self, pairs: Pairs) -> int:
        if pairs is self.train:  # in cross-validation, no model is scored on a pair that it trained on
            return 0
        trained = set(self.train.identities())
        return sum(key in trained for key in pairs.identities())

    def describe(self) -> None:
        """Log the splits' sizes and how the labels were understood."""
        for pairs in filter(None, (self.validation, self.test)):
            if shared := self._shared_with_train(pairs):
                message = "%d pair(s) of %s are also in the training data, which flatters the scores."
                logger.warning(message, shared, pairs.name)
        if self.folds is None:
            logger.info("%d training pairs, %d validation pairs", len(self.train), len(self.validation))
        else:
            logger.info("%d training pairs, cross-validated in %d folds", len(self.train), len(set(self.folds)))

        labels = self.labels
        if labels.kind is TaskKind.REGRESSION:
            fix = setting("task", "classification")
            logger.info("The labels are scores, so this is a regression; %s makes them classes.", fix)
            return
        sizes = Counter(labels.encode(self.train))
        logger.info("Labels: %s", ", ".join(f"{name!r} ({sizes[index]})" for index, name in enumerate(labels.classes)))
        if labels.kind is TaskKind.BINARY:
            logger.info("The positive label is %r; %s sets it.", labels.classes[1], setting("positive_label"))


def read_pairs(args: PairArguments, table: Table, id_tables: IdTables, need_labels: bool = True) -> Pairs:
    """Read `table` as `args` say: texts, or ids in `id_tables`. It may lack labels unless `need_labels`."""
    left, right = id_tables
    return Pairs.read(table, args.text_columns, args.label_column, need_labels, left=left, right=right)


def _generator(args: PairArguments) -> np.random.Generator:
    return np.random.default_rng(args.seed if args.data_seed is None else args.data_seed)


def _infer_labels(args: PairArguments, pairs: Pairs) -> LabelSet:
    try:
        return LabelSet.infer(pairs, args.task, args.positive_label)
    except InputError:
        # A resumed run has already settled which label means yes.
        classes = _resumed_classes(args)
        if len(classes) != 2 or args.positive_label is not None:
            raise
    return LabelSet.infer(pairs, args.task, classes[1])


def _resumed_classes(args: PairArguments) -> list[Label]:
    checkpoint = checkpoint_to_resume(str(args.output_dir), args.resume_from_checkpoint)
    classes = RunState.load(checkpoint).identity.get("classes") if checkpoint else None
    return classes if isinstance(classes, list) else []


def _hold_out(pairs: Pairs, labels: LabelSet, generator: np.random.Generator) -> tuple[Pairs, Pairs]:
    """Split off a tenth of each class, but never its last pair. Copies of a pair stay on one side."""
    keys = pairs.identities()
    held: set[frozenset[str]] = set()
    for members in _shuffled_classes(pairs, labels, generator):
        wanted = max(1, round(_HELD_OUT_SHARE * len(members)))
        held.update(keys[row] for row in members[:-1][:wanted])
    if not held:
        raise InputError(
            f"{pairs.name} has too few pairs to hold any out. Add more, or a {setting('validation_file')}."
        )

    is_held = np.array([key in held for key in keys])
    return pairs.select(np.flatnonzero(~is_held)), pairs.select(np.flatnonzero(is_held))


def _shuffled_classes(pairs: Pairs, labels: LabelSet, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """For each class, the first row of each of its distinct pairs, in a random order. Scores are one class."""
    first_rows: dict[frozenset[str], int] = {}
    for row, key in enumerate(pairs.identities()):
        first_rows.setdefault(key, row)
    distinct = np.array(list(first_rows.values()))
    strata = np.zeros(len(pairs)) if labels.kind is TaskKind.REGRESSION else labels.encode(pairs)
    for stratum in np.unique(strata):
        yield generator.permutation(distinct[strata[distinct] == stratum])
