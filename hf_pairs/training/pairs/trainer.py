"""Training a pair classifier from labelled pairs."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow
import torch
from accelerate.utils import broadcast_object_list, gather_object
from datasets import Dataset
from scipy import special
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, TrainingArguments

from hf_pairs.batching.collators import DataCollatorForPairs
from hf_pairs.batching.packing import IGNORED
from hf_pairs.data.labels import LabelSet, TaskKind
from hf_pairs.data.pairs import Pairs
from hf_pairs.data.reading import Source
from hf_pairs.data.writing import write_rows
from hf_pairs.errors import setting
from hf_pairs.inference.classifier import Classifier
from hf_pairs.inference.progress import progress_bar
from hf_pairs.metrics.calibration import Calibration, fit_calibration
from hf_pairs.metrics.decisions import DEFAULT_THRESHOLD, ThresholdRule, to_predictions
from hf_pairs.metrics.scores import Scores, pair_scores
from hf_pairs.models.pair_classifier import PairClassifier
from hf_pairs.reports.run import PairEvidence, Settings
from hf_pairs.training import folders
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.columns import as_dataset, count_truncated
from hf_pairs.training.layers import find_tokenizer
from hf_pairs.training.pairs import examples, setup
from hf_pairs.training.pairs.splits import PairSplits, read_pairs
from hf_pairs.training.pairs.weights import WeightAverage
from hf_pairs.training.sources import open_table
from hf_pairs.training.trainer import Inputs, PackedTrainer

logger = logging.getLogger(__name__)

_TOKENISED_AT_ONCE = 1000


class PairTrainer(PackedTrainer):
    """Trains a `PairClassifier`, gives it the data's labels, and fits its calibration and threshold.

    Data may be anything that `read_table` opens. Any that is left out comes from the files that `args` name.

    Args:
        model: The model, from `PairClassifier.from_encoder`.
        args: `PairArguments`, or stock arguments. The trainer works on a copy.
        train_dataset: The labelled pairs. A `DatasetDict` also supplies its validation and test splits.
        eval_dataset: Labelled pairs to validate on, in place of a part of the training pairs.
        test_dataset: Pairs whose predictions are saved with the model, and scored if they have labels.
        data_collator: In place of the usual one.
        processing_class: The tokenizer, if it is not the one saved with the starting model.
        **options: The other arguments of `Trainer`, such as `callbacks`.
    """

    args: PairArguments

    def __init__(
        self,
        model: PairClassifier,
        args: TrainingArguments | None = None,
        train_dataset: Source | PairSplits | None = None,
        eval_dataset: Source | None = None,
        test_dataset: Source | None = None,
        data_collator: DataCollatorForPairs | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        **options: object,
    ) -> None:
        args = PairArguments.of(args)
        if not isinstance(train_dataset, PairSplits):
            train_dataset = PairSplits.read(args, train_dataset, eval_dataset, test_dataset)
        self.splits: PairSplits = train_dataset
        tokenizer = find_tokenizer(model, processing_class, data_collator)
        setup.follow_recipe(args, model)
        setup.fit_model(model, args, self.splits)
        setup.fit_length(model, tokenizer, args, data_collator)
        collator = setup.make_collator(model, tokenizer, data_collator)
        super().__init__(model, args, tokenizer, data_collator=collator, eval_dataset=self.splits.validation, **options)

        collator.static_shapes = self.replays
        if args.average_decay:
            self.add_callback(WeightAverage(lambda: self.run, args.average_decay))
        self.test_logits: np.ndarray | None = None
        self.train_dataset = self.prepare(self.splits.train)
        self.eval_dataset = self.prepare(self.splits.validation)
        self.results.update(self.splits.counts)
        self._count_truncated()

    @property
    def labels(self) -> LabelSet:
        """The classes that the training data has."""
        return self.splits.labels

    def settings(self) -> Settings:
        """Return the resolved recipe."""
        config = self.model.config
        own = {"classes": config.classes, "pooling": config.pooling, "symmetric": config.symmetric}
        if config.class_weights:
            own["class_weights"] = config.class_weights
        return own | {"average_decay": self.args.average_decay} | super().settings()

    def data_identity(self) -> Settings:
        """Return a digest of the training and validation pairs."""
        return {"data": self.splits.digest}

    def write_extras(self, folder: Path) -> None:
        """Write the predictions for the test data into `folder`."""
        table, pairs = self.splits.test_table, self.splits.test
        if table is None or pairs is None or self.test_logits is None:
            return
        predictions = to_predictions(self.test_logits, self.model.is_regression)
        rows = self._classifier().annotate(table, pairs.have_both_texts(), predictions)
        write_rows(rows, folder / folders.PREDICTIONS, ())

    # Data.

    def prepare(self, data: Source | Pairs) -> Dataset:
        """Read and tokenise the pairs in `data`."""
        if not isinstance(data, Pairs):
            data = read_pairs(self.args, open_table(self.args, data), need_labels=False)
        targets = self.labels.encode(data)
        tables = []
        with progress_bar(len(data), "pairs tokenised", self.shows_progress) as bar:
            for start in range(0, len(data), _TOKENISED_AT_ONCE):
                part = slice(start, start + _TOKENISED_AT_ONCE)
                tokens = self.data_collator.tokenize(data.first[part], data.second[part])
                tables.append(pyarrow.table({"label": targets[part], **tokens}))
                bar.update(len(tables[-1]))
        return as_dataset(tables)

    def _count_truncated(self) -> None:
        truncated = self.results["truncated_pairs"] = count_truncated(self.train_dataset)
        if truncated:
            limit = self.model.config.max_seq_length
            logger.warning("Truncated %d pair(s) to %d tokens; see %s.", truncated, limit, setting("max_seq_length"))

    # Scores.

    def prediction_step(
        self, model: nn.Module, inputs: Inputs, *_: object, **__: object
    ) -> tuple[None, Tensor, Tensor]:
        """Return each pair's logits and its label."""
        batch = self._prepare_inputs(inputs)
        labels = batch.pop("labels")
        with torch.no_grad(), self.compute_loss_context_manager():
            return None, model(**batch).logits, labels

    def metrics(self, outputs: np.ndarray, labels: np.ndarray, interval: bool = False) -> Scores:
        """Return the scores of the logits in `outputs` against `labels`, and with `interval`, the headline's bounds."""
        is_labelled = (labels != IGNORED) & ~np.isnan(labels)
        if not is_labelled.any():
            return {}
        logits, targets = outputs[is_labelled], labels[is_labelled]
        losses = self.model.losses(torch.from_numpy(logits), torch.from_numpy(targets))
        predictions = to_predictions(logits, self.model.is_regression)
        scores = pair_scores(predictions, targets, len(self.labels.classes), self.model.config.threshold, interval)
        return {"loss": float(losses.mean())} | scores

    def after_training(self) -> None:
        """Calibrate and set the threshold on the validation pairs alone, and then score the test pairs."""
        validation, test = self.splits.validation, self.splits.test
        targets = self.labels.encode(validation)
        logits = self._logits(validation)
        if self.labels.kind is not TaskKind.REGRESSION:
            calibration = self._calibrate(logits, targets)
            logits = calibration.apply(logits)
            if self.labels.kind is TaskKind.BINARY:
                self._set_threshold(logits, targets, calibration)
        self._record("validation", validation, logits)
        if test is not None:
            self.test_logits = self._logits(test)
            self._record("test", test, self.test_logits)

    def _calibrate(self, logits: np.ndarray, targets: np.ndarray) -> Calibration:
        # A shift would undo the class weights. With two classes, the threshold can move to keep their effect.
        may_shift = self.labels.kind is TaskKind.BINARY or not self.model.config.class_weights
        calibration = broadcast_object_list([fit_calibration(logits, targets, may_shift)])[0]
        self.model.rescale(calibration.scale, calibration.shift)
        self.results["calibration_scale"] = calibration.scale
        self.results["calibration_shift"] = calibration.shift.tolist()
        return calibration

    def _set_threshold(self, logits: np.ndarray, targets: np.ndarray, calibration: Calibration) -> None:
        config = self.model.config
        if self.args.threshold is not None:
            rule = ThresholdRule.parse(self.args.threshold)
            config.threshold = rule.fit(to_predictions(logits, regression=False), targets)
        elif config.class_weights:
            config.threshold = float(special.expit(calibration.shift[0]))
        else:
            config.threshold = DEFAULT_THRESHOLD
        self.results["threshold"] = config.threshold
        self.results["positive_label"] = self.labels.classes[1]

    def _record(self, split: Literal["validation", "test"], pairs: Pairs, logits: np.ndarray) -> None:
        targets = self.labels.encode(pairs)
        rows = np.flatnonzero(~np.isnan(targets) & pairs.have_both_texts())
        if not len(rows):
            return
        scores = self.metrics(logits[rows], targets[rows], interval=True) | {"samples": len(rows)}
        prefix = "test" if split == "test" else "eval"
        self.results.update({f"{prefix}_{name}": value for name, value in scores.items()})
        self.evidence = examples.evidence(self.model, split, pairs.select(rows), logits[rows], targets[rows])
        if split == "validation":
            self._check_collapse(self.evidence)

    def _check_collapse(self, evidence: PairEvidence) -> None:
        chosen = np.unique(evidence.choices)
        if evidence.classes and len(chosen) == 1 and len(set(evidence.targets)) > 1:
            self.results["collapsed"] = True
            logger.warning(
                "The model has collapsed to one class: it predicts %r for every validation pair. "
                "Try more epochs, a lower %s, or %s.",
                evidence.classes[chosen[0]],
                setting("learning_rate"),
                setting("class_weights", "balanced"),
            )

    def _logits(self, pairs: Pairs) -> np.ndarray:
        """In full precision, as `hf-pairs predict` computes them. Each process takes one stretch of the pairs."""
        stretches = np.array_split(np.arange(len(pairs)), self.args.world_size)
        own = [(pairs.first[row], pairs.second[row]) for row in stretches[self.args.process_index]]
        parts = gather_object([self._classifier().logits(own)])
        return np.concatenate([part for part in parts if len(part)])

    def _classifier(self) -> Classifier:
        return Classifier(self.model, self.processing_class, progress=self.shows_progress)
