"""Training a sentence encoder from unlabelled text."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from transformers import set_seed

from hf_pairs.batching.bags import idf_weights
from hf_pairs.batching.collators import LONGEST_BY_DEFAULT, DataCollatorForDenoising
from hf_pairs.batching.epochs import EpochDataset, Stream
from hf_pairs.errors import InputError
from hf_pairs.evaluation.tasks import matching_halves, read_task
from hf_pairs.inference.encoder import Encoder
from hf_pairs.training import recipes
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.saving import Weights
from hf_pairs.training.trainer import PackedTrainer
from hf_pairs.training.tsdae import examples, sentences
from hf_pairs.training.tsdae.corpus import BLOCK, Corpus

logger = logging.getLogger(__name__)

_MOST_HALVED = 500


class TsdaeTrainer(PackedTrainer):
    """Trains a `TsdaeModel` by the recipe in `args`, which sets the model's objectives.

    The data may be anything that `read_table` opens. `similarity_dataset` is labelled data, as `evaluate` takes it,
    that scores the model before, during and after training, and picks the weights that are kept.
    """

    def __init__(
        self,
        model: Any,
        args: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        similarity_dataset: Any = None,
        data_collator: DataCollatorForDenoising | None = None,
        **options: Any,
    ) -> None:
        args = TsdaeArguments.of(args)
        corpus = self._split(args, train_dataset, eval_dataset)
        similarity_dataset = args.similarity_file if similarity_dataset is None else similarity_dataset
        self.similarity = None if similarity_dataset is None else read_task(similarity_dataset)
        _apply_recipe(model, args, len(corpus))
        super().__init__(model, args, data_collator=data_collator, eval_dataset=self.held_out, **options)

        tokenizer, config = self.processing_class, model.config
        wanted = args.max_seq_length or getattr(data_collator, "max_length", None)
        limit = model.length_limit(tokenizer, wanted)
        config.max_seq_length = limit if wanted or config.embedder is not None else min(limit, LONGEST_BY_DEFAULT)
        treebank = args.word_boundaries == "treebank"
        collator = data_collator or DataCollatorForDenoising(
            tokenizer, args.noise, args.noise_ratio, args.seed, treebank=treebank
        )
        self.data_collator = replace(
            collator, max_length=config.max_seq_length, prompt=config.prompt, static_shapes=self.replays
        )
        # Frozen embeddings would leave tokens that the user added as they were first drawn.
        added = set(tokenizer.added_tokens_decoder) - set(tokenizer.all_special_ids)
        may_freeze = "freeze_layers" not in args.given and max(added, default=0) < tokenizer.vocab_size
        if may_freeze and args.frozen_share is not None:
            args.freeze_layers = int(args.frozen_share * model.encoder.config.num_hidden_layers)
        self.apply_layer_options()

        self.results |= {f"{name}_texts": count for name, count in corpus.counts.items()}
        self.results["train_samples"] = len(corpus)
        self.data_digest = f"{corpus.digest}-{self.held_out.digest}"
        self.corpus = self._visited_part(corpus)
        self.train_dataset, self.eval_dataset = map(self._tokenize, (self.corpus, self.held_out))
        self.results |= sentences.token_statistics(self.train_dataset, tokenizer, config.max_seq_length)
        counts = sentences.token_counts(self.train_dataset, len(model.get_input_embeddings().weight))
        self.token_weights = idf_weights(counts, len(self.corpus)) if args.idf else np.ones(len(counts))
        if "bag" in model.objectives:
            model.objectives["bag"].set_counts(torch.from_numpy(counts * self.token_weights))

    def _split(self, args: TsdaeArguments, train: Any, validation: Any) -> Corpus:
        """Set `held_out`, and return the texts to train on, which don't include it."""
        if train is None:
            raise InputError(
                "TsdaeTrainer needs a `train_dataset`: a path, a `Dataset`, a DataFrame or a list of texts."
            )
        corpus = Corpus.read(train, args.text_columns, args.split_sentences, args.streaming)
        if validation is None:
            self.held_out = corpus.held_out(args.max_train_samples)
        else:
            self.held_out = Corpus.read(validation, args.text_columns, args.split_sentences)
        if not len(rest := corpus.without(self.held_out)):
            raise InputError(
                f"{corpus.name} has no text left to train on beside the {len(self.held_out)} for validation."
            )
        return rest[: args.max_train_samples]

    def _visited_part(self, corpus: Corpus) -> Corpus:
        """A run of less than one pass needs only part of the corpus, so only that part is tokenised."""
        steps = self.planned_steps(len(corpus))
        needed = max(BLOCK, steps * self.get_total_train_batch_size(self.args))
        if needed >= len(corpus):
            return corpus
        self.args.max_steps = steps
        return corpus[:needed]

    def settings(self) -> dict[str, Any]:
        args, config, collator = self.args, self.model.config, self.data_collator
        own = {"recipe": args.recipe, **config.objectives, "pooling": config.pooling, "tie_decoder": config.tie_decoder}
        own |= {name: getattr(collator, name) for name in ("noise", "noise_ratio")}
        own |= {name: getattr(args, name) for name in ("word_boundaries", "neighbours", "idf", "head_lr_scale")}
        return own | super().settings()

    def create_optimizer(self, *args: Any) -> Any:
        is_new, optimizer = self.optimizer is None, super().create_optimizer(*args)
        if is_new and self.args.head_lr_scale != 1:
            heads = {weight for name, weight in self.model.objectives.named_parameters() if ".untied." not in name}
            for group in list(optimizer.param_groups):
                theirs = [weight for weight in group["params"] if weight in heads]
                group["params"] = [weight for weight in group["params"] if weight not in heads]
                optimizer.add_param_group(group | {"params": theirs, "lr": group["lr"] * self.args.head_lr_scale})
        return optimizer

    # Data.

    def prepare(self, data: Any) -> Any:
        return self._tokenize(Corpus.read(data, self.args.text_columns, self.args.split_sentences))

    def _tokenize(self, corpus: Corpus) -> Any:
        with self.args.main_process_first():
            return sentences.tokenize(corpus, self.data_collator, self.model.config)

    def _with_targets(self, dataset: Any) -> Any:
        """Add what the objectives need beside the tokens. With an anchor, that comes from the starting model."""
        objectives = self.model.config.objectives
        share = self.args.neighbours if "bag" in objectives else None
        start = self._encoder() if "anchor" in objectives else None
        with self._weights(self.copies.get("start")), self._mixed_precision(), self.args.main_process_first():
            return sentences.add_targets(dataset, self.token_weights, share, start)

    def training_examples(self) -> Any:
        if (stream := self.corpus.stream) is None:
            return EpochDataset(self._with_targets(self.train_dataset))
        if self.args.dataloader_num_workers:
            raise InputError("--streaming reads in the training process. Leave out --dataloader_num_workers.")

        def blocks() -> Iterator[Any]:
            for block in filter(len, (block.without(self.held_out) for block in stream())):
                yield self._with_targets(self._tokenize(block))

        return Stream(blocks, self.args.seed)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if "word_starts" not in getattr(test_dataset, "column_names", ()):
            test_dataset = self.prepare(test_dataset)
        fixed_noise = self._with_targets(test_dataset).add_column("epoch", [-1] * len(test_dataset))
        return super().get_test_dataloader(fixed_noise)

    # Scores.

    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> tuple[None, Any, Any]:
        with torch.no_grad(), self.compute_loss_context_manager():
            output = model(**self._prepare_inputs(inputs))
        return None, output.sentence_losses, output.token_counts

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        return {"loss": float(outputs.sum(dtype=np.float64) / labels.sum(dtype=np.float64))}

    def evaluation_loop(self, *args: Any, **options: Any) -> Any:
        output, prefix = super().evaluation_loop(*args, **options), options.get("metric_key_prefix", "eval")
        if prefix == "eval" and self.similarity:
            scores = self.score(self.similarity)
            output.metrics.update({f"eval_{name}": value for name, value in scores.items()})
            self._keep_if_best(scores)
        return output

    def score(self, task: Any) -> dict[str, float]:
        """The current weights' scores on labelled data, computed once and shared by every process."""
        with self._mixed_precision():
            scores = read_task(task).score(self._encoder()) if self.is_world_process_zero() else None
        return broadcast_object_list([scores])[0]

    def _keep_if_best(self, scores: dict[str, float]) -> None:
        (measure, value), best = next(iter(scores.items())), self.notes.get("best")
        if not best or value > (-math.inf if best["score"] is None or math.isnan(best["score"]) else best["score"]):
            self.notes["best"] = {"measure": measure, "score": value, "step": self.state.global_step}
            self.copies["best"] = self._snapshot()

    def before_training(self) -> None:
        self.notes.clear()
        if "anchor" in self.model.objectives:
            self.copies["start"] = self._snapshot()
        self.notes["first_evaluation"] = self.evaluate()
        self._record("before", self.notes["first_evaluation"])

    def after_training(self) -> None:
        step, history = self.state.global_step, self.state.log_history
        evaluations = {0: self.notes["first_evaluation"]} | {log["step"]: log for log in history if "eval_loss" in log}
        if self.args.load_best_model_at_end or step not in evaluations:
            evaluations[step] = self.evaluate()
        if self.similarity:
            self.model.load_state_dict(self.copies["best"])
            step = self.results["best_step"] = self.notes["best"]["step"]
        self._record("eval", evaluations[step])

        measure = self.notes["measure"] = self.notes["best"]["measure"] if self.similarity else "halves_mrr"
        scores = np.array([self.results[f"{when}_{measure}"] for when in ("before", "eval")], dtype=float)
        logger.info("%s: %.4f before training, %.4f after", measure, *scores)
        if self.similarity and step == 0:
            logger.warning("Training didn't help on the similarity data, so the starting weights are kept.")

    def _record(self, prefix: str, scores: dict[str, float]) -> None:
        """Put these scores and the label-free one in `results`, and the current weights' examples in `notes`."""
        kept = {k: v for k, v in scores.items() if k.startswith("eval_") and not k.endswith(("time", "second"))}
        self.results |= {name.replace("eval", prefix, 1): value for name, value in kept.items()}
        texts = self.held_out[:_MOST_HALVED].as_list()
        others = self.corpus[: max(0, examples.SEARCHED - len(texts))].as_list()
        with self._mixed_precision():
            self.results[f"{prefix}_halves_mrr"] = matching_halves(self._encoder(), texts)
            found = examples.nearest(self._encoder(), texts[: examples.SEARCHED], others)
            self.notes["neighbours_before" if prefix == "before" else "neighbours_after"] = found
            if prefix == "eval":
                self.notes["reconstructions"] = examples.restored(self.model, self.data_collator, texts)

    def _encoder(self) -> Encoder:
        shown = self.is_world_process_zero() and not self.args.disable_tqdm
        return Encoder(self.model, self.processing_class, progress=shown)

    def _snapshot(self) -> Weights:
        return {name: weight.to("cpu", copy=True) for name, weight in self.model.state_dict().items()}

    @contextmanager
    def _weights(self, weights: Weights | None) -> Iterator[None]:
        current = weights and self._snapshot()
        try:
            if weights:
                self.model.load_state_dict(weights)
            yield
        finally:
            if current:
                self.model.load_state_dict(current)

    @contextmanager
    def _mixed_precision(self) -> Iterator[None]:
        with self.accelerator.autocast(), self.compute_loss_context_manager():
            yield


def _apply_recipe(model: Any, args: TsdaeArguments, sentences: int) -> None:
    """Complete `args` for this model and corpus, and give the model its pooling and objectives."""
    tuned = model.config.embedder is not None
    args.follow(args.recipe_values(tuned))
    if args.length:
        args.follow({"num_train_epochs": recipes.epochs_for(sentences, args.length)})
    if not (args.decoder or args.bag):
        raise InputError("--decoder and --bag are both 0, which leaves nothing to learn. Give one of them a weight.")
    set_seed(args.seed)
    if tuned and args.recipe == "paper":
        model.drop_embedder()
    model.set_pooling(args.pooling if "pooling" in args.given else model.config.pooling or args.pooling)
    weights = {"decoder": args.decoder, "bag": args.bag, "anchor": args.anchor}
    model.set_objectives(weights, tie_decoder=False if args.untie_decoder else None)
