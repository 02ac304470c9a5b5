"""Pairs to probabilities and decisions."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm

from hf_pairs.data.cells import Label
from hf_pairs.data.labels import TaskKind
from hf_pairs.data.pairs import Pairs
from hf_pairs.data.reading import Source, read_table
from hf_pairs.data.rows import Row
from hf_pairs.data.table import Table
from hf_pairs.data.texts import listed
from hf_pairs.data.writing import beside, needs_columns, write_rows
from hf_pairs.errors import InputError, setting
from hf_pairs.formats.files import Json, Options
from hf_pairs.formats.saved import SIAMESE, SavedModel
from hf_pairs.inference.backends.choice import ClassifierSource, classifier_backend
from hf_pairs.inference.backends.protocols import ClassifierBackend, Runtime, check_finite
from hf_pairs.inference.backends.protocols import Pair as Pair
from hf_pairs.inference.backends.siamese import SiameseBackend
from hf_pairs.inference.long_pairs import PairFitter
from hf_pairs.inference.progress import chunks, progress_bar
from hf_pairs.inference.tokenizers import AnyTokenizer
from hf_pairs.metrics.decisions import to_predictions

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from hf_pairs.models.siamese import SiameseClassifier

logger = logging.getLogger(__name__)

Cells = dict[str, Any]  # a row of the user's table, or the columns that we add to it


class Classifier:
    """A pair classifier: one of ours, cross-encoder or siamese, or any CrossEncoder model.

    Of two texts that are too long to be read together, the model reads where they differ.

    Example:
        >>> classifier = Classifier("my-classifier")
        >>> classifier.scores([("My parcel is late.", "The delivery is delayed.")]).shape
        (1,)

    Args:
        model: A folder, a Hub id, or a `PairClassifier`, `SiameseClassifier` or `CrossEncoder` in memory.
        tokenizer: The tokenizer of one of our models in memory. By default, the one that it was loaded with.
        threshold: The probability from which a pair gets the positive class, in place of the saved one.
        precision: "fp32", "bf16", "fp16", "int8" or "auto".
        progress: Whether long jobs show a bar.
        device: Such as "cpu", "cuda:1" or "mps". By default an accelerator if there is one, and for a model in
            memory, where it is. Such a model is copied if it needs another device or precision.
        **options: Keywords of the stock `from_pretrained`, such as `revision` and `trust_remote_code`.

    Attributes:
        classes: The labels, the positive one last if there are two. Empty for a regression.
        kind: Whether the model tells two classes apart, or more, or gives scores.
    """

    def __init__(
        self,
        model: "ClassifierSource | SiameseClassifier",
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        threshold: float | None = None,
        precision: str = "fp32",
        progress: bool = True,
        device: str | None = None,
        **options: Any,
    ) -> None:
        self.progress = progress
        self.backend, own_config = _open(model, tokenizer, Runtime(precision, device), options)
        self._beats_chance: bool | None = own_config.get("beats_chance")
        self.classes: list[Label] = self.backend.outputs.classes
        self.kind = TaskKind.of(self.classes)
        if threshold is not None and not (self.kind is TaskKind.BINARY and 0 <= threshold <= 1):
            raise InputError(f"{setting('threshold')} is {threshold}. It takes 0 to 1, for a model with two classes.")
        self.threshold: float = self.backend.outputs.threshold if threshold is None else threshold

    @property
    def tokenizer(self) -> AnyTokenizer:
        """What splits the texts into tokens."""
        return self.backend.tokenizer

    @property
    def device(self) -> str:
        """The name of the device that does the work."""
        return self.backend.device

    @property
    def is_no_better_than_chance(self) -> bool:
        """Whether its training run couldn't tell it from guessing. False if that is not known."""
        return self._beats_chance is False

    def scores(self, pairs: Source | Pairs) -> np.ndarray:
        """The positive class's probabilities, a regression's scores, or with more classes [pairs, classes].

        Args:
            pairs: A list of pairs of texts, or a table with two columns of text.

        Raises:
            InputError: If a text is missing. `predict` gives such a row None.
        """
        return self._to_scores(self.logits(pairs))

    def logits(self, pairs: Source | Pairs) -> np.ndarray:
        """[pairs, outputs] for the `pairs` that `scores` takes. Two classes have one logit."""
        parts = list(self._chunk_logits(_as_pairs(pairs)))
        outputs = len(self.classes) if self.kind is TaskKind.MULTICLASS else 1
        return np.concatenate(parts) if parts else np.empty((0, outputs), np.float32)

    def similarities(self, pairs: Source | Pairs) -> np.ndarray:
        """One number to rank by, for each of the `pairs` that `scores` takes."""
        self.check_ranks()
        return self.scores(pairs)

    def check_ranks(self) -> None:
        """Raise an `InputError` unless the model gives one number for a pair."""
        if self.kind is TaskKind.MULTICLASS:
            raise InputError(f"Ranking needs a classifier of two classes or of scores. This one has {self.classes}.")

    def decide(self, scores: np.ndarray) -> list[Cells]:
        """For each of `scores`: the `prediction`, in the user's own label, and for classes its `probability`."""
        if self.kind is TaskKind.REGRESSION:
            return [{"prediction": score} for score in scores.tolist()]
        if self.kind is TaskKind.BINARY:
            chosen, probabilities = scores >= self.threshold, scores
        else:
            chosen, probabilities = scores.argmax(1), scores.max(1)
        decisions = zip(chosen.tolist(), probabilities.tolist(), strict=True)
        return [{"prediction": self.classes[index], "probability": probability} for index, probability in decisions]

    def predict(self, source: Source, text_columns: Sequence[str] | None = None) -> Iterator[Cells]:
        """Each row of a table, in order, with its `prediction` and `probability`. A row that lacks a text gets None.

        Args:
            source: Anything that `read_table` opens.
            text_columns: The two columns of text. By default they are found by their names.
        """
        table = read_table(source, listed(text_columns))
        first, second = table.text_columns(text_columns, 2)
        total = _count_rows(table, first, second)
        job = _Job.of(self.backend)
        with progress_bar(total, "pairs", self.progress) as bar:
            for rows in chunks(table):
                pairs = [(row.text(first), row.text(second)) for row in rows]
                scores = self._to_scores(job.logits(pairs, bar))
                yield from self.annotate(rows, map(all, pairs), scores)
        job.fitter.log_cuts()

    def annotate(self, rows: Iterable[Row], have_texts: Iterable[bool], scores: np.ndarray) -> Iterator[Cells]:
        """Each of `rows` with the decision for its score, or with None where `have_texts` says that it lacks one."""
        for row, has_texts, decision in zip(rows, have_texts, self.decide(scores), strict=True):
            renamed = beside(row.cells, decision)
            cells = {renamed.get(column, column): cell for column, cell in row.cells.items()}
            yield cells | (decision if has_texts else dict.fromkeys(decision))

    def write(self, source: Source, output: str | Path | None, text_columns: Sequence[str] | None = None) -> None:
        """Write `predict`'s rows to the file `output`, in the format that its ending names, or with None to stdout."""
        table = read_table(source, listed(text_columns))
        columns = dict.fromkeys(table.columns)
        if output and needs_columns(output):  # a header must also name what only some rows or files have
            columns |= dict.fromkeys(column for row in table for column in row.cells)
        added = ["prediction"] if self.kind is TaskKind.REGRESSION else ["prediction", "probability"]
        renamed = beside(columns, added)
        header = [renamed.get(column, column) for column in columns] + added
        write_rows(self.predict(table, text_columns), output, header)

    def _chunk_logits(self, pairs: Sequence[Pair]) -> Iterator[np.ndarray]:
        job = _Job.of(self.backend)
        with progress_bar(len(pairs), "pairs", self.progress) as bar:
            for chunk in chunks(pairs):
                yield job.logits(chunk, bar)
        job.fitter.log_cuts()

    def _to_scores(self, logits: np.ndarray) -> np.ndarray:
        return to_predictions(logits, regression=self.kind is TaskKind.REGRESSION)


