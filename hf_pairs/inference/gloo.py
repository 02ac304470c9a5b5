"""Ending a process that has exchanged tensors with others through gloo."""

import atexit
import time
from functools import cache

_GRACE = 0.25  # seconds


@cache
def outlast_gloo_threads() -> None:
    """Have this process pause as it exits, so that gloo's threads can let go of their last tensors.

    They do so just after an exchange has returned, and need the GIL for it. One that is waiting for the GIL when
    Python shuts down aborts the process, and the launcher then stops the others, which may be saving the result.
    The threads can't be joined: `destroy_process_group` leaves them running while anything refers to the group.
    """
    atexit.register(time.sleep, _GRACE)
