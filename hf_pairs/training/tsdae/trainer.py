"""Training a sentence encoder from unlabelled text."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from transformers import PreTrainedTokenizerBase, TrainingArguments

from hf_pairs.batching.bags import idf_weights
from hf_pairs.batching.collators import DataCollatorForDenoising
from hf_pairs.batching.epochs import EpochDataset, Stream
from hf_pairs.data.reading import Source
from hf_pairs.errors import InputError, setting
from hf_pairs.inference.backends.packed import PackedEncoder
from hf_pairs.models.tsdae import TsdaeModel
from hf_pairs.reports.run import Settings
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.columns import with_columns
from hf_pairs.training.layers import find_tokenizer
from hf_pairs.training.sources import open_table
from hf_pairs.training.state import RunState
from hf_pairs.training.tsdae import examples, sentences, setup, targets
from hf_pairs.training.tsdae.corpus import BLOCK, Corpus
from hf_pairs.training.tsdae.judging import JudgingTrainer
from hf_pairs.training.tsdae.lessons import for_training, lesson_columns
from hf_pairs.training.tsdae.recipes import Focus, epochs_for
from hf_pairs.training.tsdae.splits import TsdaeSplits, read_corpus
from hf_pairs.training.tsdae.teacher import Teaching
from hf_pairs.training.tsdae.weights import scale_head_rates, using_weights

logger = logging.getLogger(__name__)


class TsdaeTrainer(JudgingTrainer):
    """Trains a `TsdaeModel` by a recipe, which sets the model's objectives.

    Data may be anything that `read_table` opens. Any that is left out comes from the files that `args` name.

    Args:
        model: The model, from `TsdaeModel.from_encoder`.
        args: `TsdaeArguments`, or stock arguments. The trainer works on a copy.
        train_dataset: The texts. A `DatasetDict` also supplies its validation split.
        eval_dataset: Texts to validate on, in place of a part of the training texts.
        similarity_dataset: Labelled data, as `evaluate` takes it. It scores the model before, during and after
            training, and picks the weights that are kept.
        data_collator: In place of the one that `args` describe.
        processing_class: The tokenizer, if it is not the one saved with the starting model.
        **options: The other arguments of `Trainer`, such as `callbacks`.
    """

    def __init__(
        self,
        model: TsdaeModel,
        args: TrainingArguments | None = None,
        train_dataset: Source | TsdaeSplits | None = None,
        eval_dataset: Source | None = None,
        similarity_dataset: Source | None = None,
        data_collator: DataCollatorForDenoising | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        **options: object,
    ) -> None:
        args = TsdaeArguments.of(args)
        if not isinstance(train_dataset, TsdaeSplits):
            train_dataset = TsdaeSplits.read(args, train_dataset, eval_dataset, similarity_dataset)
        self.splits = train_dataset
        tokenizer = find_tokenizer(model, processing_class, data_collator)
        if data_collator and model.config.embedder is not None:  # whose noise is for restoring texts
            args.fill(focus=Focus.TOPICS.value)
        teaching = Teaching.for_run(model, tokenizer, args, self.splits)
        self.lessons = teaching.lessons
        recipe = setup.follow_recipe(args, model, tokenizer, teaching.focus)
        setup.fit_model(model, args)
        setup.fit_length(model, tokenizer, args, data_collator)
        setup.split_batches(model, tokenizer, args, self.splits.train)
        collator = setup.make_collator(model, tokenizer, args, data_collator)
        super().__init__(model, args, tokenizer, data_collator=collator, eval_dataset=self.splits.validation, **options)

        collator.static_shapes = self.replays
        self.preparer = sentences.Preparer(
            collator, model.config, args.main_process_first, self.splits.train.is_stored, self.shows_progress
        )
        texts = self._useful_texts()
        if recipe.length:
            args.fill(num_train_epochs=epochs_for(len(texts), recipe.length))
        self.train_texts = self._visited_texts(texts)
        self.train_dataset = self.preparer.tokenize(self.train_texts)
        self.eval_dataset = self.preparer.tokenize(self.splits.validation)
        self.results.update(self.splits.counts)
        self._count_tokens()
        self._count_lessons()

    def settings(self) -> Settings:
        """Return the resolved recipe."""
        args, config = self.args, self.model.config
        return {
            "recipe": args.recipe,
            "focus": args.focus,
            **config.objectives,
            "blend": args.blend,
            "pooling": config.pooling,
            "tie_decoder": config.tie_decoder,
            "noise": self.data_collator.noise,
            "noise_ratio": self.data_collator.noise_ratio,
            "word_boundaries": args.word_boundaries,
            "neighbours": args.neighbours,
            "idf": args.idf,
            "head_lr_scale": args.head_lr_scale,
            **super().settings(),
        }

    def data_identity(self) -> Settings:
        """Return digests of the texts and of the similarity data."""
        similarity = self.splits.similarity
        return {"data": self.splits.digest, "similarity_data": similarity and similarity.digest}

    @property
    def spares_memory(self) -> bool:
        """The default recipe has both a decoder and a large batch."""
        return self.args.recipe == "default"

    def create_optimizer(self, *args: object) -> torch.optim.Optimizer:
        """Return `Trainer`'s optimiser, with the heads at their own learning rate."""
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args)
        scale = self.args.head_lr_scale
        if is_new and scale is not None and scale != 1:
            scale_head_rates(optimizer, self.model, scale)
        return optimizer

    def _read_run(self, checkpoint: Path) -> RunState:
        saved = super()._read_run(checkpoint)
        saved.identity = {"focus": "topics", "blend": 1.0} | saved.identity  # which release 0.1.0 always had
        self.args.fill(blend=saved.identity["blend"])
        if saved.best and "similarity_data" not in saved.identity:
            # Release 0.1.0 stored no digest, so only data that is scored by another measure can be told apart.
            saved.identity["similarity_data"] = f"scored by {saved.best.measure}"
            similarity = self.splits.similarity
            if similarity and saved.best.measure in self.score(similarity.task):
                saved.identity["similarity_data"] = similarity.digest
        if saved.identity.get("data") == self.splits.digest:
            self.lessons = saved.lessons
        return saved

    # Data.

    def prepare(self, data: Source | Corpus) -> Dataset:
        """Read and tokenise the texts in `data`."""
        if not isinstance(data, Corpus):
            data = read_corpus(self.args, open_table(self.args, data))
        return self.preparer.tokenize(data)

    def training_examples(self) -> EpochDataset | Stream:
        """Return the tokenised texts with their targets."""
        stream = self.splits.train.stream
        if stream is None or self._needs_lessons_alone:
            return EpochDataset(self._with_targets(self.train_dataset, self.train_texts))

        def blocks() -> Iterator[Dataset]:
            for block in stream():
                if texts := block.without(self.splits.validation):
                    yield self._with_targets(self.preparer.tokenize(texts), texts)

        return Stream(blocks, self.args.seed)

    def _evaluation_examples(self, data: Source) -> Dataset:
        texts = self.splits.validation if data is self.eval_dataset else None
        dataset = self._with_targets(super()._evaluation_examples(data), texts)
        return dataset.add_column("epoch", [examples.VALIDATION_EPOCH] * len(dataset))

    @property
    def _needs_lessons_alone(self) -> bool:
        return list(self.model.objectives) == ["pairs"]

    def _useful_texts(self) -> Corpus:
        corpus = self.splits.train
        if self._needs_lessons_alone:
            corpus = corpus.among([lesson.key for lesson in for_training(self.lessons, self.splits.validation.keys)])
        if not corpus:
            raise InputError(f"{corpus.name} has no duplicates to learn from. Use {setting('focus', 'topics')}.")
        return corpus

    def _visited_texts(self, corpus: Corpus) -> Corpus:
        """A run of less than one pass needs only part of the corpus, so only that part is tokenised."""
        steps = self.planned_steps(len(corpus))
        needed = max(BLOCK, steps * self.get_total_train_batch_size(self.args))
        if needed < len(corpus):
            self.args.derive(max_steps=steps)
        return corpus[:needed]

    def _count_tokens(self) -> None:
        texts = self.train_dataset
        counts = sentences.token_counts(texts, len(self.model.get_input_embeddings().weight))
        self.results["truncated_texts"] = sentences.truncated_texts(texts, self.model.config.max_seq_length)
        self.results["unknown_token_share"] = sentences.unknown_share(counts, self.processing_class)
        self.token_weights = idf_weights(counts, len(texts)) if self.args.idf else np.ones(len(counts))
        self.model.set_token_counts(torch.from_numpy(counts * self.token_weights))

    def _count_lessons(self) -> None:
        if "pairs" in self.model.objectives:
            self.results["taught_texts"] = len(for_training(self.lessons, self.splits.validation.keys))
        elif self.splits.answers:
            logger.warning("This recipe learns nothing from the answers. To do so, add %s.", setting("pairs", 1))

    def _with_targets(self, dataset: Dataset, texts: Corpus | None) -> Dataset:
        """`texts` are those of the dataset, if the teacher may have read them."""
        names = self.model.targets - {"lessons"}
        start = PackedEncoder(self.model, self.processing_class) if targets.needs_start(names) else None
        share = self.args.neighbours or 0.0
        settings = targets.TargetSettings(names, self.token_weights, share, start, self.precision, self.shows_progress)
        with using_weights(self.model, self.run.copies.get("start")), self._mixed_precision():
            dataset = self.preparer.add_targets(dataset, settings)
        if "lessons" not in self.model.targets:
            return dataset
        held_out = self.splits.validation
        lessons = self.lessons if texts is held_out else for_training(self.lessons, held_out.keys)
        keys = np.zeros(len(dataset), np.uint64) if texts is None else texts.keys
        return with_columns(dataset, lesson_columns(lessons, keys, self._tokens_of))

    def _tokens_of(self, keys: list[int]) -> list[np.ndarray]:
        tokenized = self.preparer.tokenize(self.splits.texts_of(keys))
        return list(tokenized.data.column("input_ids").to_numpy())
