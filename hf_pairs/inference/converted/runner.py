"""A converted model in use: finding its network, and choosing between int8 and fp32 on the user's own inputs."""

import heapq
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import xxhash
from safetensors import SafetensorError
from tqdm.auto import tqdm

from hf_pairs.inference.backends.protocols import Pair
from hf_pairs.inference.converted.network import Network
from hf_pairs.inference.descriptions import DESCRIPTIONS, Description
from hf_pairs.inference.machine import has_int8_instructions
from hf_pairs.inference.store import Store, digest

if TYPE_CHECKING:
    from hf_pairs.inference.converted.session import Session

logger = logging.getLogger(__name__)

Input = TypeVar("Input", str, Pair)
Kept = TypeVar("Kept", bound=Description)

NETWORKS = Store("models", most_files=8, most_bytes=4 * 2**30)

_SAMPLE_SIZE = 32
_FEWEST_CHARACTERS = 100_000  # below which int8 saves about a second, and "auto" prefers the exact result


class Runner:
    """Runs a converted model, in a precision that is chosen once.

    Args:
        load: Gives the network, once something has to be run.
        key: A hash of the model, under which the choice is cached, or None.
        asked: "int8" or "auto".

    Attributes:
        int8: Whether it runs in int8. None until that is chosen.
    """

    def __init__(self, load: Callable[[], Network], key: str | None, asked: str) -> None:
        self.int8: bool | None = None
        self._load = cache(load)
        self._key = key
        self._asked = asked
        self._sessions: dict[bool, Session] = {}

    def session(self, int8: bool) -> "Session":
        """The network, ready to run in `int8` or else in fp32."""
        from hf_pairs.inference.converted.session import Session  # a run whose vectors are cached needs none

        if int8 not in self._sessions:
            self._sessions[int8] = Session(self._load(), int8)
        return self._sessions[int8]

    def choose(
        self,
        inputs: Sequence[Input],
        run: Callable[[Sequence[Input], bool, tqdm], np.ndarray],
        agree: Callable[[np.ndarray, np.ndarray], bool],
    ) -> bool:
        """Whether to run in int8. The first inputs decide, whatever their order, and whatever is cached.

        Args:
            inputs: One or more texts or pairs.
            run: Gives the outputs for some inputs, in int8 or not.
            agree: Whether outputs in int8 are near enough to those in fp32.
        """

        def check(sample: list[Input]) -> bool:
            no_bar = tqdm(disable=True)
            return agree(run(sample, True, no_bar), run(sample, False, no_bar))

        if self.int8 is None:
            self.int8 = self._is_wanted(inputs) and self._passes(_sample(inputs), check)
            self._sessions.pop(not self.int8, None)
        return self.int8

    def _is_wanted(self, inputs: Sequence[Input]) -> bool:
        if self._asked == "int8":
            return True
        characters = sum(len("".join(item) if isinstance(item, tuple) else item) for item in inputs)
        return characters >= _FEWEST_CHARACTERS and has_int8_instructions()

    def _passes(self, sample: list[Input], check: Callable[[list[Input]], bool]) -> bool:
        key = digest(self._key, sample)
        verdict = DESCRIPTIONS.read(key) if self._key else None
        if verdict is None:
            verdict = b"agrees" if check(sample) else b"disagrees"
            if self._key:
                DESCRIPTIONS.keep(key, verdict)
        if verdict != b"agrees":
            logger.warning("Running in fp32: on a sample of these texts, the model's results in int8 differ too much.")
        return verdict == b"agrees"


def open_runner(
    kind: type[Kept], convert: Callable[[], tuple[Kept, Network]], key: str | None, asked: str
) -> tuple[Kept, Runner]:
    """A model's description and runner. It is converted now only if that has never been done.

    Args:
        kind: The class of its description.
        convert: Describes and converts it, or raises `Unconvertible`.
        key: What both are cached under, or None.
        asked: "int8" or "auto".
    """
    if description := kind.find(key):
        return description, Runner(lambda: _find(key) or _keep(key, convert()[1]), key, asked)
    description, network = convert()
    _keep(key, network)
    if key:
        description.keep(key)
    return description, Runner(lambda: network, key, asked)


def _find(key: str | None) -> Network | None:
    if key and (path := NETWORKS.find(key)):
        with suppress(OSError, SafetensorError):  # just removed by another run
            return Network.read(path)
    return None


def _keep(key: str | None, network: Network) -> Network:
    if key:
        NETWORKS.keep(key, network.to_bytes())
    return network


def _sample(inputs: Sequence[Input]) -> list[Input]:
    return heapq.nsmallest(_SAMPLE_SIZE, set(inputs), key=lambda item: xxhash.xxh3_64_intdigest(ascii(item).encode()))
