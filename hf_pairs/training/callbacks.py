"""What runs beside the training steps: progress, saving by the clock or at a signal, and the check for divergence."""

import logging
import math
import time
from collections.abc import Mapping

import torch
from accelerate import Accelerator
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState

from hf_pairs.errors import RunError, setting
from hf_pairs.training.arguments import Arguments
from hf_pairs.training.signals import Signals

logger = logging.getLogger(__name__)

_STEPS_BETWEEN_GPU_VOTES = 10
_SECONDS_WORTH_A_LAST_CHECKPOINT = 60
_SECONDS_BETWEEN_LOG_LINES = 30
_MOST_BAD_LOSSES = 3  # fp16 skips a step that overflows, and can recover


def diverged(what: str, step: int) -> RunError:
    """Return the error for a run in which `what` is not finite at `step`."""
    return RunError(
        f"Training diverged: {what} is not finite at step {step}, and no model was exported. "
        f"Try a lower {setting('learning_rate')}, or full precision with {setting('bf16', False)}."
    )


def without_timings(metrics: Mapping[str, float]) -> dict[str, float]:
    """Return the scores among an evaluation's `metrics`."""
    return {name: value for name, value in metrics.items() if not name.endswith(("time", "second", "epoch"))}


class Progress(TrainerCallback):
    """A line for each evaluation, and the current loss: in a bar on a terminal, and now and then in a log."""

    def on_train_begin(self, args: Arguments, state: TrainerState, *_: object, **__: object) -> None:
        """Open the bar."""
        is_wanted = state.is_world_process_zero and not args.disable_tqdm
        hidden = None if is_wanted else True  # with None, tqdm looks for a terminal
        self.bar = tqdm(total=state.max_steps, initial=state.global_step, unit=" steps", disable=hidden, mininterval=1)
        self.logged_at = time.monotonic()

    def on_step_end(self, *_: object, **__: object) -> None:
        """Move the bar."""
        self.bar.update()

    def on_log(self, args: Arguments, state: TrainerState, *_: object, logs: Mapping[str, float], **__: object) -> None:
        """Show the loss in `logs`."""
        if "loss" not in logs:
            return
        if not self.bar.disable:
            self.bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)
        elif time.monotonic() - self.logged_at > _SECONDS_BETWEEN_LOG_LINES:
            logger.info("Step %d of %d: loss %.3f", state.global_step, state.max_steps, logs["loss"])
            self.logged_at = time.monotonic()

    def on_evaluate(
        self, args: Arguments, state: TrainerState, *_: object, metrics: Mapping[str, float], **__: object
    ) -> None:
        """Log the scores in `metrics`."""
        scores = ", ".join(f"{name} {value:.4f}" for name, value in without_timings(metrics).items())
        with tqdm.external_write_mode():
            logger.info("Step %d: %s", state.global_step, scores)

    def on_train_end(self, *_: object, **__: object) -> None:
        """Close the bar."""
        self.bar.close()


class Guard(TrainerCallback):
    """Saves by the clock, and saves and stops at Ctrl-C or SIGTERM.

    Args:
        accelerator: Joins the processes, which must all save at one step.
        signals: The run's signals.

    Attributes:
        stopped: Whether a signal ended the steps.
        saved_last_step: Whether the clock saved at the last step, which covers the run until its export.
    """

    def __init__(self, accelerator: Accelerator, signals: Signals) -> None:
        self.accelerator = accelerator
        self.signals = signals
        self.stopped = self.saved_last_step = False
        self.saved_at = time.monotonic()

    def on_train_begin(self, *_: object, **__: object) -> None:
        """Start the clock, and hold signals back."""
        self.stopped = self.saved_last_step = False
        self.saved_at = time.monotonic()
        self.signals.defer()

    def on_step_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        """Ask for a checkpoint if one is due, and for the end if a signal has come."""
        is_last = state.global_step >= state.max_steps
        is_due = self._is_due(args, is_last)
        should_stop = self.signals.received
        if args.world_size > 1:
            # On GPUs a vote is a wait, so it is held less often.
            if not (args.use_cpu or is_last or state.global_step % _STEPS_BETWEEN_GPU_VOTES == 0):
                return
            votes = torch.tensor([int(is_due), int(should_stop)], device=args.device)
            is_due, should_stop = map(bool, self.accelerator.reduce(votes).tolist())
        self.stopped = should_stop
        self.saved_last_step = is_due and is_last
        control.should_save |= is_due or should_stop
        if should_stop:
            control.should_training_stop = True

    def on_epoch_end(self, args: Arguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        """A stop is no real end of an epoch, and its checkpoint is already saved."""
        if self.stopped and state.epoch % 1:
            control.should_evaluate = control.should_save = False

    def on_save(self, *_: object, **__: object) -> None:
        """Restart the clock."""
        self.saved_at = time.monotonic()

    def _is_due(self, args: Arguments, is_last: bool) -> bool:
        interval = 60 * args.checkpoint_minutes
        if is_last:
            interval = min(interval, _SECONDS_WORTH_A_LAST_CHECKPOINT)
        return args.saves_by_clock and time.monotonic() - self.saved_at > interval


class DivergenceCheck(TrainerCallback):
    """Stops a run whose loss stays NaN."""

    bad_losses = 0

    def on_log(self, args: Arguments, state: TrainerState, *_: object, logs: Mapping[str, float], **__: object) -> None:
        """Count the losses in a row that are not finite."""
        if "loss" not in logs:
            return
        self.bad_losses = 0 if math.isfinite(logs["loss"]) else self.bad_losses + 1
        if self.bad_losses >= _MOST_BAD_LOSSES:
            raise diverged("the loss", state.global_step)
