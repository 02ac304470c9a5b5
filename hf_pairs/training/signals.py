"""Ctrl-C and SIGTERM: held back until the run has saved its work."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_bool
from functools import partial

from torch.utils.data import DataLoader

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Signals:
    """Notes a request to stop, for the run to act on at a moment of its own choice.

    Attributes:
        received: Whether a signal has come since `caught` was opened.
    """

    def __init__(self) -> None:
        self.received = False
        self._is_deferring = False
        self._is_catching = multiprocessing.RawValue(c_bool)  # shared with the loaders' workers

    @contextmanager
    def caught(self) -> Iterator[None]:
        """While open, either signal raises `KeyboardInterrupt` until `defer` is called, and is then only noted."""
        self.received = self._is_deferring = False
        if threading.current_thread() is not threading.main_thread():  # no other may set a handler
            yield
            return
        before = {number: signal.signal(number, self._handle) for number in _STOP_SIGNALS}
        self._is_catching.value = True
        try:
            yield
        finally:
            self._is_catching.value = False
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def defer(self) -> None:
        """From now on there is work to lose."""
        self._is_deferring = True

    def shield(self, loader: DataLoader) -> None:
        """Let the workers of `loader` outlive a signal to the whole process group, so that the step can end."""
        loader.worker_init_fn = partial(_start_worker, self._is_catching, loader.worker_init_fn)

    def _handle(self, *_: object) -> None:
        if not self._is_deferring:
            raise KeyboardInterrupt
        self.received = True


def _start_worker(is_catching: c_bool, then: Callable[[int], None] | None, worker: int) -> None:
    def handle(*_: object) -> None:
        # Python ends leftover workers with SIGTERM when it exits, and would wait forever for one that ignored it.
        if not is_catching.value:
            os._exit(0)

    for number in _STOP_SIGNALS:
        signal.signal(number, handle)
    if then:
        then(worker)
