"""What both trainers add to `Trainer`: safe defaults, exact evaluation and speed. The loop is the stock one."""

import logging
import math
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor, nn
from torch.utils import data as torch_data
from transformers import (
    EarlyStoppingCallback,
    EvalPrediction,
    IntervalStrategy,
    PreTrainedTokenizerBase,
    PrinterCallback,
    set_seed,
)
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK
from transformers.trainer_utils import EvalLoopOutput, TrainOutput

from hf_pairs.batching.epochs import EpochDataset, EpochSampler
from hf_pairs.data.reading import Source
from hf_pairs.errors import InputError, Interrupted, setting
from hf_pairs.metrics.scores import Scores
from hf_pairs.models.base import PackedModel
from hf_pairs.reports.run import Settings
from hf_pairs.training import folders
from hf_pairs.training.arguments import Arguments
from hf_pairs.training.callbacks import DivergenceCheck, Progress, diverged
from hf_pairs.training.graphs import ReplayedStep, should_replay
from hf_pairs.training.layers import ready_model, uses_cpu_bf16
from hf_pairs.training.memory import advice_when_out_of_memory, reusing_freed_memory
from hf_pairs.training.processes import JoinCheck, undo_evaluation_wrapping
from hf_pairs.training.saving import SavingTrainer, stopped_when_finished

logger = logging.getLogger(__name__)

_EVALUATIONS = 4
_FEWEST_STEPS_BETWEEN_EVALUATIONS = 100
_WORKERS_FOR_REPLAYS = 2
_SETTINGS = (
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "num_train_epochs", "max_steps", "freeze_layers"),
    *("optim", "weight_decay", "max_grad_norm", "adam_beta1", "adam_beta2", "dropout", "seed", "data_seed"),
)

Inputs = dict[str, object]  # a collator's batch


