"""Finding a run's data: in what the trainer was passed, in its files, or in a data set's splits."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from datasets import DatasetDict, IterableDatasetDict

from hf_pairs.data.reading import ReadOptions, Source, read_files, read_splits, read_table
from hf_pairs.data.table import Table
from hf_pairs.errors import InputError, is_command_line, setting
from hf_pairs.training.arguments import Arguments

logger = logging.getLogger(__name__)

Split = Literal["train", "validation", "test"]

_SPLIT_PREFIXES = {"train": ("train",), "validation": ("validation", "valid", "dev"), "test": ("test",)}
_WITH_SPLITS = (DatasetDict, IterableDatasetDict)


@dataclass(frozen=True)
class Sources:
    """The tables to `train` on, and perhaps for `validation` and a final `test`."""

    train: Table
    validation: Table | None
    test: Table | None

    @classmethod
    def open(
        cls,
        args: Arguments,
        train: Source | None = None,
        validation: Source | None = None,
        test: Source | None = None,
        streaming: bool = False,
    ) -> "Sources":
        """Open each split from the first that has it: the data passed here, its files in `args`, or the data set.

        Args:
            args: Names the files or the data set, and says how to read them.
            train: Training data. A `DatasetDict` also supplies its validation and test splits.
            validation: Validation data.
            test: Test data.
            streaming: Whether to read a Hub data set as training goes.
        """
        splits: Mapping[str, Source] = {}
        if isinstance(train, _WITH_SPLITS):
            splits = train
        elif train is None and args.dataset_name:
            splits = train = DatasetDict(read_splits(args.dataset_name, args.dataset_config_name, streaming))

        train_table = _open_split(args, "train", train, splits)
        if train_table is None:
            keyword = "" if is_command_line() else "`train_dataset`, "
            raise InputError(
                f"There is no training data. Add {keyword}{setting('train_file')} or {setting('dataset_name')}."
            )
        return cls(
            train_table,
            _open_split(args, "validation", validation, splits),
            _open_split(args, "test", test, splits),
        )


def open_table(args: Arguments, source: Source) -> Table:
    """Open `source` with the columns, encoding, sheet and header that `args` name."""
    if isinstance(source, str | os.PathLike):
        return _open_files(args, [os.fspath(source)])
    return read_table(source, _named_columns(args))


def read_options(args: Arguments) -> ReadOptions:
    """Return what `args` say about how the files were saved."""
    return ReadOptions(args.encoding, args.sheet, args.no_header)


def _open_split(args: Arguments, split: Split, passed: Source | None, splits: Mapping[str, Source]) -> Table | None:
    flag = f"{split}_file"
    files = getattr(args, flag)
    if passed is None and files:
        return _open_files(args, files)
    if files:
        logger.info("Using the %s data that the trainer was passed, and not %s.", split, setting(flag))

    if passed is None:
        passed = _find_split(splits, split)
    elif isinstance(passed, _WITH_SPLITS):
        passed = _required_split(passed, split)
    return None if passed is None else open_table(args, passed)


def _find_split(splits: Mapping[str, Source], split: Split) -> Source | None:
    if split in splits:
        return splits[split]
    matches = (data for name, data in splits.items() if name.startswith(_SPLIT_PREFIXES[split]))
    return next(matches, None)


def _required_split(splits: Mapping[str, Source], split: Split) -> Source:
    found = _find_split(splits, split)
    if found is not None:
        return found
    if split != "train" and len(splits) == 1:  # `load_dataset` names a lone file "train", whatever it is for
        return next(iter(splits.values()))
    raise InputError(f"The data set has no rows in a split named {split!r}. Its splits: {', '.join(splits) or 'none'}.")


def _open_files(args: Arguments, patterns: list[str]) -> Table:
    return read_files(patterns, _named_columns(args), read_options(args))


def _named_columns(args: Arguments) -> list[str | None]:
    return [*(args.text_columns or ()), args.label_column]
