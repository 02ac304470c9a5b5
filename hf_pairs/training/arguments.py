"""`TrainingArguments` with our flags, checked and completed by a recipe."""

import math
import os
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from transformers import SchedulerType, TrainingArguments

from hf_pairs.batching.noise import NOISES
from hf_pairs.errors import InputError
from hf_pairs.metrics.decisions import ThresholdRule
from hf_pairs.models import pair_classifier, tsdae
from hf_pairs.training import recipes
from hf_pairs.training.folders import new_run_folder
from hf_pairs.training.options import Options, PairOptions, TsdaeOptions

Range = tuple[float, float]  # the lowest value allowed, and the lowest one that is too high

_COUNT, _AMOUNT, _SHARE = (1, math.inf), (0, math.inf), (0, 1)


@dataclass
class Arguments(Options, TrainingArguments):
    """`given` holds the flags that were not left to the recipe."""

    VERB: ClassVar[str]
    CHOICES: ClassVar[dict[str, Any]] = {}
    RANGES: ClassVar[dict[str, Range]] = {
        **dict.fromkeys(("max_train_samples", "early_stopping_patience", "gradient_accumulation_steps"), _COUNT),
        **dict.fromkeys(("per_device_train_batch_size", "per_device_eval_batch_size", "max_seq_length"), _COUNT),
        **dict.fromkeys(("learning_rate", "num_train_epochs", "weight_decay", "freeze_layers", "seed"), _AMOUNT),
        "dropout": _SHARE,
    }

    def __post_init__(self) -> None:
        self.given = {field.name for field in fields(self) if getattr(self, field.name, None) is not None}
        self.check()
        self.follow(self.recipe_values())
        self._schedule_evaluation_and_saving()
        self.use_cpu: bool = self.use_cpu or not torch.accelerator.is_available()
        if self.fp16 and self.use_cpu:
            raise InputError("--fp16 needs a GPU, and this run is on the CPU. Use --bf16, or leave the flag out.")
        if self.fast_gpu and torch.cuda.is_available() and not (self.use_cpu or self.fp16 or "bf16" in self.given):
            self.bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
            self.fp16: bool = not self.bf16
        self.bf16 = bool(self.bf16)
        # The collator reads columns that the model doesn't; the filter would hide a NaN, and wait for the GPU.
        self.remove_unused_columns = self.logging_nan_inf_filter = False
        self.average_tokens_across_devices = True
        self.ddp_find_unused_parameters: bool = self.ddp_find_unused_parameters is not False
        if self.early_stopping_patience:
            self.restore_callback_states_from_checkpoint = True
        try:
            super().__post_init__()
        except ValueError as error:
            raise InputError(str(error)) from error
        # Dispatching would slice a packed batch by rows, apart from its labels.
        self.accelerator_config.dispatch_batches = False
        if int(os.environ.get("WORLD_SIZE", 1)) > self.world_size:
            raise InputError(
                f"{os.environ['WORLD_SIZE']} processes were launched but are not connected, so each would train alone. "
                "Start them with `accelerate launch --multi_gpu --num_processes N`."
            )
        if "output_dir" not in self.given:
            self.output_dir = new_run_folder(self.VERB)

    @classmethod
    def of(cls, args: Any) -> Self:
        """From None, or from stock arguments: those of their values that differ from the defaults count as given."""
        if isinstance(args, cls):
            return args
        if args is None:
            return cls()
        plain = TrainingArguments(use_cpu=args.use_cpu)
        names = [field.name for field in fields(TrainingArguments) if field.init and field.default is not MISSING]
        return cls(**{name: getattr(args, name) for name in names if getattr(args, name) != getattr(plain, name)})

    @property
    def repository(self) -> str:
        return self.hub_model_id or Path(str(self.output_dir)).resolve().name

    def recipe_values(self) -> recipes.Recipe:
        raise NotImplementedError

    def follow(self, recipe: recipes.Recipe) -> None:
        for name, value in recipe.items():
            if name not in self.given:
                setattr(self, name, SchedulerType(value) if name == "lr_scheduler_type" else value)

    def check(self) -> None:
        for name, choices in self.CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"--{name} is {value!r}. Expected one of {', '.join(choices)}.")
        for name, (low, high) in self.RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value < high:
                bound = f" and below {high}" if high < math.inf else ""
                raise InputError(f"--{name} is {value}. Expected {low} or more{bound}.")
        if self.dataset_name and self.train_file:
            raise InputError("Both --dataset_name and --train_file are given. Keep one.")
        for name in ("label_smoothing_factor", "auto_find_batch_size", "fp16_full_eval", "bf16_full_eval"):
            if getattr(self, name):
                raise InputError(f"--{name} is a Trainer flag that hf_pairs doesn't support. Leave it out.")

    def _schedule_evaluation_and_saving(self) -> None:
        self.load_best_model_at_end: bool = self.load_best_model_at_end or bool(self.early_stopping_patience)
        in_steps = self.eval_steps is not None or (self.load_best_model_at_end and "save_steps" in self.given)
        if self.eval_strategy is None:
            self.eval_strategy = "steps" if in_steps else "epoch" if self.load_best_model_at_end else "no"
        if self.eval_strategy == "steps" and self.load_best_model_at_end:
            self.eval_steps: float | None = self.eval_steps or self.save_steps or self.logging_steps
        self.saves_by_clock = not ({"save_strategy", "save_steps"} & self.given or self.load_best_model_at_end)
        if self.save_strategy is None:
            usual = "no" if self.saves_by_clock else "steps"
            self.save_strategy = self.eval_strategy if self.load_best_model_at_end else usual
        self.save_steps = self.save_steps or (self.eval_steps if self.load_best_model_at_end else None) or 500

    def __getstate__(self) -> dict[str, Any]:
        """Trainer pickles its arguments into every checkpoint, where the token must not go."""
        return self.__dict__ | {"hub_token": None}


