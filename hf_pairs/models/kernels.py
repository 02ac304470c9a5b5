"""Faster equivalents of stock operations."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.activations import NewGELUActivation

_TOKENS_AT_ONCE = 1024
_FLOAT_LOGITS_AT_ONCE = {"cpu": 2**20}  # a CPU is fastest when they stay in its cache
_HEADROOM = 64  # keeps a sum over many tokens inside fp16's range; a power of two, so it costs no precision


def softmax_loss(
    hidden: Tensor, matrix: Tensor, bias: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Cross-entropy of `hidden @ matrix.T + bias` against weighted target tokens, without holding all the logits.

    `hidden` is [n, size]; `targets` and `weights` are [n, k]. Returns the sum, and the n terms without gradient.
    """
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else matrix.dtype
    with torch.autocast(device, enabled=False):
        return _SoftmaxLoss.apply(hidden, matrix, bias, targets, weights.float(), dtype, torch.is_grad_enabled())


class _SoftmaxLoss(torch.autograd.Function):
    """Takes each chunk's gradient while its logits are at hand, so that none are kept for the backward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        matrix: Tensor,
        bias: Tensor,
        targets: Tensor,
        weights: Tensor,
        dtype: Any,
        train: bool,
    ) -> tuple[Tensor, Tensor]:
        low, bias = matrix.to(dtype), bias.float()
        block_rows = max(1, _FLOAT_LOGITS_AT_ONCE.get(hidden.device.type, 2**25) // len(matrix))
        losses, grad_hidden, grad_matrix, grad_bias = [], [], None, torch.zeros_like(bias)
        chunks = -(-len(hidden) // _TOKENS_AT_ONCE)
        for vectors, *chunk in zip(*(part.chunk(chunks) for part in (hidden.to(dtype), targets, weights)), strict=True):
            logits = vectors @ low.T
            for block, ids, shares in zip(*(part.split(block_rows) for part in (logits, *chunk)), strict=True):
                log_probs = block.float().add_(bias).log_softmax(1)
                losses.append(-(log_probs.gather(1, ids) * shares).sum(1))
                if train:
                    grad = log_probs.exp_().mul_(shares.sum(1, keepdim=True)).scatter_add_(1, ids, -shares)
                    grad_bias += grad.sum(0)
                    block.copy_(grad)
            if train:
                grad_hidden.append(logits @ low)
            if train and ctx.needs_input_grad[1]:
                part = logits.T @ (vectors / _HEADROOM)
                grad_matrix = part.float() if grad_matrix is None else grad_matrix.add_(part)
        ctx.grads = (grad_hidden, grad_matrix, grad_bias)
        terms = torch.cat(losses)
        ctx.mark_non_differentiable(terms)
        return terms.sum(), terms

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        scale = grads[0]
        hidden, matrix, bias = ctx.grads
        del ctx.grads  # the matrix's gradient is scaled in place and becomes `.grad` without a copy
        matrix = None if matrix is None else matrix.mul_(scale * _HEADROOM)
        return torch.cat(hidden).float() * scale, matrix, bias * scale, None, None, None, None


@contextmanager
def sparse_lookup(embedding: nn.Embedding) -> Iterator[None]:
    """For a matrix that is also the output layer: add the lookups' few rows to that gradient, not a second matrix."""
    before, embedding.sparse = embedding.sparse, embedding.weight.is_cpu
    try:
        yield
    finally:
        embedding.sparse = before


def recomputes_layers(model: nn.Module) -> bool:
    """Whether activation checkpointing is on. transformers' own property has another name from 5.17 to 5.27."""
    return any(getattr(module, "gradient_checkpointing", False) for module in model.modules())


def disable_hub_kernels(model: nn.Module) -> None:
    """Keep `train()` and `eval()` from fetching and running code from the Hub, as they do on a GPU."""
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            module.use_kernels = False


@contextmanager
def fastest_attention(encoder: Any) -> Iterator[None]:
    """In bf16 on a CPU, the stock eager attention takes a third of the time of torch 2.13's fused one."""
    config, before = encoder.config, encoder.config._attn_implementation
    low = encoder.device.type == "cpu" and (torch.is_autocast_enabled("cpu") or encoder.dtype == torch.bfloat16)
    # A checkpointed layer is run again after this has closed, and must then do the same.
    if low and not (encoder.training and recomputes_layers(encoder)):
        config._attn_implementation = "eager"
    try:
        yield
    finally:
        config._attn_implementation = before


class BitDropout(nn.Dropout):
    """On a CPU, draws 16 bits a value from NumPy, seeded by torch, in a tenth of the time that torch takes."""

    def forward(self, input: Tensor) -> Tensor:
        dropped = round(self.p * 2**16)
        if not (self.training and input.is_cpu and 0 < dropped < 2**16) or torch.compiler.is_compiling():
            return super().forward(input)
        bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(input.numel() // 4 + 1)
        kept = torch.from_numpy((bits.view(np.uint16)[: input.numel()] >= dropped).view(np.uint8))
        return input * kept.view(input.shape).to(input.dtype) * (2**16 / (2**16 - dropped))


def use_fast_modules(model: nn.Module) -> None:
    """Swap in `BitDropout`, and torch's single kernel for the tanh GELU that ALBERT computes in eight."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, BitDropout(child.p).train(child.training))
            elif type(child) is NewGELUActivation:
                setattr(parent, name, nn.GELU("tanh"))


def set_dropout(model: nn.Module, rate: float) -> None:
    """Set every dropout rate of the live modules. The saved config keeps its own."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
        if isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = rate  # type: ignore[assignment]