class PackedTrainer(SavingTrainer):
    """A `Trainer` for packed batches, in which each example counts once however it is batched.

    Args:
        model: The model to train, with its head or objectives in place.
        args: The trainer's own arguments, completed by the recipe.
        tokenizer: The model's tokenizer.
        **options: The other arguments of `Trainer`.
    """

    def __init__(
        self, model: PackedModel, args: Arguments, tokenizer: PreTrainedTokenizerBase, **options: object
    ) -> None:
        _use_one_gpu(args)
        self.replays = should_replay(model, args)
        if self.replays and args.device.type == "cuda":
            _prepare_batches_ahead(args)
        ready_model(model, tokenizer, args)
        super().__init__(model, args, processing_class=tokenizer, **options)

        self.replayed_step: ReplayedStep[tuple[Inputs, Tensor | None]] | None = None
        self.cpu_bf16 = uses_cpu_bf16(model, args)
        self._users_metrics = options.get("compute_metrics")
        self.compute_metrics = self._all_metrics
        self._install_callbacks()

    def _install_callbacks(self) -> None:
        self.remove_callback(PrinterCallback)
        self.remove_callback(DEFAULT_PROGRESS_CALLBACK)
        self.add_callback(Progress())
        self.add_callback(DivergenceCheck())
        if self.args.early_stopping_patience:
            self.add_callback(EarlyStoppingCallback(self.args.early_stopping_patience))
        has_sharded_gradients = self.is_fsdp_enabled or self.is_deepspeed_enabled
        if self.args.world_size > 1 and not has_sharded_gradients:
            self.add_callback(JoinCheck(self.model))

    # What each trainer supplies.

    def prepare(self, data: Source) -> Dataset:
        """Read and tokenise `data`."""
        raise NotImplementedError

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> Scores:
        """Return the scores, `loss` among them, for the `outputs` and `labels` that `prediction_step` gave."""
        raise NotImplementedError

    def before_training(self) -> None:
        """Do what comes before the first step, and not again on resuming."""

    def after_training(self) -> None:
        """Settle the final weights, and fill in `results` and `evidence`."""

    def settings(self) -> Settings:
        """Return the resolved recipe."""
        args = self.args
        values = {
            "batch_size": self.get_total_train_batch_size(args),
            "max_seq_length": self.model.config.max_seq_length,
        }
        for name in _SETTINGS:
            value = getattr(args, name)
            values[name] = getattr(value, "value", value)  # an enum's name for itself
        del values["num_train_epochs" if args.max_steps > 0 else "max_steps"]
        return {name: value for name, value in values.items() if value is not None}

    # Training.

    @property
    def precision(self) -> str:
        """What the steps compute in: fp32, bf16 or fp16."""
        if self.cpu_bf16:
            return "bf16"
        mixed = self.accelerator.mixed_precision
        return "fp32" if mixed == "no" else mixed

    @property
    def spares_memory(self) -> bool:
        """Whether the run is so large that memory on a CPU matters more than the last of its speed."""
        return False

    @property
    def shows_progress(self) -> bool:
        """Whether this process draws bars."""
        return self.is_world_process_zero() and not self.args.disable_tqdm

    def planned_steps(self, examples: int) -> int:
        """Return the number of updates in a run on this many `examples`."""
        if self.args.max_steps > 0:
            return self.args.max_steps
        per_epoch = math.ceil(examples / self.get_total_train_batch_size(self.args))
        return math.ceil(per_epoch * self.args.num_train_epochs)

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **options: object) -> TrainOutput:
        """Train the model, and score it. `save_model` then exports it.

        Args:
            resume_from_checkpoint: A checkpoint's folder, or `last` or True for the newest whole one.
            **options: The other arguments of `Trainer.train`.

        Raises:
            Interrupted: At Ctrl-C or SIGTERM, once a checkpoint is saved, or after the last step, the model.
        """
        folder = self.output_folder
        with folders.claimed(folder, self.args.should_save), self.signals.caught():
            checkpoint = self._open_run(resume_from_checkpoint or self.args.resume_from_checkpoint)
            self._plan()
            with advice_when_out_of_memory(), reusing_freed_memory(self.args.use_cpu, self.spares_memory):
                if not checkpoint:
                    self.before_training()
                output = self._take_steps(checkpoint, **options)
                self.after_training()
            if not np.isfinite(np.array(self.results["eval_loss"], dtype=float)):
                raise diverged("the validation loss", self.state.global_step)
            if any(gather_object([self.signals.received])):
                self._export(folder)
                raise stopped_when_finished(folder)
        return output

    def _plan(self) -> None:
        args = self.args
        steps = self.planned_steps(len(self.train_dataset))
        if args.eval_strategy == "no" and self.eval_dataset is not None:
            interval = max(math.ceil(steps / _EVALUATIONS), _FEWEST_STEPS_BETWEEN_EVALUATIONS)
            args.fill(eval_strategy=IntervalStrategy.STEPS, eval_steps=interval)
        logger.info("Recipe: %s", ", ".join(f"{name} {value}" for name, value in self.settings().items()))
        logger.info("Training for %d steps on %s, in %s", steps, args.device.type, self.precision)

    def _take_steps(self, checkpoint: Path | None, **options: object) -> TrainOutput:
        undo_evaluation_wrapping(self)
        set_seed(self.args.seed + self.args.process_index)  # or every process would draw the same dropout
        with self._rotating_own_checkpoints():
            output = super().train(checkpoint and str(checkpoint), **options)
        if self.guard.stopped:
            raise Interrupted(f"Stopped at step {self.state.global_step}, with a checkpoint in {self.output_folder}.")
        self._check_weights()
        self.results.update(output.metrics)
        del self.results["total_flos"]
        return output

    def get_batch_samples(self, *args: object, **options: object) -> tuple[list[Inputs], Tensor | None]:
        """Return an update's batches and their count of targets."""
        if self.state.global_step >= self.state.max_steps:  # resumed after the last step, Trainer would take one more
            self.control.should_training_stop = True
            return [], None
        return super().get_batch_samples(*args, **options)

    def training_step(self, model: nn.Module, inputs: Inputs, num_items_in_batch: Tensor | None = None) -> Tensor:
        """Take `Trainer`'s step, eagerly or as a replay."""
        eager = super().training_step
        if not self.replays:
            return eager(model, inputs, num_items_in_batch)
        if self.replayed_step is None:
            self.replayed_step = ReplayedStep(lambda batch: eager(model, *batch), model)
        return self.replayed_step((inputs, num_items_in_batch))

    def autocast_smart_context_manager(self, cache_enabled: bool | None = True) -> AbstractContextManager[object]:
        """Compute in bf16 on a CPU that is faster with it. Accelerate applies any other precision."""
        if self.cpu_bf16:
            return torch.autocast("cpu", torch.bfloat16)
        return super().autocast_smart_context_manager(cache_enabled)

    def floating_point_ops(self, inputs: Inputs) -> int:
        """Return 0. The stock estimate is wrong for packed rows, and counts the parameters anew at each step."""
        return 0

    # Batches.

    def training_examples(self) -> torch_data.Dataset:
        """Return the examples that the loader draws from."""
        return EpochDataset(self.train_dataset)

    def get_train_dataloader(self) -> torch_data.DataLoader:
        """Return the loader of training batches."""
        examples = self.training_examples()
        return self._get_dataloader(examples, "Training", self._train_batch_size, self._sampler, True)

    def get_eval_dataloader(self, eval_dataset: Source | None = None) -> torch_data.DataLoader:
        """Return the loader for `eval_dataset`, or else for the validation data."""
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        if data is None:
            raise InputError(
                "This run cross-validates and holds no data out. Its scores are in `trainer.results`. "
                f"Pass data to evaluate on, or train with {setting('folds', 0)}."
            )
        return self.get_test_dataloader(data)

    def get_test_dataloader(self, test_dataset: Source) -> torch_data.DataLoader:
        """Return the loader for `test_dataset`, which keeps its order."""
        examples = self._evaluation_examples(test_dataset).with_format("numpy")
        return self._get_dataloader(examples, "Evaluation", self.args.eval_batch_size)

    def _evaluation_examples(self, data: Source) -> Dataset:
        is_prepared = isinstance(data, Dataset) and {"input_ids", "truncated"} <= set(data.column_names)
        return data if is_prepared else self.prepare(data)

    def _sampler(self, examples: EpochDataset) -> EpochSampler:
        args = self.args
        seed = args.seed if args.data_seed is None else args.data_seed
        if args.train_sampling_strategy == "sequential":
            seed = None
        needs_fillers = args.world_size > 1 and not args.dataloader_drop_last
        multiple = args.train_batch_size * args.world_size if needs_fillers else 1
        return EpochSampler(len(examples), multiple, seed, lambda: int(self.state.epoch or 0))

    def _get_dataloader(self, *args: object, **options: object) -> Any:  # one of Accelerate's wrappers
        loader = super()._get_dataloader(*args, **options)
        self.signals.shield(loader.base_dataloader)
        return loader

    # Evaluation.

    def evaluation_loop(self, *args: object, **options: object) -> EvalLoopOutput:
        """Run `Trainer`'s loop, and leave training's random numbers as they were."""
        options["prediction_loss_only"] = False
        with torch.random.fork_rng(devices=[]):  # a loader draws a seed, which would shift the dropout that follows
            return super().evaluation_loop(*args, **options)

    def _all_metrics(self, prediction: EvalPrediction) -> Scores:
        """From one value an example, so that the loss too counts each once, whatever the batches and processes."""
        scores = self.metrics(prediction.predictions, prediction.label_ids)
        if callable(self._users_metrics):
            scores |= self._users_metrics(prediction)
        return scores


def _use_one_gpu(args: Arguments) -> None:
    """DataParallel would split packed rows apart from their labels."""
    if args.n_gpu > 1:
        command = f"accelerate launch --multi_gpu --num_processes {args.n_gpu} -m hf_pairs {args.VERB} ..."
        logger.warning("Training on one of %d GPUs. To use them all:\n  %s", args.n_gpu, command)
        args.derive(_n_gpu=1)


def _prepare_batches_ahead(args: Arguments) -> None:
    """A replayed step is too quick for one process to keep fed."""
    args.accelerator_config.non_blocking = True
    is_streamed = getattr(args, "streaming", False)
    if not (args.dataloader_num_workers or is_streamed):
        args.derive(dataloader_num_workers=_WORKERS_FOR_REPLAYS)