@dataclass(frozen=True)
class _Job:
    """One call's scoring, chunk by chunk: its `backend`, and the `fitter` that counts its long pairs."""

    backend: ClassifierBackend
    fitter: PairFitter

    @classmethod
    def of(cls, backend: ClassifierBackend) -> "_Job":
        if isinstance(backend, SiameseBackend):
            backend = backend.for_one_job()
        return cls(backend, PairFitter(backend.tokenizer, backend.max_seq_length))

    def logits(self, pairs: Sequence[Pair], bar: tqdm) -> np.ndarray:
        """[pairs, outputs] for some of the job's `pairs`, counted on `bar`."""
        outputs = self.backend.outputs
        if outputs.symmetric:  # both orders are then one input, with the very same score
            pairs = [(min(pair), max(pair)) for pair in pairs]
        pairs = [self.fitter.fit(pair) for pair in pairs]
        places = {pair: index for index, pair in enumerate(sorted(set(pairs)))}
        logits = self.backend.logits(list(places), bar)
        bar.update(len(pairs) - len(places))
        check_finite(logits, "scores")
        if logits.shape[1] == 2:
            positive = outputs.positive_logit
            logits = logits[:, [positive]] - logits[:, [1 - positive]]
        return logits[[places[pair] for pair in pairs]]


