"""Working through many inputs: in chunks, with a progress bar."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")

CHUNK = 8192  # inputs that are held at once


def chunks(items: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    """The items in lists of `size`, of which the last may be shorter."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def progress_bar(total: int | None, unit: str, shown: bool) -> tqdm:
    """A bar in a terminal or a notebook, once the work has taken a second. It never goes into a redirected log.

    Args:
        total: How many steps there are, if that is known.
        unit: What a step is, in the plural.
        shown: Whether a bar is wanted at all.
    """
    only_in_a_terminal = None
    return tqdm(
        total=total,
        unit=f" {unit}",
        unit_scale=(total or 0) >= 10**6,
        disable=only_in_a_terminal if shown else True,
        delay=1,
        leave=False,
    )
