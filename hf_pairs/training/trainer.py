"""What both trainers add to `Trainer`: safe defaults, exact evaluation and speed. The loop is the stock one."""

import logging
import math
from contextlib import AbstractContextManager
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import EarlyStoppingCallback, IntervalStrategy, PrinterCallback, set_seed
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK

from hf_pairs.batching.epochs import EpochDataset, EpochSampler
from hf_pairs.errors import InputError, Interrupted, RunError
from hf_pairs.models.backbone import freeze_layers
from hf_pairs.models.base import load_tokenizer
from hf_pairs.models.kernels import set_dropout
from hf_pairs.training import folders
from hf_pairs.training.callbacks import DIVERGED, Guard, Progress
from hf_pairs.training.graphs import STEPS_THAT_REPAY_COMPILING, ReplayedStep, compile_layers
from hf_pairs.training.memory import advice_when_out_of_memory, reusing_freed_memory
from hf_pairs.training.saving import SavingTrainer

logger = logging.getLogger(__name__)

_NARROWEST_FOR_BF16 = 256  # below this hidden size, the casts cost a CPU more than the matrix products save
_FEWEST_STEPS_BETWEEN_EVALUATIONS = 100
_SETTINGS = (
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "num_train_epochs", "max_steps", "freeze_layers"),
    *("optim", "weight_decay", "max_grad_norm", "adam_beta1", "adam_beta2", "dropout", "seed", "data_seed"),
)


