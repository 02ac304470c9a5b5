"""Finding an encoder's attention layers, and choosing the kernel that they run on each device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

_NOT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attention_blocks(encoder: nn.Module) -> list[tuple[nn.Module, nn.Module]]:
    """Each distinct layer of an encoder, lowest first, with its self-attention module."""
    blocks: list[tuple[nn.Module, nn.Module]] = []
    inside_attention: set[nn.Module] = set()
    for module in encoder.modules():
        for name, child in module.named_children():
            if name in ("attention", "attn", "self_attn") and module not in inside_attention:
                blocks.append((module, child))
                inside_attention.update(child.modules())
    return blocks


def recomputes_layers(model: nn.Module) -> bool:
    """Whether activation checkpointing will run the model's layers again in the backward pass."""
    # transformers' own property has one name in 5.17 and another in 5.27.
    return model.training and any(getattr(module, "gradient_checkpointing", False) for module in model.modules())


def best_attention(encoder: PreTrainedModel) -> AbstractContextManager[None]:
    """A context in which the encoder runs the attention kernel that suits its device."""
    device = encoder.device.type
    # Recomputed layers run again after the context has closed, and must then do the same.
    if device == "cuda":
        if recomputes_layers(encoder):
            torch.backends.cuda.enable_cudnn_sdp(False)
        return without_cudnn_attention()
    if _prefers_eager(encoder, device) and not recomputes_layers(encoder):
        return _eager_attention(encoder)
    return nullcontext()


def without_cudnn_attention() -> AbstractContextManager[None]:
    """A context in which attention, and its gradient later, avoid cuDNN. It takes a second to plan each new shape."""
    return sdpa_kernel(_NOT_CUDNN)


def _prefers_eager(encoder: PreTrainedModel, device: str) -> bool:
    if device == "mps":  # its fused kernel refuses dropout when no input needs a gradient, as in a frozen layer
        return encoder.training
    if device == "cpu":  # in bf16, eager attention takes a third of the time of torch 2.13's fused one
        return torch.is_autocast_enabled("cpu") or encoder.dtype == torch.bfloat16
    return False


@contextmanager
def _eager_attention(encoder: PreTrainedModel) -> Iterator[None]:
    before = encoder.config._attn_implementation
    encoder.config._attn_implementation = "eager"
    try:
        yield
    finally:
        encoder.config._attn_implementation = before
