"""Stand-ins for `torch.cuda.CUDAGraph` and `torch.cuda.graph`."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from .state import card


class Graph:
    """A tape of operations, each with the buffers that it read and wrote when it was captured."""

    def __init__(self):
        self.tape = []
        self.earlier_values = []

    def record(self, call, overwritten):
        """Put an operation on the tape, and run it to learn its output's shape."""
        self.earlier_values += [(tensor, tensor.clone()) for tensor in overwritten]
        output = call()
        self.tape.append((call, output))
        return output

    def undo(self):
        """A real capture computes nothing, so it must leave every tensor as it was."""
        while self.earlier_values:
            tensor, values = self.earlier_values.pop()
            tensor.data.copy_(values)

    def replay(self):
        card.replays += 1
        with torch.no_grad(), _disable_current_modes():
            for call, output in self.tape:
                for buffer, values in zip(tree_leaves(output), tree_leaves(call()), strict=True):
                    if isinstance(buffer, torch.Tensor) and buffer.data_ptr() != values.data_ptr():
                        buffer.data.copy_(values)


@contextmanager
def capture(graph, *_, **__):
    card.capturing = graph
    try:
        yield
    finally:
        card.capturing = None
        graph.undo()