class PackedTrainer(SavingTrainer):
    def __init__(self, model: Any, args: Any, processing_class: Any = None, **options: Any) -> None:
        if args.n_gpu > 1:
            command = f"accelerate launch --multi_gpu --num_processes {args.n_gpu} -m hf_pairs {args.VERB} ..."
            logger.warning("Training on one of %d GPUs. To use them all:\n  %s", args.n_gpu, command)
            args._n_gpu = 1  # DataParallel would split packed rows apart from their labels
        self.replays = args.fast_gpu and args.world_size == 1
        if self.replays and args.device.type == "cuda":
            args.accelerator_config.non_blocking = True
            args.dataloader_num_workers = args.dataloader_num_workers or (0 if getattr(args, "streaming", False) else 2)
        tokenizer = processing_class or getattr(options.get("data_collator"), "tokenizer", None)
        tokenizer = tokenizer or load_tokenizer(model.name_or_path or model.encoder.name_or_path)
        if len(tokenizer) > (known := len(model.get_input_embeddings().weight)):
            raise InputError(
                f"The tokenizer has {len(tokenizer)} tokens and the model {known}. Call `resize_token_embeddings`."
            )
        # Trainer copies these from the tokenizer with a warning, unless they already match.
        model.config.update(
            {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
        )
        # Loaded weights lie in a file's memory map, where the kernels' rounding depends on their offsets.
        for weight in model.float().parameters():
            weight.data = weight.data.clone()
        super().__init__(model, args, processing_class=tokenizer, **options)

        self.replayed_step: ReplayedStep | None = None
        self.guard = Guard(self.accelerator)
        self._own_metrics, self.compute_metrics = options.get("compute_metrics"), self._all_metrics
        self.remove_callback(PrinterCallback)
        self.remove_callback(DEFAULT_PROGRESS_CALLBACK)
        self.add_callback(Progress())
        self.add_callback(self.guard)
        if args.early_stopping_patience:
            self.add_callback(EarlyStoppingCallback(args.early_stopping_patience))
        self.cpu_bf16 = (
            args.use_cpu
            and "bf16" not in args.given
            and model.encoder.config.hidden_size >= _NARROWEST_FOR_BF16
            and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
        )

    # What each trainer supplies.

    def prepare(self, data: Any) -> Any:
        """Any data that this trainer reads, as a tokenised `Dataset`."""
        raise NotImplementedError

    def metrics(self, outputs: Any, labels: Any) -> dict[str, float]:
        """The scores for what `prediction_step` returned, `loss` among them."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        args = self.args
        shared = {name: getattr(getattr(args, name), "value", getattr(args, name)) for name in _SETTINGS}
        if args.max_steps > 0:
            del shared["num_train_epochs"]
        batch = {
            "batch_size": self.get_total_train_batch_size(args),
            "max_seq_length": self.model.config.max_seq_length,
        }
        return {name: value for name, value in (batch | shared).items() if value not in (None, -1)}

    def before_training(self) -> None:
        """Runs once, and not again on resuming."""

    def after_training(self) -> None:
        """Settles the final weights and fills `results` and `notes`."""

    # Training.

    def apply_layer_options(self) -> None:
        args, encoder = self.args, self.model.encoder.base_model
        if args.dropout is not None:
            set_dropout(self.model, args.dropout)
        if args.freeze_layers is not None:
            if args.freeze_layers > (depth := encoder.config.num_hidden_layers):
                raise InputError(f"--freeze_layers is {args.freeze_layers}, but the model has {depth} layers.")
            if (frozen := freeze_layers(encoder, args.freeze_layers)) < args.freeze_layers:
                logger.info(
                    "Froze the embeddings and %d layers: the others share weights with layers that train.", frozen
                )

    def planned_steps(self, examples: int) -> int:
        per_epoch = math.ceil(examples / self.get_total_train_batch_size(self.args))
        return self.args.max_steps if self.args.max_steps > 0 else math.ceil(per_epoch * self.args.num_train_epochs)

    def train(self, resume_from_checkpoint: str | bool | None = None, **options: Any) -> Any:
        args, wanted = self.args, resume_from_checkpoint or self.args.resume_from_checkpoint
        checkpoint = folders.checkpoint_to_resume(args, wanted)
        folders.check_output_dir(args, resuming=bool(wanted))
        steps = self.planned_steps(len(self.train_dataset))
        if "eval_strategy" not in args.given and args.eval_strategy == "no":
            args.eval_strategy = IntervalStrategy.STEPS
            args.eval_steps = max(math.ceil(steps / 4), _FEWEST_STEPS_BETWEEN_EVALUATIONS)
        if checkpoint:
            self._restore_run(checkpoint)
        if len(set(gather_object([checkpoint and checkpoint.name]))) > 1:
            raise InputError(
                "The machines see different checkpoints. Put --output_dir on a file system that they share."
            )
        if args.should_save:
            folders.clear_checkpoints(args.output_dir, resuming=bool(wanted))
        precision = "bf16" if self.cpu_bf16 else self.accelerator.mixed_precision.replace("no", "fp32")
        logger.info("Recipe: %s", ", ".join(f"{name} {value}" for name, value in self.settings().items()))
        logger.info("Training for %d steps on %s, in %s", steps, args.device.type, precision)
        if self.replays and args.device.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING:
            compile_layers(self.model.encoder)

        with advice_when_out_of_memory(), reusing_freed_memory(args.use_cpu):
            if not checkpoint:
                self.copies.clear()
                self.before_training()
            # Accelerate 1.16 never wraps a model for DDP once it has been evaluated: each process would train alone.
            if self.model_wrapped is self.model and self.model.__dict__.pop("_is_accelerate_prepared", False):
                self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
            set_seed(args.seed + args.process_index)  # or every process would draw the same dropout
            with self.guard.catching_signals():
                output = super().train(checkpoint and str(checkpoint), **options)
            if self.guard.stopped:
                raise Interrupted(f"Stopped at step {self.state.global_step}, with a checkpoint in {args.output_dir}.")
            self._check_weights()
            self.results |= {name: value for name, value in output.metrics.items() if name != "total_flos"}
            self.after_training()
        if not math.isfinite(self.results["eval_loss"]):
            raise RunError(DIVERGED.format(what="the validation loss", step=self.state.global_step))
        return output

    def get_batch_samples(self, *args: Any, **options: Any) -> Any:
        if self.state.global_step >= self.state.max_steps:  # resumed after the last step, Trainer would take one more
            self.control.should_training_stop = True
            return [], None
        return super().get_batch_samples(*args, **options)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        eager = super().training_step
        if not self.replays:
            return eager(model, inputs, num_items_in_batch)
        self.replayed_step = self.replayed_step or ReplayedStep(lambda batch: eager(model, *batch), model)
        return self.replayed_step((inputs, num_items_in_batch))

    def autocast_smart_context_manager(self, cache_enabled: bool | None = True) -> AbstractContextManager[Any]:
        if self.cpu_bf16:
            return torch.autocast("cpu", torch.bfloat16)
        return super().autocast_smart_context_manager(cache_enabled)

    def floating_point_ops(self, inputs: Any) -> int:
        """The stock estimate is wrong for packed rows, and counts the parameters anew at each step."""
        return 0

    def training_examples(self) -> Any:
        return EpochDataset(self.train_dataset)

    def get_train_dataloader(self) -> Any:
        args = self.args

        def sampler(examples: Any) -> EpochSampler:
            seed = args.seed if args.data_seed is None else args.data_seed
            fill = args.world_size > 1 and not args.dataloader_drop_last
            step = args.train_batch_size * args.world_size if fill else 1
            in_order = args.train_sampling_strategy == "sequential"
            return EpochSampler(len(examples), step, None if in_order else seed, lambda: int(self.state.epoch or 0))

        return self._get_dataloader(self.training_examples(), "Training", self._train_batch_size, sampler, True)

    # Evaluation.

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        return self.get_test_dataloader(self.eval_dataset if eval_dataset is None else eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """Always in input order."""
        if not {"input_ids", "truncated"} <= set(getattr(test_dataset, "column_names", ())):
            test_dataset = self.prepare(test_dataset)
        return self._get_dataloader(test_dataset.with_format("numpy"), "Evaluation", self.args.eval_batch_size)

    def evaluation_loop(self, *args: Any, **options: Any) -> Any:
        with torch.random.fork_rng(devices=[]):  # a loader draws a seed, which would shift the dropout that follows
            return super().evaluation_loop(*args, **options | {"prediction_loss_only": False})

    def _all_metrics(self, prediction: Any) -> dict[str, float]:
        """From one value an example, so that the loss too counts each once, whatever the batches and processes."""
        own = self._own_metrics(prediction) if self._own_metrics else {}
        return self.metrics(prediction.predictions, prediction.label_ids) | own
