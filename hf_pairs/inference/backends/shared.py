"""Backends that deal their inputs out to the processes of a launch. Each process opens the model for itself."""

import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from tqdm.auto import tqdm

from hf_pairs.inference.backends.converted import ConvertedClassifier, ConvertedEncoder
from hf_pairs.inference.backends.protocols import ClassifierBackend, Embedded, EncoderBackend, Pair, Role, Runtime
from hf_pairs.inference.processes import Team, current_team

Backend = EncoderBackend | ClassifierBackend
Input = TypeVar("Input", str, Pair)
Result = TypeVar("Result")

_opened: dict[uuid.UUID, Backend] = {}  # in a process that serves the first


def shared_encoder(open_backend: Callable[[Runtime], EncoderBackend], runtime: Runtime) -> EncoderBackend:
    """The backend that `open_backend` gives for this `runtime`, with the help of any other processes."""
    backend, team = open_backend(runtime), current_team()
    return _SharedEncoder(backend, _Recipe(open_backend, runtime, backend.device), team) if team else backend


def shared_classifier(open_backend: Callable[[Runtime], ClassifierBackend], runtime: Runtime) -> ClassifierBackend:
    """The backend that `open_backend` gives for this `runtime`, with the help of any other processes."""
    backend, team = open_backend(runtime), current_team()
    return _SharedClassifier(backend, _Recipe(open_backend, runtime, backend.device), team) if team else backend


def own_device(asked: str | None, first: str) -> str:
    """This process's device, given the one that the user `asked` for and the one that the `first` process has."""
    if first == "cpu" or ":" in (asked or ""):
        return first

    import torch

    index = int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count()
    return f"{first.partition(':')[0]}:{index}"


@dataclass(frozen=True)
class _Recipe:
    """How another process opens the same model."""

    open_backend: Callable[[Runtime], Backend]
    runtime: Runtime
    first_device: str
    id: uuid.UUID = field(default_factory=uuid.uuid4)

    def run(self, work: Callable[..., Result], inputs: Sequence[Input], int8: bool) -> Result:
        if self.id not in _opened:
            device = own_device(self.runtime.device, self.first_device)
            _opened[self.id] = self.open_backend(replace(self.runtime, device=device))
        backend = _opened[self.id]
        if isinstance(backend, ConvertedEncoder | ConvertedClassifier):
            backend.runner.int8 = int8  # as the first process chose, on all the inputs
        return work(backend, inputs, tqdm(disable=True))


class _Shared:
    def __init__(self, backend: Backend, recipe: _Recipe, team: Team) -> None:
        self._backend = backend
        self._recipe = recipe
        self._team = team

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def _deal(self, work: Callable[..., Result], inputs: Sequence[Input], bar: tqdm) -> list[Result]:
        """The result for each hand, when the inputs are dealt out like cards."""
        is_converted = isinstance(self._backend, ConvertedEncoder | ConvertedClassifier)
        int8 = is_converted and self.choose_precision(inputs)
        size = self._team.size
        own, *others = (inputs[start::size] for start in range(size))
        tasks = [partial(self._recipe.run, work, hand, int8) if hand else None for hand in others]
        results = self._team.run(partial(work, self._backend, own, bar), tasks)
        bar.update(len(inputs) - len(own))
        return results


class _SharedEncoder(_Shared):
    def embed(self, texts: Sequence[str], role: Role, bar: tqdm) -> Embedded:
        hands = self._deal(partial(_embed, role), texts, bar)
        return Embedded(_collected([hand.vectors for hand in hands]), sum(hand.cut for hand in hands))


class _SharedClassifier(_Shared):
    def logits(self, pairs: Sequence[Pair], bar: tqdm) -> np.ndarray:
        return _collected(self._deal(_logits, pairs, bar))


def _embed(role: Role, backend: EncoderBackend, texts: Sequence[str], bar: tqdm) -> Embedded:
    return backend.embed(texts, role, bar)


def _logits(backend: ClassifierBackend, pairs: Sequence[Pair], bar: tqdm) -> np.ndarray:
    return backend.logits(pairs, bar)


def _collected(hands: list[np.ndarray]) -> np.ndarray:
    outputs = np.empty((sum(map(len, hands)), hands[0].shape[1]), np.float32)
    for start, hand in enumerate(hands):
        outputs[start :: len(hands)] = hand
    return outputs
