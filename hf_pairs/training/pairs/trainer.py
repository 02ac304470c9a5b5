"""Training a pair classifier from labelled pairs."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow
import torch
from accelerate.utils import gather_object
from datasets import Dataset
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
from hf_pairs.metrics.decisions import to_predictions
from hf_pairs.metrics.scores import Scores, pair_scores
from hf_pairs.metrics.verdicts import HEADLINES, commonest_share, headline
from hf_pairs.models.pair_model import PairModel
from hf_pairs.models.siamese import SiameseClassifier
from hf_pairs.reports.run import Settings
from hf_pairs.training import folders
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.columns import as_dataset, count_truncated
from hf_pairs.training.layers import find_tokenizer
from hf_pairs.training.pairs import decisions, examples, setup
from hf_pairs.training.pairs.architectures import load_pair_model
from hf_pairs.training.pairs.cosines import fit_head, plain_cosine
from hf_pairs.training.pairs.folds import FoldTrainer, fold_count
from hf_pairs.training.pairs.splits import PairSplits, read_pairs
from hf_pairs.training.pairs.verdict import beats_baseline, record_verdict
from hf_pairs.training.pairs.weights import WeightAverage, trained_weights
from hf_pairs.training.sources import open_table
from hf_pairs.training.trainer import Inputs, PackedTrainer

logger = logging.getLogger(__name__)

_TOKENISED_AT_ONCE = 1000
_PAIRS_FOR_THE_HEAD = 2000


class PairTrainer(PackedTrainer):
    """Trains a pair model, gives it the data's labels, fits its calibration and threshold, and says if that helped.

    Data may be anything that `read_table` opens. Any that is left out comes from the files that `args` name.

    Args:
        model: From `PairClassifier.from_encoder` or `SiameseClassifier.from_encoder`. By default it is chosen and
            loaded as `hf-pairs pair-cls` does it, by `args` and the number of labels.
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
        model: PairModel | None = None,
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
        splits = train_dataset
        if model is None:
            model, own_tokenizer = load_pair_model(args, splits)
            processing_class = processing_class or own_tokenizer
        if folds := fold_count(args, model, splits, is_customised=bool(options.keys() - {"callbacks"})):
            splits = splits.cross_validated(folds, args)
        splits.describe()
        self.splits: PairSplits = splits
        tokenizer = find_tokenizer(model, processing_class, data_collator)
        setup.follow_recipe(args, model)
        setup.fit_model(model, args, splits)
        setup.fit_length(model, tokenizer, args, data_collator)
        collator = setup.make_collator(model, tokenizer, data_collator)
        super().__init__(model, args, tokenizer, data_collator=collator, eval_dataset=splits.validation, **options)

        collator.static_shapes = self.replays
        if args.average_decay:
            self.add_callback(WeightAverage(lambda: self.run, args.average_decay))
        self.test_logits: np.ndarray | None = None
        self.train_dataset = self.prepare(splits.train)
        self.eval_dataset = None if folds else self.prepare(splits.validation)
        self.results["architecture"] = model.architecture
        self.results.update(splits.counts)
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
        if self.splits.folds is not None:
            own["folds"] = len(set(self.splits.folds))
        return own | {"average_decay": self.args.average_decay} | super().settings()

    def data_identity(self) -> Settings:
        """Return a digest of the training and validation pairs."""
        return {"data": self.splits.digest}

    def _write_output(self, folder: Path) -> None:
        if isinstance(self.model, SiameseClassifier):  # sentence-transformers has no place for them but the card
            self.results["cosine_scale"] = self.model.scale.item()
            self.results["cosine_shift"] = self.model.shift.item()
        super()._write_output(folder)

    def write_extras(self, folder: Path) -> None:
        """Write the predictions for the test data into `folder`."""
        table, pairs = self.splits.test_table, self.splits.test
        if table is None or pairs is None or self.test_logits is None:
            return
        predictions = to_predictions(self.test_logits, self.model.is_regression)
        rows = self._classifier(self.model).annotate(table, pairs.have_both_texts(), predictions)
        write_rows(rows, folder / folders.PREDICTIONS, ())

    # Data.

    def prepare(self, data: Source | Pairs) -> Dataset:
        """Read and tokenise the pairs in `data`."""
        if not isinstance(data, Pairs):
            data = read_pairs(self.args, open_table(self.args, data), self.splits.id_tables, need_labels=False)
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

    def before_training(self) -> None:
        """Score the baseline, start a siamese model at its cosine, and cross-validate."""
        model, splits = self.model, self.splits
        cosines = self._score_baseline("eval", splits.validation)
        if splits.test is not None:
            self._score_baseline("test", splits.test)
        if isinstance(model, SiameseClassifier):
            pairs = splits.train
            if splits.folds is None:
                pairs = pairs.select(np.random.default_rng(0).permutation(len(pairs))[:_PAIRS_FOR_THE_HEAD])
                cosines = self._logits(plain_cosine(model), pairs)
            fit_head(model, cosines[:, 0], self.labels.encode(pairs))
            self.run.copies["start"] = trained_weights(model)
        if splits.folds is not None:
            self.run.fold_logits = self._cross_validate(splits.folds).tolist()

    def _score_baseline(self, prefix: str, pairs: Pairs) -> np.ndarray:
        """Record the score that needs no training, and return any cosines that it is taken from."""
        kind = self.labels.kind
        pairs = pairs.select(self._scored_rows(pairs))
        targets = self.labels.encode(pairs)
        name = f"baseline_{prefix}_{HEADLINES[kind]}"
        cosines = np.empty((0, 1))
        if len(pairs) and kind is TaskKind.MULTICLASS:
            self.results[name] = commonest_share(targets)
        elif len(pairs):
            cosines = self._logits(plain_cosine(self.model), pairs)
            self.results[name] = headline(kind, cosines, targets)
        return cosines

    def _cross_validate(self, folds: np.ndarray) -> np.ndarray:
        parts = []
        for fold in np.unique(folds):
            logger.info("Fold %d of %d", fold + 1, folds.max() + 1)
            model = FoldTrainer(self, np.flatnonzero(folds != fold)).trained_model()
            parts.append(self._logits(model, self.splits.train.select(np.flatnonzero(folds == fold))))
        in_fold_order = np.argsort(folds, kind="stable")
        return np.concatenate(parts)[np.argsort(in_fold_order)]

    def after_training(self) -> None:
        """Settle the weights, calibration and threshold on the validation pairs alone, and score the test pairs."""
        model, validation, test = self.model, self.splits.validation, self.splits.test
        targets = self.labels.encode(validation)
        logits = self._logits(model, validation) if self.splits.folds is None else np.array(self.run.fold_logits)
        has_helped = beats_baseline(model.kind, self.results, logits, targets)
        if has_helped is False and "start" in self.run.copies:
            model.load_state_dict(self.run.copies["start"], strict=False)
            logits = self._logits(model, validation)
        logits = decisions.fit_decisions(model, self.args.threshold, self.results, logits, targets)
        self._record("validation", validation, logits)
        if test is not None:
            self.test_logits = self._logits(model, test)
            self._record("test", test, self.test_logits)
        record_verdict(model, self.results, logits, targets, has_helped)

    def _scored_rows(self, pairs: Pairs) -> np.ndarray:
        has_label = ~np.isnan(self.labels.encode(pairs))
        return np.flatnonzero(has_label & pairs.have_both_texts())

    def _record(self, split: Literal["validation", "test"], pairs: Pairs, logits: np.ndarray) -> None:
        rows = self._scored_rows(pairs)
        if not len(rows):
            return
        targets = self.labels.encode(pairs)[rows]
        scores = self.metrics(logits[rows], targets, interval=True) | {"samples": len(rows)}
        prefix = "test" if split == "test" else "eval"
        self.results.update({f"{prefix}_{name}": value for name, value in scores.items()})
        self.evidence = examples.evidence(self.model, split, pairs.select(rows), logits[rows], targets)
        decisions.withhold_precision(self.results, prefix, self.evidence)
        if split == "validation":
            decisions.check_collapse(self.results, self.evidence)

    def _logits(self, model: PairModel, pairs: Pairs) -> np.ndarray:
        """In full precision, as `hf-pairs predict` computes them. Each process takes one stretch of the pairs."""
        stretches = np.array_split(np.arange(len(pairs)), self.args.world_size)
        own = [(pairs.first[row], pairs.second[row]) for row in stretches[self.args.process_index]]
        parts = gather_object([self._classifier(model).logits(own)])
        return np.concatenate([part for part in parts if len(part)])

    def _classifier(self, model: PairModel) -> Classifier:
        return Classifier(model, self.processing_class, progress=self.shows_progress)
