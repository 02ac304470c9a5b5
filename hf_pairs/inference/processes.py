"""Sharing a command's model passes among the processes of `accelerate launch`.

The first process runs the command as it would alone, and is the only one that reads or writes the user's files. The
others wait for it to hand them inputs.
"""

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from hf_pairs.errors import InputError, RunError
from hf_pairs.inference.gloo import outlast_gloo_threads

Result = TypeVar("Result")

_PATIENCE = timedelta(days=30)  # the others wait while the first process searches; a death is noticed at once

_team: "Team | None" = None


class Team:
    """The processes of one launch."""

    def __init__(self) -> None:
        from torch import distributed

        if not distributed.is_initialized():  # a program may run several commands
            distributed.init_process_group("gloo", timeout=_PATIENCE)
            atexit.register(distributed.destroy_process_group)
        outlast_gloo_threads()
        self._messages = distributed
        self.size = distributed.get_world_size()
        self.is_first = distributed.get_rank() == 0
        self._lock = threading.Lock()
        self._in_step = True

    def run(self, own: Callable[[], Result], others: Sequence[Callable[[], Result] | None]) -> list[Result]:
        """The result of this process's `own` task, and then of the `others`: a task or None for each other process."""
        with self._lock, self._exchange():
            self._scatter([None, *(task or _nothing for task in others)])
            outcomes = [_outcome(own), *self._gather(None)[1:]]
        return [_result(outcome) for outcome in outcomes if outcome is not None]

    def serve(self) -> None:
        """Do the tasks that the first process sends, until it has finished."""
        with self._exchange():
            while task := self._scatter(None):
                self._gather(_portable(_outcome(task)))

    def dismiss(self) -> None:
        """Tell the other processes that there is no more work. If they are busy, the launcher will stop them."""
        if self._in_step:
            with self._exchange():
                self._scatter([None] * self.size)

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        self._in_step = False
        try:
            yield
        except RuntimeError as error:
            raise RunError("Another process of this launch has stopped.") from error
        self._in_step = True

    def _scatter(self, tasks: list[Callable[[], object] | None] | None) -> Callable[[], object] | None:
        received = [None]
        self._messages.scatter_object_list(received, tasks, src=0)
        return received[0]

    def _gather(self, outcome: object) -> list:
        outcomes = [None] * self.size
        self._messages.gather_object(outcome, outcomes if self.is_first else None, dst=0)
        return outcomes


@contextmanager
def shared_among_processes() -> Iterator[bool]:
    """While open, the saved models that this process opens share their work with the launch's other processes.

    Yields:
        Whether this process is to run the command. Any other gets False, once the first has finished.
    """
    global _team
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield True
        return
    team = Team()
    if not team.is_first:
        team.serve()
        yield False
        return
    _team = team
    try:
        yield True
    finally:
        _team = None
        team.dismiss()


def current_team() -> Team | None:
    """The processes that share this one's work, if there are any."""
    return _team


def _nothing() -> None:
    """The task of a process for which no input is left."""


def _outcome(task: Callable[[], Result]) -> Result | Exception:
    """A failure is held back until every process has answered, so that they stay in step."""
    try:
        return task()
    except Exception as error:
        return error


def _result(outcome: Result | Exception) -> Result:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _portable(outcome: object) -> object:
    """Not every exception can be pickled."""
    if isinstance(outcome, InputError):
        return InputError(str(outcome))
    if isinstance(outcome, Exception):
        return RunError(f"Process {os.environ['RANK']} failed with {type(outcome).__name__}: {outcome}")
    return outcome
