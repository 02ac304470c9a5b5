"""The failures that a command reports in one message, without a traceback."""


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
