"""Training a sentence encoder from unlabelled text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from datasets import Dataset
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, TrainingArguments
from transformers.trainer_utils import EvalLoopOutput

from hf_pairs.batching.bags import idf_weights
from hf_pairs.batching.collators import DataCollatorForDenoising
from hf_pairs.batching.epochs import EpochDataset, Stream
from hf_pairs.data.reading import Source
from hf_pairs.errors import InputError, setting
from hf_pairs.evaluation.halves import matching_halves
from hf_pairs.evaluation.tasks import Task
from hf_pairs.inference.backends.packed import PackedEncoder
from hf_pairs.inference.encoder import Encoder
from hf_pairs.metrics.scores import Scores
from hf_pairs.models.tsdae import TsdaeModel
from hf_pairs.reports.run import EncoderEvidence, Settings
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.callbacks import without_timings
from hf_pairs.training.columns import with_columns
from hf_pairs.training.layers import find_tokenizer
from hf_pairs.training.sources import open_table
from hf_pairs.training.state import RunState, StepScore
from hf_pairs.training.trainer import Inputs, PackedTrainer
from hf_pairs.training.tsdae import examples, sentences, setup, targets
from hf_pairs.training.tsdae.check import Check
from hf_pairs.training.tsdae.corpus import BLOCK, Corpus
from hf_pairs.training.tsdae.lessons import for_training, lesson_columns
from hf_pairs.training.tsdae.outcome import Outcome, safest_outcome
from hf_pairs.training.tsdae.recipes import epochs_for
from hf_pairs.training.tsdae.splits import TsdaeSplits, read_corpus
from hf_pairs.training.tsdae.teacher import Teaching
from hf_pairs.training.tsdae.weights import blended, scale_head_rates, snapshot, using_weights

logger = logging.getLogger(__name__)

_MOST_HALVED = 500
_HELPED = "Training helped on the similarity data."
_DID_NOT_HELP = "Training didn't help on the similarity data, so the starting weights are kept."


class TsdaeTrainer(PackedTrainer):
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

    args: TsdaeArguments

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
        self.splits: TsdaeSplits = train_dataset
        tokenizer = find_tokenizer(model, processing_class, data_collator)
        teaching = Teaching.for_run(model, tokenizer, args, self.splits)
        self.lessons = teaching.lessons
        recipe = setup.follow_recipe(args, model, tokenizer, teaching.focus)
        setup.fit_model(model, args)
        setup.fit_length(model, tokenizer, args, data_collator)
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

    # Scores.

    def prediction_step(
        self, model: nn.Module, inputs: Inputs, *_: object, **__: object
    ) -> tuple[None, Tensor, Tensor]:
        """Return each sentence's summed loss and its number of tokens."""
        with torch.no_grad(), self.compute_loss_context_manager():
            output = model(**self._prepare_inputs(inputs))
        return None, output.sentence_losses, output.token_counts

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> Scores:
        """Return the mean loss of a token, from each sentence's loss in `outputs` and its tokens in `labels`."""
        return {"loss": float(outputs.sum(dtype=np.float64) / labels.sum(dtype=np.float64))}

    def evaluation_loop(self, *args: object, **options: object) -> EvalLoopOutput:
        """Take the loss. A validation also scores the similarity data, and keeps the weights if they are the best."""
        output = super().evaluation_loop(*args, **options)
        if self.splits.similarity and options.get("metric_key_prefix", "eval") == "eval":
            scores = self.score(self.splits.similarity.task)
            output.metrics.update({f"eval_{name}": value for name, value in scores.items()})
            self._keep_if_best(scores)
        return output

    def score(self, task: Task) -> Scores:
        """Return the current weights' scores on `task`. One process computes them for all."""
        with self._mixed_precision():
            scores = task.score(self._encoder()) if self.is_world_process_zero() else {}
        return broadcast_object_list([scores])[0]

    def before_training(self) -> None:
        """Score the starting weights, and keep them if a target or the blend needs them."""
        self.run.lessons = self.lessons
        if targets.needs_start(self.model.targets - {"lessons"}) or self.args.blend != 1 or self._check_decides:
            self.run.copies["start"] = snapshot(self.model)
        self.run.precisions_before = self._precisions()
        self.run.first_evaluation = self.evaluate()
        self._record("before", self.run.first_evaluation)
        with self._mixed_precision():
            self.run.neighbours_before = examples.nearest(self._encoder(), self.splits)

    def after_training(self) -> None:
        """Settle on a blend of the last weights, or on the best by the similarity data, and score them."""
        step = self.state.global_step
        evaluations = {log["step"]: log for log in self.state.log_history if "eval_loss" in log}
        evaluations.setdefault(0, self.run.first_evaluation)
        if self.args.load_best_model_at_end or step not in evaluations:
            evaluations[step] = self.evaluate()
        best_unblended = self.run.best
        outcome = self._blend()
        final = evaluations[step] if outcome.blend == 1 else self.evaluate()
        if best := self.run.best:
            self.model.load_state_dict(self.run.copies["best"])
            self.results["best_step"] = best.step
            if best is best_unblended:
                outcome, final = self._outcome(1.0), evaluations[best.step]
        self._record("eval", final)
        self.results.update(outcome.scores)
        self._compare_with_start(outcome)
        self._score_test_data()

    @property
    def _check_decides(self) -> bool:
        """Only a tuned embedder is worth going back to. The user's own blend or labelled data overrule the check."""
        return self.model.config.embedder is not None and not (self.args.is_given("blend") or self.splits.similarity)

    def _blend(self) -> Outcome:
        """Move the weights part of the way back to their start."""
        start, most = self.run.copies.get("start"), self.args.blend
        if start is None or most is None:
            return self._outcome(1.0)
        end = snapshot(self.model)

        def try_blend(blend: float) -> Outcome:
            self.model.load_state_dict(blended(start, end, blend))
            return self._outcome(blend)

        return safest_outcome(most, try_blend) if self._check_decides else try_blend(most)

    def _outcome(self, blend: float) -> Outcome:
        return Outcome(blend, self.run.precisions_before, self._precisions())

    def _precisions(self) -> list[float]:
        """The current weights' results in the check, if there is one. One process computes them for all."""
        check = Check.of(self.lessons, self.splits, are_taught="pairs" in self.model.objectives)
        with self._mixed_precision():
            precisions = check.precisions(self._encoder()) if check and self.is_world_process_zero() else []
        return broadcast_object_list([precisions])[0]

    def _keep_if_best(self, scores: Scores) -> None:
        headline = next(iter(scores))
        current = StepScore(headline, scores[headline], self.state.global_step)
        if self.run.best is None or current.beats(self.run.best):
            self.run.best = current
            self.run.copies["best"] = snapshot(self.model)

    def _record(self, prefix: str, evaluation: Scores) -> None:
        for name, value in without_timings(evaluation).items():
            if name.startswith("eval_"):
                self.results[prefix + name.removeprefix("eval")] = value
        texts = self.splits.validation[:_MOST_HALVED].as_list()
        with self._mixed_precision():
            self.results[f"{prefix}_halves_mrr"] = matching_halves(self._encoder(), texts)

    def _compare_with_start(self, outcome: Outcome) -> None:
        measure = "agreement" if outcome.before else "halves_mrr"
        verdict, is_unchanged = outcome.verdict, not outcome.blend
        if best := self.run.best:
            measure, is_unchanged = best.measure, not best.step
            verdict = _DID_NOT_HELP if is_unchanged else _HELPED
        with self._mixed_precision():
            self.evidence = EncoderEvidence(
                measure=measure,
                verdict=verdict,
                best_step=best.step if best else None,
                neighbours_before=self.run.neighbours_before,
                neighbours_after=examples.nearest(self._encoder(), self.splits),
                reconstructions=examples.restored(self.model, self.data_collator, self.splits),
            )
        scores = np.array([self.results[f"before_{measure}"], self.results[f"eval_{measure}"]], dtype=float)
        logger.info("%s: %.4f before training, %.4f after", measure, *scores)
        logger.log(logging.WARNING if is_unchanged else logging.INFO, verdict)

    def _score_test_data(self) -> None:
        test = self.splits.test
        if isinstance(test, Corpus):
            self.results["test_loss"] = self.predict(self.prepare(test)).metrics["test_loss"]
        elif test is not None:
            self.results.update({f"test_{name}": value for name, value in self.score(test).items()})

    def _encoder(self) -> Encoder:
        return Encoder(self.model, self.processing_class, progress=self.shows_progress)

    @contextmanager
    def _mixed_precision(self) -> Iterator[None]:
        with self.accelerator.autocast(), self.compute_loss_context_manager():
            yield
