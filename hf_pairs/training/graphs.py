"""The forward and backward pass replayed as a CUDA graph, one for each batch shape.

Clipping, the optimiser, the schedule and loss scaling stay with the Trainer, and so behave as they do in eager mode.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from hf_pairs.errors import setting
from hf_pairs.models.backbone import MODEL_TYPES
from hf_pairs.models.base import PackedModel
from hf_pairs.training.arguments import Arguments

logger = logging.getLogger(__name__)

_EAGER_STEPS = 3  # a shape's first steps warm its kernels up, and show that it is worth a graph
_MOST_GRAPHS = 32
# DeBERTa copies a scalar to the device in each forward pass, which a capture forbids.
_CAPTURABLE_TYPES = frozenset(MODEL_TYPES) - {"deberta-v2"}

Batch = TypeVar("Batch")  # tensors, in any nest of tuples and dicts
Shape = tuple[torch.Size, ...]


def should_replay(model: PackedModel, args: Arguments) -> bool:
    """Return whether `args` ask for replayed steps and `model` can have them. If it can't, log why."""
    if not args.fast_gpu:
        return False
    obstacle = _obstacle(model, args)
    if obstacle:
        logger.info("%s can't capture %s, so the steps run eagerly.", setting("fast_gpu"), obstacle)
    return obstacle is None


def _obstacle(model: PackedModel, args: Arguments) -> str | None:
    model_type = model.encoder.config.model_type
    if model_type not in _CAPTURABLE_TYPES:
        return f"a {model_type} model"
    if args.world_size > 1:
        return "several processes"
    if args.torch_compile:
        return "a compiled model"
    if args.gradient_checkpointing:
        return "activation checkpointing"
    if args.device.type not in ("cuda", "cpu"):
        return f"work on {args.device.type}"
    return None


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], Tensor]


class ReplayedStep(Generic[Batch]):
    """A training step that keeps its tensors at fixed addresses.

    A batch of a rare shape runs eagerly. Without CUDA nothing is captured and a replay is a call, with the same
    bookkeeping.

    Args:
        step: Adds a batch's gradients to the model's, and returns the loss.
        model: The model that `step` runs.
    """

    def __init__(self, step: Callable[[Batch], Tensor], model: nn.Module) -> None:
        self.step = step
        self.weights = list(model.parameters())
        self.grads: dict[Tensor, Tensor] = {}
        self.seen: Counter[Shape] = Counter()
        self.graphs: dict[Shape, _Graph] = {}
        on_cuda = self.weights[0].is_cuda
        self.stream = torch.cuda.Stream() if on_cuda else None
        self.pool = torch.cuda.graph_pool_handle() if on_cuda else None

    def __call__(self, batch: Batch) -> Tensor:
        """Take the step on `batch`, and return its loss."""
        tensors, structure = tree_flatten(batch)
        shape = tuple(tensor.shape for tensor in tensors)
        self.seen[shape] += 1
        with self._on_own_stream():
            self._attach_gradients()
            if self._deserves_a_graph(shape):
                inputs = [tensor.clone() for tensor in tensors]
                replay = self._capture(lambda: self.step(tree_unflatten(inputs, structure)))
                self.graphs[shape] = _Graph(inputs, replay)
            if graph := self.graphs.get(shape):
                torch._foreach_copy_(graph.inputs, tensors)
                return graph.replay().clone()
            loss = self.step(batch)
            self.grads = {weight: weight.grad for weight in self.weights if weight.grad is not None}
            return loss

    def _deserves_a_graph(self, shape: Shape) -> bool:
        has_room = len(self.graphs) < _MOST_GRAPHS
        return has_room and shape not in self.graphs and self.seen[shape] > _EAGER_STEPS

    def _attach_gradients(self) -> None:
        """`zero_grad` drops the gradients after each update, but the graphs go on writing to those very tensors."""
        dropped = {weight: grad for weight, grad in self.grads.items() if weight.grad is None}
        for weight, grad in dropped.items():
            weight.grad = grad
        if dropped:
            torch._foreach_zero_(list(dropped.values()))

    def _capture(self, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        if self.stream is None:
            return run
        graph = torch.cuda.CUDAGraph()
        # Thread-local, because the loader's thread goes on pinning memory during the capture.
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            loss = run()

        def replay() -> Tensor:
            graph.replay()
            return loss

        return replay

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """A capture can't use the default stream, and autograd needs the eager steps on the stream of the capture."""
        if self.stream is None:
            yield
            return
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            yield
        torch.cuda.current_stream().wait_stream(self.stream)