def _open(
    model: "ClassifierSource | SiameseClassifier",
    tokenizer: "PreTrainedTokenizerBase | None",
    runtime: Runtime,
    options: Options,
) -> tuple[ClassifierBackend, Json]:
    """The backend for a model, and the settings that one of our own models has."""
    if isinstance(model, str | os.PathLike):
        saved = SavedModel.read(model, **options)
        if saved.is_siamese:
            return SiameseBackend.load(saved, runtime), saved.own_config
        return classifier_backend(model, tokenizer, runtime, saved.options), saved.own_config
    config = getattr(model, "config", None)
    settings = config.to_dict() if config else {}
    if settings.get("model_type") == SIAMESE:
        return SiameseBackend.around(model, tokenizer, runtime), settings
    return classifier_backend(model, tokenizer, runtime, options), settings


def _as_pairs(source: Source | Pairs) -> list[Pair]:
    """Pairs of strings in a list are kept exactly. Anything else is read as a table."""
    if isinstance(source, Iterator):
        source = list(source)
    if isinstance(source, list | tuple) and all(map(_is_pair, source)):
        if all(isinstance(text, str) for pair in source for text in pair):
            return [(first, second) for first, second in source]
        source = [{"sentence1": first, "sentence2": second} for first, second in source]
    pairs = Pairs.read(source, need_labels=False)
    lacking = np.flatnonzero(~pairs.have_both_texts())
    if len(lacking):
        raise InputError(
            f"{pairs.places[lacking[0]]} lacks a text, as {len(lacking)} pair(s) do, and can have no score. "
            "Drop those rows, or call `predict`, which gives them None."
        )
    return list(zip(pairs.first, pairs.second, strict=True))


def _is_pair(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def _count_rows(table: Table, first: str, second: str) -> int:
    """This first pass also finds a broken row before any time is spent, or any result is written."""
    total = lacking = empty_cells = 0
    for row in table:
        empty = [row.text(first), row.text(second)].count("")
        total += 1
        empty_cells += empty
        if empty:
            lacking += 1
    table.log_read(total, {"pairs": [first, second]}, empty_cells)
    if lacking:
        logger.warning("%d row(s) of %s lack a text, and get no prediction.", lacking, table.name)
    return total