@dataclass
class TsdaeArguments(TsdaeOptions, Arguments):
    VERB = "tsdae"
    CHOICES = {
        "recipe": tuple(recipes.TSDAE_RECIPES),
        "pooling": tsdae.POOLINGS,
        "noise": NOISES,
        "word_boundaries": ("plain", "treebank"),
    }
    RANGES = Arguments.RANGES | {
        **dict.fromkeys(("decoder", "bag", "anchor", "head_lr_scale"), _AMOUNT),
        **dict.fromkeys(("noise_ratio", "neighbours"), _SHARE),
    }

    def recipe_values(self, tuned_embedder: bool = False) -> recipes.Recipe:
        name = self.recipe if "recipe" in self.given else "fast" if tuned_embedder else "default"
        overlay = recipes.TUNED_EMBEDDER if tuned_embedder and name != "paper" else {}
        return {"recipe": name} | recipes.TSDAE_RECIPES[str(name)] | overlay

    def check(self) -> None:
        super().check()
        if self.streaming and (self.max_steps <= 0 or self.max_train_samples):
            raise InputError(
                "--streaming doesn't know the corpus's size. Give --max_steps, and no --max_train_samples."
            )


@dataclass
class PairArguments(PairOptions, Arguments):
    VERB = "pair-cls"
    CHOICES = {
        "pooling": pair_classifier.POOLINGS,
        "task": ("classification", "regression"),
        "class_weights": ("balanced", "none"),
    }
    RANGES = Arguments.RANGES | {"average_decay": _SHARE}

    def recipe_values(self) -> recipes.Recipe:
        # Choosing a checkpoint by its score means keeping those very weights.
        chosen = {"average_decay": 0.0} if self.load_best_model_at_end or self.early_stopping_patience else {}
        return recipes.PAIR_RECIPE | (recipes.FROZEN_ENCODER if self.freeze_encoder else {}) | chosen

    def check(self) -> None:
        super().check()
        if self.threshold is not None:
            ThresholdRule.parse(self.threshold)
        if self.average_decay and (self.load_best_model_at_end or self.early_stopping_patience):
            raise InputError("--average_decay keeps the averaged weights, and can't also keep the best checkpoint's.")
