"""The forward and backward pass replayed as a CUDA graph, one for each batch shape.

Clipping, the optimiser, the schedule and loss scaling stay with the Trainer, and so behave as they do in eager mode.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from hf_pairs.models.backbone import attention_blocks

# Compiling is taken to cost a minute and to save 2 ms a step. Neither figure is measured.
STEPS_THAT_REPAY_COMPILING = 30_000
_EAGER_STEPS = 3  # a shape's first steps warm its kernels up, and show that it is worth a graph
_MOST_GRAPHS = 32


class ReplayedStep:
    """Calls `step(batch)`, which adds to the gradients and returns the loss, with its tensors at fixed addresses.

    A batch of a rare shape runs eagerly. Without CUDA nothing is captured and a replay is a call, with the same
    bookkeeping.
    """

    def __init__(self, step: Callable[[Any], Tensor], model: nn.Module) -> None:
        self.step, self.weights = step, list(model.parameters())
        self.grads: dict[Tensor, Tensor] = {}
        self.seen: Counter[Any] = Counter()
        self.graphs: dict[Any, tuple[list[Tensor], Callable[[], Tensor]]] = {}
        self.stream: Any = torch.cuda.Stream() if self.weights[0].is_cuda else None
        self.pool: Any = None if self.stream is None else torch.cuda.graph_pool_handle()

    def __call__(self, batch: Any) -> Tensor:
        tensors, structure = tree_flatten(batch)
        shape = tuple(tensor.shape for tensor in tensors)
        self.seen[shape] += 1
        with self._on_own_stream():
            self._attach_gradients()
            if shape not in self.graphs and self.seen[shape] > _EAGER_STEPS and len(self.graphs) < _MOST_GRAPHS:
                inputs = [tensor.clone() for tensor in tensors]
                self.graphs[shape] = inputs, self._capture(lambda: self.step(tree_unflatten(inputs, structure)))
            if shape in self.graphs:
                inputs, replay = self.graphs[shape]
                torch._foreach_copy_(inputs, tensors)
                return replay().clone()
            loss = self.step(batch)
            self.grads = {weight: weight.grad for weight in self.weights if weight.grad is not None}
            return loss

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


def compile_layers(encoder: nn.Module, **options: Any) -> None:
    """Compile the blocks inside each layer. A whole layer would lose the decoder's hooks, which compiled code skips."""
    for layer, _ in attention_blocks(encoder):
        for block in layer.children():
            if any(block.children()):
                block.forward = torch.compile(block.forward, dynamic=True, **options)
