"""`TrainingArguments` with our flags, checked and completed by a recipe."""

import copy
import logging
import math
import os
from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import torch
from accelerate.utils import broadcast_object_list
from transformers import TrainingArguments

from hf_pairs.batching.noise import NOISES
from hf_pairs.errors import InputError, setting
from hf_pairs.inference.gloo import outlast_gloo_threads
from hf_pairs.metrics.decisions import ThresholdRule
from hf_pairs.models import pair_classifier, sentence_encoder
from hf_pairs.models.objectives import OBJECTIVES
from hf_pairs.training.checkpoints import means_last
from hf_pairs.training.options import Options, PairOptions, TsdaeOptions
from hf_pairs.training.pairs import recipes as pair_recipes
from hf_pairs.training.recipes import Recipe
from hf_pairs.training.tsdae import recipes as tsdae_recipes

logger = logging.getLogger(__name__)


class Range(NamedTuple):
    """The `lowest` value allowed, and the lowest that is `too_high`."""

    lowest: float
    too_high: float = math.inf


_COUNT = Range(1)
_AMOUNT = Range(0)
_SHARE = Range(0, 1)
_UNSUPPORTED = ("label_smoothing_factor", "auto_find_batch_size", "fp16_full_eval", "bf16_full_eval")
_STOCK_SAVE_STEPS = 500


