"""Faster equivalents of stock modules."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

_LEVELS = 2**16


class BitDropout(nn.Dropout):
    """On a CPU, draws 16 bits a value from NumPy, seeded by torch, in a tenth of the time that torch takes."""

    def forward(self, input: Tensor) -> Tensor:
        """The input with a share of its values at zero, and the rest scaled up to match."""
        cutoff = round(self.p * _LEVELS)
        applies = self.training and input.is_cpu and 0 < cutoff < _LEVELS
        if not applies or torch.compiler.is_compiling():
            return super().forward(input)
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = generator.random_raw(input.numel() // 4 + 1).view(np.uint16)[: input.numel()]
        kept = torch.from_numpy((draws >= cutoff).view(np.uint8))
        return input * kept.view(input.shape).to(input.dtype) * (_LEVELS / (_LEVELS - cutoff))


def use_fast_modules(model: nn.Module) -> None:
    """Give a model `BitDropout`, and torch's single kernel for the tanh GELU that ALBERT computes in eight."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, BitDropout(child.p).train(child.training))
            elif type(child) is NewGELUActivation:
                setattr(parent, name, nn.GELU("tanh"))


def set_dropout(model: nn.Module, rate: float) -> None:
    """Set every dropout rate of a model's live modules. The saved config keeps its own."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
        if isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = rate  # type: ignore[assignment]


@contextmanager
def sparse_lookup(embedding: nn.Embedding) -> Iterator[None]:
    """For a matrix that is also the output layer: add the lookups' few rows to that gradient, not a second matrix."""
    before = embedding.sparse
    embedding.sparse = embedding.weight.is_cpu
    try:
        yield
    finally:
        embedding.sparse = before
