"""Training a pair classifier from labelled pairs."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
import xxhash
from accelerate.utils import broadcast_object_list, gather_object
from scipy import special
from transformers import set_seed

from hf_pairs.batching.collators import LONGEST_BY_DEFAULT, DataCollatorForPairs
from hf_pairs.batching.packing import IGNORED
from hf_pairs.data.labels import LabelSet, Pairs
from hf_pairs.data.writing import write_rows
from hf_pairs.errors import InputError
from hf_pairs.inference.classifier import Classifier
from hf_pairs.metrics.decisions import ThresholdRule, fit_calibration, to_predictions
from hf_pairs.metrics.scores import pair_scores
from hf_pairs.models.backbone import position_limit
from hf_pairs.training import folders
from hf_pairs.training.arguments import PairArguments
from hf_pairs.training.callbacks import WeightAverage
from hf_pairs.training.pairs.splits import PairSplits
from hf_pairs.training.trainer import PackedTrainer

logger = logging.getLogger(__name__)

_MISTAKES_SHOWN = 10


class PairTrainer(PackedTrainer):
    """Trains a `PairClassifier`, gives it the data's labels, and fits its calibration and threshold.

    The data may be anything that `read_table` opens. `test_dataset` is scored, if it has labels, and its
    predictions are saved with the model.
    """

    def __init__(
        self,
        model: Any,
        args: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        test_dataset: Any = None,
        data_collator: DataCollatorForPairs | None = None,
        **options: Any,
    ) -> None:
        args = PairArguments.of(args)
        self.splits = splits = PairSplits.read(args, train_dataset, eval_dataset, test_dataset)
        self.labels = splits.labels
        targets = self.labels.encode(splits.train)
        _fit_head(model, args, self.labels, targets)
        super().__init__(model, args, data_collator=data_collator, eval_dataset=splits.validation, **options)

        # Not the tokenizer's own limit, which a sentence encoder sets for single texts.
        config, usual = model.config, min(LONGEST_BY_DEFAULT, position_limit(model.encoder.base_model))
        wanted = args.max_seq_length or getattr(data_collator, "max_length", None) or config.max_seq_length or usual
        config.max_seq_length = model.length_limit(self.processing_class, wanted)
        self.data_collator = replace(
            data_collator or DataCollatorForPairs(self.processing_class),
            max_length=config.max_seq_length,
            symmetric=config.symmetric,
            static_shapes=self.replays,
        )
        if args.freeze_encoder:
            args.freeze_layers = model.encoder.config.num_hidden_layers
        self.apply_layer_options()
        if args.average_decay:
            self.add_callback(WeightAverage(self.copies, args.average_decay))

        self.train_dataset, self.eval_dataset = map(self.prepare, (splits.train, splits.validation))
        texts = [(part.first, part.second, part.labels) for part in (splits.train, splits.validation)]
        self.data_digest = xxhash.xxh64_hexdigest(repr(texts).encode())
        self.results |= splits.counts | {"truncated_pairs": sum(self.train_dataset["truncated"])}
        if truncated := self.results["truncated_pairs"]:
            logger.warning("Truncated %d pair(s) to %d tokens; see --max_seq_length.", truncated, config.max_seq_length)

    def settings(self) -> dict[str, Any]:
        config = self.model.config
        own = {name: getattr(config, name) for name in ("classes", "pooling", "symmetric", "class_weights")}
        return (
            {k: v for k, v in own.items() if v is not None}
            | {"average_decay": self.args.average_decay}
            | super().settings()
        )

    def prepare(self, data: Any) -> Any:
        pairs = Pairs.read(data, self.args.text_columns, self.args.label_column, need_labels=False)
        dataset = datasets.Dataset.from_dict({"a": pairs.first, "b": pairs.second, "label": self.labels.encode(pairs)})
        return dataset.map(
            self.data_collator.tokenize,
            input_columns=["a", "b"],
            remove_columns=["a", "b"],
            batched=True,
            new_fingerprint="pairs",  # in memory, so there is nothing to look up
            desc="Tokenising",
        )

    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> tuple[None, Any, Any]:
        inputs = self._prepare_inputs(inputs)
        labels = inputs.pop("labels")
        with torch.no_grad(), self.compute_loss_context_manager():
            return None, model(**inputs).logits, labels

    def metrics(self, outputs: np.ndarray, labels: np.ndarray, interval: bool = False) -> dict[str, float]:
        labelled = (labels != IGNORED) & ~np.isnan(labels)
        if not labelled.any():
            return {}
        logits, targets = outputs[labelled], labels[labelled]
        loss = float(self.model.losses(torch.from_numpy(logits), torch.from_numpy(targets)).mean())
        predictions = to_predictions(logits, self.model.is_regression)
        classes, threshold = len(self.labels.classes), self.model.config.threshold
        return {"loss": loss} | pair_scores(predictions, targets, classes, threshold, interval)

    def after_training(self) -> None:
        """Calibrate and set the threshold on the validation pairs alone, and then score the test pairs."""
        config, splits = self.model.config, self.splits
        pairs, targets = splits.validation, self.labels.encode(splits.validation)
        logits = self._logits(pairs)
        if self.labels.classes:
            # A shift would undo the class weights. With two classes, the threshold can move to keep their effect.
            may_shift = self.labels.is_binary or not config.class_weights
            scale, shift = broadcast_object_list([fit_calibration(logits, targets, may_shift)])[0]
            self.model.rescale(scale, shift)
            logits = logits * scale + shift
            self.results |= {"calibration_scale": scale, "calibration_shift": shift.tolist()}
        if self.labels.is_binary:
            usual = float(special.expit(shift[0])) if config.class_weights else 0.5
            rule = ThresholdRule.parse(usual if self.args.threshold is None else self.args.threshold)
            config.threshold = rule.fit(to_predictions(logits, regression=False), targets)
            self.results |= {"threshold": config.threshold, "positive_label": self.labels.classes[1]}
        self._record("eval", pairs, logits)
        if splits.test is not None:
            self.test_logits = self._logits(splits.test)
            self._record("test", splits.test, self.test_logits)

    def write_extras(self, folder: Path) -> None:
        table, pairs = self.splits.test_table, self.splits.test
        if table is not None and pairs is not None and "train_runtime" in self.results:
            scores = to_predictions(self.test_logits, self.model.is_regression)
            rows = Classifier(self.model, self.processing_class).annotate(table, pairs.have_both_texts(), scores)
            write_rows(rows, folder / folders.PREDICTIONS, ())

    def _logits(self, pairs: Pairs) -> np.ndarray:
        """In full precision, as `hf-pairs predict` computes them. Each process takes one stretch of the pairs."""
        classifier = Classifier(self.model, self.processing_class, progress=self.is_world_process_zero())
        share = np.array_split(np.arange(len(pairs)), self.args.world_size)[self.args.process_index]
        logits = classifier.logits([(pairs.first[index], pairs.second[index]) for index in share])
        return np.concatenate([part for part in gather_object([logits]) if len(part)])

    def _record(self, prefix: str, pairs: Pairs, logits: np.ndarray) -> None:
        targets = self.labels.encode(pairs)
        rows = np.flatnonzero(~np.isnan(targets) & pairs.have_both_texts())
        if not len(rows):
            return
        logits, targets = logits[rows], targets[rows]
        scores = self.metrics(logits, targets, interval=True) | {"samples": len(rows)}
        self.results |= {f"{prefix}_{name}": value for name, value in scores.items()}

        predictions = to_predictions(logits, self.model.is_regression)
        decisions = Classifier(self.model, self.processing_class).decide(predictions)
        chosen = [decision["prediction"] for decision in decisions]
        if self.labels.classes and len(set(chosen)) == 1 < len(set(targets)) and prefix == "eval":
            self.results["collapsed"] = True
            logger.warning(
                "The model has collapsed to one class: it predicts %r for every validation pair. "
                "Try more epochs, a lower --learning_rate, or --class_weights balanced.",
                chosen[0],
            )
        truths = [self.labels.classes[int(t)] for t in targets] if self.labels.classes else targets.tolist()
        losses = self.model.losses(torch.from_numpy(logits), torch.from_numpy(targets)).numpy()
        worst = [at for at in np.argsort(-losses) if chosen[at] != truths[at]][:_MISTAKES_SHOWN]
        self.notes["scored"] = {
            "split": "test" if prefix == "test" else "validation",
            "predictions": predictions.tolist(),
            "targets": targets.tolist(),
            "mistakes": [
                {"first": pairs.first[rows[at]], "second": pairs.second[rows[at]], "label": truths[at], **decisions[at]}
                for at in worst
            ],
        }


def _fit_head(model: Any, args: PairArguments, labels: LabelSet, targets: np.ndarray) -> None:
    """Give the model the data's classes and the run's settings."""
    config = model.config
    if args.pooling not in (None, config.pooling):
        raise InputError(
            f"The model was built with {config.pooling} pooling. Pass pooling={args.pooling!r} to `from_encoder`."
        )
    if not labels.is_binary and args.threshold is not None:
        raise InputError(f"--threshold needs two classes, but the labels are {list(labels.classes) or 'scores'}.")
    if config.pooling != "native":
        logger.info(
            "With %s pooling, the model loads in hf_pairs and CrossEncoder, but not in `pipeline`.", config.pooling
        )
    set_seed(args.seed)
    if config.classes != list(labels.classes):
        model.set_classes(labels.classes)
        if not labels.classes:  # start on the scores' own scale, which small steps would take long to reach
            model.rescale(float(targets.std()), float(targets.mean()))
    config.update({"symmetric": config.symmetric or args.symmetric, "threshold": 0.5, "class_weights": None})
    if args.class_weights == "balanced":
        if not labels.classes:
            raise InputError("--class_weights needs classes, but the labels are scores.")
        counts = np.bincount(targets.astype(int), minlength=len(labels.classes))
        config.class_weights = (len(targets) / len(counts) / counts.clip(1)).tolist()