@dataclass
class Arguments(Options, TrainingArguments):
    """What both trainers' arguments share.

    A value is *given* if the user passed or assigned it. Only the others are filled in, by the recipe or from the
    machine. A trainer completes a copy of its own, so the user's object never changes.
    """

    VERB: ClassVar[str]
    LISTS: ClassVar[tuple[str, ...]] = ("train_file", "validation_file", "test_file", "text_columns")
    CHOICES: ClassVar[dict[str, Collection[str]]] = {}
    RANGES: ClassVar[dict[str, Range]] = {
        "max_train_samples": _COUNT,
        "early_stopping_patience": _COUNT,
        "gradient_accumulation_steps": _COUNT,
        "per_device_train_batch_size": _COUNT,
        "per_device_eval_batch_size": _COUNT,
        "max_seq_length": _COUNT,
        "learning_rate": _AMOUNT,
        "num_train_epochs": _AMOUNT,
        "weight_decay": _AMOUNT,
        "freeze_layers": _AMOUNT,
        "seed": _AMOUNT,
        "dropout": _SHARE,
    }

    def __post_init__(self) -> None:
        given = _values(self, type(self))
        self._wrap_lone_values()
        self.check()
        self.derive(**_left_out(asdict(self._usual_recipe()), given))
        self._schedule_evaluation_and_saving()
        self._choose_precision()
        self._complete_stock_arguments()
        if given["output_dir"] is None:
            self.output_dir = _new_run_folder(self.VERB)
        self._given = given

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in vars(self).get("_given", ()):
            self._given[name] = value

    def __getstate__(self) -> dict[str, object]:
        """Trainer pickles its arguments into every checkpoint, where the token must not go."""
        no_token = {"hub_token": None}
        return vars(self) | no_token | {"_given": self._given | no_token}

    @classmethod
    def of(cls, args: TrainingArguments | None) -> Self:
        """Return new arguments with what the user gave in `args`.

        Stock arguments don't record which values were passed, so all of theirs count as given.
        """
        if args is None:
            return cls()
        if isinstance(args, cls):
            values = args._given | {"output_dir": args.output_dir}
        else:
            logger.info("Stock TrainingArguments replace the recipe's optimiser settings; %s keeps them.", cls.__name__)
            values = _values(args, TrainingArguments)
        values["accelerator_config"] = copy.deepcopy(args.accelerator_config)
        return cls(**values)  # type: ignore[arg-type]

    def is_given(self, name: str) -> bool:
        """Return whether the user gave the flag `name`, which must be one whose default is None."""
        return self._given[name] is not None

    def derive(self, **values: object) -> None:
        """Set flags to `values` that follow from the run, without their counting as given."""
        self.__dict__.update(values)

    def fill(self, **values: object) -> None:
        """Set those flags among `values` that the user left out."""
        self.derive(**_left_out(values, self._given))

    @property
    def repository(self) -> str:
        """The name of the model on the Hub."""
        return self.hub_model_id or Path(str(self.output_dir)).resolve().name

    @property
    def keeps_best(self) -> bool:
        """Whether the run ends on its best checkpoint."""
        return bool(self.load_best_model_at_end or self.early_stopping_patience)

    @property
    def input_patterns(self) -> list[str]:
        """The paths and globs that the run reads its data from."""
        files = [self.train_file, self.validation_file, self.test_file]
        patterns = [pattern for group in files for pattern in group or ()]
        return [*patterns, self.dataset_name] if self.dataset_name else patterns

    def check(self) -> None:
        """Raise `InputError` for a value that is out of range, or for flags that exclude each other."""
        for name, choices in self.CHOICES.items():
            value = getattr(self, name)
            if value is not None and value not in choices:
                raise InputError(f"{setting(name)} is {value!r}. Expected one of {', '.join(choices)}.")
        for name, (lowest, too_high) in self.RANGES.items():
            value = getattr(self, name)
            if value is not None and not lowest <= value < too_high:
                bound = f" and below {too_high}" if too_high < math.inf else ""
                raise InputError(f"{setting(name)} is {value}. Expected {lowest} or more{bound}.")
        for name in _UNSUPPORTED:
            if getattr(self, name):
                raise InputError(f"{setting(name)} is a Trainer setting that hf_pairs doesn't support. Leave it out.")
        if self.dataset_name and self.train_file:
            raise InputError(f"Both {setting('dataset_name')} and {setting('train_file')} are given. Keep one.")
        if means_last(self.resume_from_checkpoint) and self.output_dir is None:
            resume = setting("resume_from_checkpoint", "last")
            raise InputError(f"{resume} needs the {setting('output_dir')} of the run to resume.")

    def _usual_recipe(self) -> Recipe:
        """The recipe, as far as the flags alone settle it."""
        raise NotImplementedError

    def _wrap_lone_values(self) -> None:
        for name in self.LISTS:
            value = getattr(self, name)
            if isinstance(value, str | os.PathLike):
                setattr(self, name, [os.fspath(value)])

    def _schedule_evaluation_and_saving(self) -> None:
        self.load_best_model_at_end: bool = self.keeps_best
        self.saves_by_clock = self.save_strategy is None and self.save_steps is None and not self.keeps_best
        if self.keeps_best:
            self._save_at_each_evaluation()
        if self.eval_strategy is None:
            self.eval_strategy = "no" if self.eval_steps is None else "steps"
        if self.save_strategy is None:
            self.save_strategy = "no" if self.saves_by_clock else "steps"
        self.save_steps = self.save_steps or _STOCK_SAVE_STEPS

    def _save_at_each_evaluation(self) -> None:
        if self.eval_strategy is None:
            in_steps = self.eval_steps is not None or self.save_steps is not None
            self.eval_strategy = "steps" if in_steps else "epoch"
        if self.eval_strategy == "steps":
            self.eval_steps: float | None = self.eval_steps or self.save_steps or self.logging_steps
        self.save_strategy = self.save_strategy or self.eval_strategy
        self.save_steps = self.save_steps or self.eval_steps

    def _choose_precision(self) -> None:
        self.use_cpu: bool = self.use_cpu or not torch.accelerator.is_available()
        if self.fp16 and self.use_cpu:
            raise InputError(
                f"{setting('fp16', True)} needs a GPU, and this run is on the CPU. "
                f"Use {setting('bf16', True)}, or leave it out."
            )
        # `accelerate launch` sets "no" when it is told nothing.
        launcher_chose = os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no"
        is_open = self.bf16 is None and self.fp16 is None and not launcher_chose
        if is_open and torch.cuda.is_available() and not self.use_cpu:
            self.bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
            self.fp16 = not self.bf16
        self.bf16 = bool(self.bf16)
        self.fp16 = bool(self.fp16)

    def _complete_stock_arguments(self) -> None:
        self.remove_unused_columns = False  # the collator reads columns that the model doesn't
        self.logging_nan_inf_filter = False  # it would hide a NaN, and wait for the GPU at each step
        self.average_tokens_across_devices = True
        self.ddp_find_unused_parameters: bool = self.ddp_find_unused_parameters is not False
        if self.early_stopping_patience:
            self.restore_callback_states_from_checkpoint = True
        try:
            super().__post_init__()
        except ValueError as error:
            raise InputError(str(error)) from error
        self.accelerator_config.dispatch_batches = False  # it would slice packed rows apart from their labels

        if torch.distributed.is_available() and torch.distributed.is_initialized():
            outlast_gloo_threads()
        launched = int(os.environ.get("WORLD_SIZE", 1))
        if launched > self.world_size:
            raise InputError(
                f"{launched} processes were launched but are not connected, so each would train alone. "
                "Start them with `accelerate launch --multi_gpu --num_processes N`."
            )


