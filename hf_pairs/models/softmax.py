"""Cross-entropy over a large vocabulary, without holding all the logits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

_TOKENS_AT_ONCE = 1024
_FLOAT_LOGITS_AT_ONCE = {"cpu": 2**20}  # a CPU is fastest when they stay in its cache
_FLOAT_LOGITS_ELSEWHERE = 2**25

# fp16 rounds anything under 3e-8 to zero, and these gradients are taken before a trainer scales the loss.
_FP16_LARGEST_GRADIENT = 2**10  # of a logit; a product with weights of up to 30 still fits
_FP16_HEADROOM = 64  # keeps a sum over a chunk's tokens in range


def softmax_loss(
    hidden: Tensor, matrix: Tensor, bias: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The cross-entropy of the logits `hidden @ matrix.T + bias` against weighted target tokens.

    Args:
        hidden: [n, size].
        matrix: [vocabulary, size].
        bias: [vocabulary].
        targets: [n, k] token ids.
        weights: [n, k], how much each target counts.

    Returns:
        The sum, and the n terms without a gradient.
    """
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else matrix.dtype
    with torch.autocast(device, enabled=False):
        return _SoftmaxLoss.apply(hidden, matrix, bias, targets, weights.float(), dtype, torch.is_grad_enabled())


@dataclass
class _Gradients:
    """The gradients of the summed loss, added up chunk by chunk."""

    bias: Tensor
    needs_matrix: bool
    fp16_scale: Tensor | None  # what the logits' gradient is multiplied by before it is rounded
    hidden: list[Tensor] = field(default_factory=list)
    matrix: Tensor | None = None

    def replace_logits(self, logits: Tensor, log_probs: Tensor, targets: Tensor, weights: Tensor) -> None:
        """Write the gradient of a block of logits over them."""
        gradient = log_probs.exp_().mul_(weights.sum(1, keepdim=True))
        gradient.scatter_add_(1, targets, -weights)
        self.bias += gradient.sum(0)
        if self.fp16_scale is not None:
            gradient.mul_(self.fp16_scale)
        logits.copy_(gradient)

    def add_chunk(self, gradient: Tensor, vectors: Tensor, matrix: Tensor) -> None:
        """Pass the `gradient` of a chunk's logits on to its `vectors` and the `matrix`."""
        self.hidden.append(gradient @ matrix)
        if not self.needs_matrix:
            return
        if self.fp16_scale is None:
            part = gradient.T @ vectors
        else:
            # A common token's sum and a rare one's don't fit in fp16's range together, so each gets its own scale.
            peaks = torch.linalg.vector_norm(gradient, math.inf, dim=0).clamp(min=torch.finfo(torch.float16).tiny)
            scaled = gradient.div_(peaks).T @ (vectors / _FP16_HEADROOM)
            part = scaled * (peaks.float() * _FP16_HEADROOM / self.fp16_scale)[:, None]
        self.matrix = part.float() if self.matrix is None else self.matrix.add_(part)

    def times(self, factor: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """The gradients of the hidden states, the matrix and the bias, for `factor` times the loss."""
        hidden_factor = factor if self.fp16_scale is None else factor / self.fp16_scale
        hidden = torch.cat(self.hidden).float() * hidden_factor
        matrix = None if self.matrix is None else self.matrix.mul_(factor)
        return hidden, matrix, self.bias * factor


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
        dtype: torch.dtype,
        needs_gradient: bool,
    ) -> tuple[Tensor, Tensor]:
        hidden, matrix, bias = hidden.to(dtype), matrix.to(dtype), bias.float()
        gradients = _Gradients(torch.zeros_like(bias), ctx.needs_input_grad[1], _fp16_scale(weights, dtype))
        logits_at_once = _FLOAT_LOGITS_AT_ONCE.get(hidden.device.type, _FLOAT_LOGITS_ELSEWHERE)
        block_size = max(1, logits_at_once // len(matrix))
        chunk_count = math.ceil(len(hidden) / _TOKENS_AT_ONCE)
        chunk_size = math.ceil(len(hidden) / chunk_count)

        losses = []
        for vectors, chunk_targets, chunk_weights in _split(chunk_size, hidden, targets, weights):
            logits = vectors @ matrix.T
            for block, block_targets, block_weights in _split(block_size, logits, chunk_targets, chunk_weights):
                log_probs = block.float().add_(bias).log_softmax(1)
                losses.append(-(log_probs.gather(1, block_targets) * block_weights).sum(1))
                if needs_gradient:
                    gradients.replace_logits(block, log_probs, block_targets, block_weights)
            if needs_gradient:
                gradients.add_chunk(logits, vectors, matrix)

        ctx.gradients = gradients
        terms = torch.cat(losses)
        ctx.mark_non_differentiable(terms)
        return terms.sum(), terms

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        hidden, matrix, bias = ctx.gradients.times(grad_outputs[0])
        del ctx.gradients  # so that the matrix's gradient becomes `.grad` without a copy
        return hidden, matrix, bias, None, None, None, None


def _fp16_scale(weights: Tensor, dtype: torch.dtype) -> Tensor | None:
    """A logit's gradient is at most the sum of its row's weights."""
    if dtype != torch.float16:
        return None
    return _FP16_LARGEST_GRADIENT / weights.sum(1).max().clamp(min=1)


def _split(size: int, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(tensor.split(size) for tensor in tensors), strict=True)
