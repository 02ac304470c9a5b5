"""Scoring an encoder before, during and after training, and settling which weights it ends with."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from datasets import Dataset
from torch import Tensor, nn
from transformers.trainer_utils import EvalLoopOutput

from hf_pairs.data.reading import Source
from hf_pairs.evaluation.halves import matching_halves
from hf_pairs.evaluation.tasks import Task
from hf_pairs.inference.encoder import Encoder
from hf_pairs.metrics.scores import Scores
from hf_pairs.reports.run import EncoderEvidence
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.callbacks import without_timings
from hf_pairs.training.state import StepScore
from hf_pairs.training.trainer import Inputs, PackedTrainer
from hf_pairs.training.tsdae import examples, targets
from hf_pairs.training.tsdae.check import Check
from hf_pairs.training.tsdae.corpus import Corpus
from hf_pairs.training.tsdae.lessons import Lesson
from hf_pairs.training.tsdae.outcome import Outcome, safest_outcome
from hf_pairs.training.tsdae.splits import TsdaeSplits
from hf_pairs.training.tsdae.weights import blended, snapshot

logger = logging.getLogger(__name__)

_MOST_HALVED = 500
_HELPED = "Training helped on the similarity data."
_DID_NOT_HELP = "Training didn't help on the similarity data, so the starting weights are kept."


class JudgingTrainer(PackedTrainer):
    """The half of `TsdaeTrainer` that scores.

    Attributes:
        splits: The run's data.
        lessons: What `duplicates` found in it with the starting weights.
    """

    args: TsdaeArguments
    splits: TsdaeSplits
    lessons: list[Lesson]

    def prepare(self, data: Source | Corpus) -> Dataset:
        """Read and tokenise the texts in `data`."""
        raise NotImplementedError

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
        if targets.needs_start(self.model.targets) or self.args.blend != 1 or self._check_decides:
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