@dataclass
class TsdaeArguments(TsdaeOptions, Arguments):
    """`TrainingArguments` with the flags of `hf-pairs tsdae`, which docs/tsdae.md describes.

    A value that you pass, or assign before the trainer is made, wins over the recipe.
    """

    VERB = "tsdae"
    LISTS = (*Arguments.LISTS, "labels")
    CHOICES = {
        "recipe": tuple(tsdae_recipes.RECIPES),
        "focus": tuple(tsdae_recipes.Focus),
        "pooling": sentence_encoder.POOLINGS,
        "noise": NOISES,
        "word_boundaries": ("plain", "treebank"),
    }
    RANGES = {
        **Arguments.RANGES,
        **dict.fromkeys(OBJECTIVES, _AMOUNT),
        "head_lr_scale": _AMOUNT,
        "noise_ratio": _SHARE,
        "neighbours": _SHARE,
    }

    @property
    def input_patterns(self) -> list[str]:
        """The paths and globs that the run reads its data from."""
        patterns = [*super().input_patterns, *(self.labels or ())]
        return [*patterns, self.similarity_file] if self.similarity_file else patterns

    def check(self) -> None:
        """Also refuse what a streamed corpus can't do, and answers that have no row to be about."""
        super().check()
        if self.blend is not None and not 0 <= self.blend <= 1:
            raise InputError(f"{setting('blend')} is {self.blend}. Expected 0 to 1.")
        for name in ("streaming", "split_sentences"):
            if self.labels and getattr(self, name):
                raise InputError(f"{setting('labels')} needs every row whole. Leave out {setting(name, True)}.")
        if self.streaming and (self.max_steps <= 0 or self.max_train_samples):
            raise InputError(
                f"{setting('streaming', True)} doesn't know the corpus's size. "
                f"Give {setting('max_steps')}, and no {setting('max_train_samples')}."
            )
        if self.streaming and self.dataloader_num_workers:
            raise InputError(
                f"{setting('streaming', True)} reads in the training process. "
                f"Leave out {setting('dataloader_num_workers')}."
            )

    def _usual_recipe(self) -> Recipe:
        return tsdae_recipes.choose_recipe(self.recipe, tuned_embedder=False)


@dataclass
class PairArguments(PairOptions, Arguments):
    """`TrainingArguments` with the flags of `hf-pairs pair-cls`, which docs/pairs.md describes.

    A value that you pass, or assign before the trainer is made, wins over the recipe.
    """

    VERB = "pair-cls"
    LISTS = (*Arguments.LISTS, "left", "right", "right_columns")
    CHOICES = {
        "architecture": ("cross", "siamese"),
        "pooling": dict.fromkeys((*pair_classifier.POOLINGS, *sentence_encoder.POOLINGS)),
        "task": ("classification", "regression"),
        "class_weights": ("balanced", "none"),
    }
    RANGES = Arguments.RANGES | {"average_decay": _SHARE}

    @property
    def input_patterns(self) -> list[str]:
        """The paths and globs that the run reads its data from."""
        return [*super().input_patterns, *(self.left or ()), *(self.right or ())]

    @property
    def evaluates_while_training(self) -> bool:
        """Whether the user asks for scores of held-out pairs before the run ends."""
        is_scheduled = self.eval_strategy != "no" if self.eval_strategy else self.eval_steps is not None
        return is_scheduled or self.eval_on_start or self.keeps_best

    def check(self) -> None:
        """Also refuse a bad threshold, two ways of choosing the final weights, and flags that would do nothing."""
        super().check()
        self._check_folds()
        if (self.id_column or self.right_columns) and not (self.left or self.right):
            raise InputError(
                f"{setting('id_column')} and {setting('right_columns')} describe the tables that pairs of ids "
                f"refer to. Add {setting('left')}, or leave them out."
            )
        if self.threshold is not None:
            ThresholdRule.parse(self.threshold)
        if self.average_decay and self.keeps_best:
            raise InputError(
                f"{setting('average_decay')} keeps the averaged weights, and can't also keep the best checkpoint's."
            )

    def _check_folds(self) -> None:
        if not self.folds:
            return
        if self.folds < 2:
            raise InputError(f"{setting('folds')} is {self.folds}. Expected 2 or more, or 0 to hold out a tenth.")
        if self.evaluates_while_training:
            raise InputError(f"{setting('folds')} holds no pairs out, so nothing can be evaluated during training.")

    def _usual_recipe(self) -> Recipe:
        return pair_recipes.choose_recipe(self.architecture, self.freeze_encoder, self.keeps_best)


def _values(args: TrainingArguments, declared_by: type[TrainingArguments]) -> dict[str, object]:
    return {field.name: getattr(args, field.name) for field in fields(declared_by) if field.init}


def _left_out(values: dict[str, object], given: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if name in given and given[name] is None}


def _new_run_folder(verb: str) -> str:
    """A name under runs/ that no other run has, the same in every process."""
    moment = datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]
    stem = f"runs/{verb}-{moment}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    name = next(name for name in names if not Path(name).exists())
    return broadcast_object_list([name])[0]
