"""The failures that a command reports in one message, without a traceback, and how a message names a setting."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_on_command_line = ContextVar("on_command_line", default=False)
_NO_VALUE = object()


def setting(name: str, value: object = _NO_VALUE) -> str:
    """A setting as this user would type it: `--top_k 5` in a command, and `top_k=5` in Python.

    Args:
        name: The keyword, which is also the flag without its dashes.
        value: A value to show with it. In a command, True is the bare flag, and a list is several words.
    """
    if not _on_command_line.get():
        return f"`{name}`" if value is _NO_VALUE else f"`{name}={value!r}`"
    if value is _NO_VALUE or value is True:
        return f"--{name}"
    if value is False:
        return f"--{name} false"
    words = value if isinstance(value, list | tuple) else [value]
    return shlex.join([f"--{name}", *map(str, words)])


def is_command_line() -> bool:
    """Whether a command is running, for a fix that has different names there and in Python."""
    return _on_command_line.get()


@contextmanager
def command_line() -> Iterator[None]:
    """While open, messages name flags in place of keywords."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


class InputError(ValueError):
    """A file, flag or model that can't be used. The message says what was found and how to fix it."""


class ColumnError(InputError):
    """A column that is missing or in doubt. A caller whose flag for it has another name can give its own fix."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem} {fix}")
        self.problem = problem


class Unpackable(InputError):
    """A model that can't take packed rows. It can't be trained here, but sentence-transformers can run it."""


class RunError(RuntimeError):
    """A run that began well and could not finish."""


class Interrupted(RunError):
    """Training was stopped by a signal, after saving a checkpoint."""
