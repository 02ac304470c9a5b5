"""Pairs to probabilities and decisions."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from hf_pairs.batching.collators import DataCollatorForPairs
from hf_pairs.batching.packing import PackedBatch
from hf_pairs.batching.words import has_more_tokens
from hf_pairs.data.labels import Label, parse_label, positive_last
from hf_pairs.data.reading import read_table
from hf_pairs.data.table import Row
from hf_pairs.data.writing import beside, row_delimiter, write_rows
from hf_pairs.errors import InputError, Unpackable
from hf_pairs.formats.saved import is_classifier, loading, pinned, read_model_json, saved_config
from hf_pairs.inference.batches import choose_device, chunks, precision_dtype, progress_bar, run_batches
from hf_pairs.metrics.decisions import to_predictions
from hf_pairs.models.backbone import check_packing
from hf_pairs.models.base import load_stock, load_tokenizer
from hf_pairs.models.embedder import check_plain_input
from hf_pairs.models.pair_classifier import PairClassifier, PairClassifierConfig

logger = logging.getLogger(__name__)

Pair = tuple[str, str]


class Classifier:
    """A pair classifier: one of ours, or any CrossEncoder model, by folder or Hub id.

    `threshold` replaces the saved one. A model that can't take packed rows runs in sentence-transformers.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        threshold: float | None = None,
        precision: str = "fp32",
        progress: bool = True,
        device: str | None = None,
        **options: Any,
    ) -> None:
        self.progress, self._segments, self._positive = progress, True, 1
        if isinstance(model, str | os.PathLike):
            self._load(os.fspath(model), choose_device(device), precision_dtype(precision), options)
        else:
            self.model, self.config = model, model.config
            self.tokenizer = tokenizer or load_tokenizer(model.encoder.name_or_path)
        self.classes: list[Label] = self.config.classes
        if threshold is not None and not (len(self.classes) == 2 and 0 <= threshold <= 1):
            raise InputError(f"--threshold is {threshold}. It takes 0 to 1, for a model with two classes.")
        self.threshold: float = self.config.threshold if threshold is None else threshold

    def logits(self, pairs: Sequence[Pair], bar: Any = None) -> np.ndarray:
        """[pairs, outputs]. A symmetric model puts a pair's texts in order first, so both orders are one input."""
        if bar is None:
            with progress_bar(len(pairs), "pairs", self.progress) as bar:
                parts = [self.logits(chunk, bar) for chunk in chunks(pairs)]
            return np.concatenate(parts) if parts else np.empty((0, 1))
        pairs = [(b, a) if self.config.symmetric and b < a else (a, b) for a, b in pairs]
        distinct = {pair: index for index, pair in enumerate(sorted(set(pairs)))}
        logits = self._logits(list(distinct), bar)[[distinct[pair] for pair in pairs]]
        bar.update(len(pairs) - len(distinct))
        if logits.shape[1] == 2:
            return logits[:, [self._positive]] - logits[:, [1 - self._positive]]
        return logits

    def scores(self, pairs: Sequence[Pair], bar: Any = None) -> np.ndarray:
        """The positive class's probabilities, a regression's scores, or with more classes [pairs, classes]."""
        return to_predictions(self.logits(pairs, bar), regression=not self.classes)

    def similarities(self, pairs: Sequence[Pair]) -> np.ndarray:
        """One number a pair to rank by."""
        self.check_ranks()
        return self.scores(pairs)

    def check_ranks(self) -> None:
        if len(self.classes) > 2:
            raise InputError(f"Ranking needs a classifier of two classes or of scores. This one has {self.classes}.")

    def may_cut(self, text: str) -> bool:
        """Whether a text is over its half of a pair's tokens."""
        ours = isinstance(self.model, PairClassifier)
        limit = self.model.length_limit(self.tokenizer) if ours else self.model.max_seq_length
        return has_more_tokens(self.tokenizer, text, (limit - self.tokenizer.num_special_tokens_to_add(True)) // 2)

    def decide(self, scores: np.ndarray) -> list[dict[str, Any]]:
        """For each of `scores`: the `prediction`, in the user's own label, and for classes its `probability`."""
        if not self.classes:
            return [{"prediction": score} for score in scores.tolist()]
        chosen, shown = (scores >= self.threshold, scores) if scores.ndim == 1 else (scores.argmax(1), scores.max(1))
        decisions = zip(chosen.tolist(), shown.tolist(), strict=True)
        return [{"prediction": self.classes[index], "probability": probability} for index, probability in decisions]

    def predict(self, source: Any, text_columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        """Each row of a table of pairs, in order, with its decision. A row that lacks a text gets None."""
        table = read_table(source, text_columns or ())
        first, second = table.text_columns(text_columns, 2)
        # A first pass finds a broken row before any time is spent, or any result is written.
        total = empty = 0
        for row in table:
            total, empty = total + 1, empty + (not all([row.text(first), row.text(second)]))
        if empty:
            logger.warning("%d row(s) of %s lack a text, and get no prediction.", empty, table.name)
        with progress_bar(total, "pairs", self.progress) as bar:
            for rows in chunks(table):
                pairs = [(row.text(first), row.text(second)) for row in rows]
                yield from self.annotate(rows, map(all, pairs), self.scores(pairs, bar))

    def annotate(self, rows: Iterable[Row], whole: Iterable[bool], scores: np.ndarray) -> Iterator[dict[str, Any]]:
        """Each row's own cells, followed by its decision."""
        for row, has_texts, decision in zip(rows, whole, self.decide(scores), strict=True):
            renamed = beside(row.cells, decision)
            cells = {renamed.get(column, column): cell for column, cell in row.cells.items()}
            yield cells | (decision if has_texts else dict.fromkeys(decision))

    def write(self, source: Any, output: str | Path | None, text_columns: Sequence[str] | None = None) -> None:
        """Write `predict`'s rows to a .jsonl, .csv or .tsv file, or to stdout."""
        table = read_table(source, text_columns or ())
        added = ["prediction", "probability"] if self.classes else ["prediction"]
        columns = dict.fromkeys(table.columns)
        if output and row_delimiter(output):  # a header must also name what only some rows or files have
            columns |= dict.fromkeys(column for row in table for column in row.cells)
        renamed = beside(columns, added)
        write_rows(self.predict(table, text_columns), output, [*(renamed.get(c, c) for c in columns), *added])

    def _logits(self, pairs: list[Pair], bar: Any) -> np.ndarray:
        if not isinstance(self.model, PairClassifier):
            logits = self.model.predict(pairs, activation_fn=torch.nn.Identity(), show_progress_bar=False)
            bar.update(len(pairs))
            return logits.reshape(len(pairs), -1)
        collator = DataCollatorForPairs(self.tokenizer, self.model.length_limit(self.tokenizer), self.config.symmetric)
        columns = collator.tokenize(*zip(*pairs, strict=True))
        if not self._segments:
            del columns["token_type_ids"]

        def collate(indices: np.ndarray) -> PackedBatch:
            return collator([{name: values[index] for name, values in columns.items()} for index in indices])

        return run_batches(self.model, self.model.logits, collate, list(map(len, columns["input_ids"])), bar)

    def _load(self, name: str, device: torch.device, dtype: torch.dtype, options: dict[str, Any]) -> None:
        options = pinned(name, options)
        if not is_classifier(name, ("ForSequenceClassification", "ForCausalLM"), **options):
            raise InputError(f"{name} is not a pair classifier. Train one with `hf-pairs pair-cls`.")
        self.tokenizer = load_tokenizer(name, **options)
        if saved_config(name, **options):
            self.model = PairClassifier.from_pretrained(name, **options).to(device, dtype)
            self.config = self.model.config
            return
        self.config = PairClassifierConfig()
        self._segments = "token_type_ids" in self.tokenizer.model_input_names
        try:
            self.model = self._wrap_stock(name, options).to(device, dtype)
            stock, outputs = self.model.encoder.config, self.model.output_layer.out_features
        except Unpackable:
            from sentence_transformers import CrossEncoder

            with loading(name):
                self.model = CrossEncoder(name, device=str(device), model_kwargs={"use_kernels": False}, **options).to(
                    dtype
                )
            stock, outputs = self.model.config, self.model.num_labels
        classes = [parse_label(stock.id2label.get(i, str(i)).removeprefix("LABEL_")) for i in range(outputs)]
        if outputs == 1:
            self.config.classes = [] if stock.problem_type == "regression" else [0, 1]
        else:
            self.config.classes = positive_last(classes) if outputs == 2 else classes
            self._positive = classes.index(self.config.classes[-1])

    def _wrap_stock(self, name: str, options: dict[str, Any]) -> PairClassifier:
        general = read_model_json(name, "config_sentence_transformers.json", **options) or {}
        modules = read_model_json(name, "modules.json", **options) or []
        if len(modules) > 1 or general.get("default_prompt_name") or not is_classifier(name, **options):
            raise Unpackable(f"{name} has modules or prompts of its own, or answers yes or no as a language model.")
        check_plain_input(name, **options)
        stock = load_stock(AutoModelForSequenceClassification, name, **options)
        check_packing(stock.base_model)
        model = PairClassifier(self.config, stock)
        model.check_head()
        return model
