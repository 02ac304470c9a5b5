"""What runs beside the training steps: the progress bar, the guards, and the moving average of the weights."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from tqdm.auto import tqdm
from transformers import TrainerCallback

from hf_pairs.errors import RunError

logger = logging.getLogger(__name__)

DIVERGED = (
    "Training diverged: {what} is not finite at step {step}, and no model was exported. "
    "Try a lower --learning_rate, or --bf16 in place of --fp16."
)
_STEPS_BETWEEN_GPU_VOTES = 10


class Progress(TrainerCallback):
    """One bar on stderr with the current loss, and a line for each evaluation."""

    bar: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        hidden = args.disable_tqdm or not state.is_world_process_zero
        self.bar = tqdm(total=state.max_steps, initial=state.global_step, unit=" steps", disable=hidden, mininterval=1)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" in logs:
            self.bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any) -> None:
        scores = {name: value for name, value in metrics.items() if not name.endswith(("time", "second", "epoch"))}
        with tqdm.external_write_mode():
            logger.info("Step %d: %s", state.global_step, ", ".join(f"{k} {v:.4f}" for k, v in scores.items()))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()


class Guard(TrainerCallback):
    """Saves by the clock, saves and stops at Ctrl-C or SIGTERM, and stops a run whose loss stays NaN."""

    def __init__(self, accelerator: Any) -> None:
        self.accelerator = accelerator
        self.begun = self.signalled = self.stopped = False
        self.saved_at, self.bad_logs = time.monotonic(), 0

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        def note(*_: Any) -> None:
            if not self.begun:  # there is nothing to save while the data is being prepared
                raise KeyboardInterrupt
            self.signalled = True

        self.begun = self.signalled = self.stopped = False
        caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, note) for number in caught}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        due = args.saves_by_clock and time.monotonic() - self.saved_at > 60 * args.checkpoint_minutes
        stop = self.signalled
        if args.world_size > 1:  # all must save at one step; on GPUs the vote is a wait, so it is held less often
            if not args.use_cpu and state.global_step % _STEPS_BETWEEN_GPU_VOTES:
                return
            due, stop = self.accelerator.reduce(torch.tensor([int(due), int(stop)], device=args.device)).tolist()
        self.stopped = bool(stop)
        control.should_save |= bool(due or stop)
        control.should_training_stop |= self.stopped

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.stopped and state.epoch % 1:  # this is no real end of an epoch, and the checkpoint is already saved
            control.should_evaluate = control.should_save = False

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.saved_at = time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.begun, self.saved_at = True, time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" in logs:
            self.bad_logs = 0 if math.isfinite(logs["loss"]) else self.bad_logs + 1
            if self.bad_logs >= 3:  # fp16 skips a step that overflows, and can recover
                raise RunError(DIVERGED.format(what="the loss", step=state.global_step))


class WeightAverage(TrainerCallback):
    """Keeps `copies["average"]` a moving average of the trained weights, and ends the run on it."""

    def __init__(self, copies: dict[str, dict[str, torch.Tensor]], decay: float) -> None:
        self.copies, self.decay = copies, decay

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        trained = {name: weight.detach() for name, weight in model.named_parameters() if weight.requires_grad}
        start = self.copies.get("average", trained)
        self.copies["average"] = {name: start[name].to(weight.device, copy=True) for name, weight in trained.items()}
        self.weights, self.averages = list(trained.values()), list(self.copies["average"].values())

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A short memory at first, or a short run would end on mostly untrained weights.
        decay = min(self.decay, state.global_step / (state.global_step + 9))
        torch._foreach_lerp_(self.averages, self.weights, 1 - decay)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        torch._foreach_copy_(self.weights, self.averages)
