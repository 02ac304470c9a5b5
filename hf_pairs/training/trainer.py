"""What both trainers add to `Trainer`: safe defaults, exact resumption, speed and export. The loop is the stock one."""

import json
import logging
import math
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from safetensors.torch import load_file, save_file
from transformers import EarlyStoppingCallback, IntervalStrategy, PrinterCallback, Trainer, set_seed
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK

from hf_pairs.data.epochs import EpochSampler, Visits
from hf_pairs.data.writing import whole_file, write_json
from hf_pairs.errors import InputError, Interrupted, RunError
from hf_pairs.models.backbone import freeze_layers
from hf_pairs.models.base import load_tokenizer
from hf_pairs.models.kernels import set_dropout
from hf_pairs.publishing import hub
from hf_pairs.publishing.card import model_card
from hf_pairs.publishing.export import export, staging
from hf_pairs.reports.page import render_report
from hf_pairs.training import folders
from hf_pairs.training.callbacks import DIVERGED, Guard, Progress
from hf_pairs.training.graphs import STEPS_THAT_REPAY_COMPILING, ReplayedStep, compile_layers
from hf_pairs.training.memory import advice_when_out_of_memory, reusing_freed_memory

logger = logging.getLogger(__name__)

Weights = dict[str, torch.Tensor]

_NARROWEST_FOR_BF16 = 256  # below this hidden size, the casts cost a CPU more than the matrix products save
_FEWEST_STEPS_BETWEEN_EVALUATIONS = 100
_SETTINGS = (
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "num_train_epochs", "max_steps", "freeze_layers"),
    *("optim", "weight_decay", "max_grad_norm", "adam_beta1", "adam_beta2", "dropout", "seed", "data_seed"),
)


class PackedTrainer(Trainer):
    """`results` holds the run's figures, `notes` what the report shows, and `copies` any other versions of the weights.

    All three are saved in each checkpoint.
    """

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

        self.results: dict[str, Any] = {}
        self.notes: dict[str, Any] = {}
        self.copies: dict[str, Weights] = {}
        self.replayed_step: ReplayedStep | None = None
        self._exported: set[Path] = set()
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
        """The resolved recipe: all that a resumed run must share, apart from the data."""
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

    def write_extras(self, folder: Path) -> None:
        """Adds any other files to the output."""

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
        return Visits(self.train_dataset)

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

    # Saving.

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Export the model in its stock format, with its card, results and report."""
        if _internal_call:
            super().save_model(output_dir, _internal_call)
            return
        folder = Path(output_dir or self.args.output_dir)
        self._check_weights()
        if self.args.should_save:
            if (folder / "config.json").exists() and not (self.args.overwrite_output_dir or folder in self._exported):
                raise InputError(f"{folder} already has a model. Choose another folder, or set overwrite_output_dir.")
            self._exported.add(folder)
            with staging(folder, (folders.REPORT, folders.PREDICTIONS)) as stage:
                export(self.model, self.processing_class, stage)
                card = model_card(self.model.config, self.settings(), self.results, self.args.hub_model_id)
                (stage / "README.md").write_text(card, encoding="utf-8")
                write_json(stage / folders.RESULTS, self.results)
                run = {"settings": self.settings(), "results": self.results, "history": self.state.log_history}
                if "train_runtime" in self.results:
                    (stage / folders.REPORT).write_text(
                        render_report(self.args.VERB, run | self.notes), encoding="utf-8"
                    )
                self.write_extras(stage)
            logger.info("Saved the model in %s", folder)
        if self.args.push_to_hub and self.is_world_process_zero():
            self._push(folder)

    def push_to_hub(self, **_: Any) -> None:
        """Export the model and upload it."""
        self.save_model()
        if not self.args.push_to_hub and self.is_world_process_zero():
            self._push(Path(self.args.output_dir))

    def init_hf_repo(self, token: str | None = None) -> None:
        """Only check the credentials: nothing is created on the Hub until the model is finished."""
        hub.resolve_repository(self.args.hub_model_id or Path(self.args.output_dir).resolve().name, self.args.hub_token)

    def _push(self, folder: Path) -> None:
        args = self.args
        hub.push(
            folder, args.hub_model_id or folder.resolve().name, args.hub_private_repo, args.hub_token, args.hub_revision
        )

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Checkpoints stay on this machine."""

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._check_weights()  # or a ruined checkpoint would push the good ones out
        if self.args.should_save:
            folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
            (folder / folders.TRAINER_STATE).unlink(missing_ok=True)
            with whole_file(folder / folders.RUN_WEIGHTS) as path:
                save_file({f"{k}/{name}": w for k, copy in self.copies.items() for name, w in copy.items()}, path)
            write_json(
                folder / folders.RUN_NOTES, {"identity": self._identity(), "results": self.results, "notes": self.notes}
            )
        super()._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()  # the Trainer's state comes next, and marks the checkpoint as whole

    def _identity(self) -> dict[str, Any]:
        start = {"model_name_or_path": self.args.model_name_or_path, "processes": self.args.world_size}
        return self.settings() | start | {"data": self.data_digest}

    def _restore_run(self, checkpoint: Path) -> None:
        saved, now = json.loads((checkpoint / folders.RUN_NOTES).read_bytes()), self._identity()
        was = saved["identity"]
        if changed := [f"{k} was {was.get(k)} and is {now.get(k)}" for k in was | now if was.get(k) != now.get(k)]:
            raise InputError(
                f"{checkpoint} is from a run with other data or settings: {'; '.join(changed)}. "
                "Resume with that run's files and flags, or start a new run."
            )
        self.results, self.notes = saved["results"] | self.results, saved["notes"]
        self.copies.clear()
        for key, weight in load_file(checkpoint / folders.RUN_WEIGHTS).items():
            copy, _, name = key.partition("/")
            self.copies.setdefault(copy, {})[name] = weight.clone()
        logger.info("Resuming from %s", checkpoint)

    def _check_weights(self) -> None:
        if not torch.nn.utils.get_total_norm(self.model.parameters()).isfinite():
            raise RunError(DIVERGED.format(what="a weight", step=self.state.global_step))
