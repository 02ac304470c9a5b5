"""Getting a model ready to train: its tokenizer, its weights, and which of its layers learn."""

import logging

import torch
from transformers import PreTrainedTokenizerBase

from hf_pairs.errors import InputError, setting
from hf_pairs.models.backbone import freeze_layers
from hf_pairs.models.base import PackedModel, load_tokenizer
from hf_pairs.models.kernels import set_dropout
from hf_pairs.training.arguments import Arguments

logger = logging.getLogger(__name__)

_NARROWEST_FOR_BF16 = 256  # below this hidden size, the casts cost a CPU more than the matrix products save


def find_tokenizer(
    model: PackedModel, passed: PreTrainedTokenizerBase | None, collator: object
) -> PreTrainedTokenizerBase:
    """Return the tokenizer that was `passed`, or that of the user's `collator`, or else the one saved with `model`."""
    tokenizer = passed or getattr(collator, "tokenizer", None)
    tokenizer = tokenizer or load_tokenizer(model.name_or_path or model.encoder.name_or_path)
    known = len(model.get_input_embeddings().weight)
    if len(tokenizer) > known:
        raise InputError(
            f"The tokenizer has {len(tokenizer)} tokens and the model {known}. Call `resize_token_embeddings`."
        )
    return tokenizer


def ready_model(model: PackedModel, tokenizer: PreTrainedTokenizerBase, args: Arguments) -> None:
    """Give `model` fp32 weights of its own, the ids of `tokenizer`, and the dropout and frozen layers in `args`."""
    # Trainer copies these from the tokenizer with a warning, unless they already match.
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
        setattr(model.config, name, getattr(tokenizer, name))
    # Loaded weights lie in a file's memory map, where the kernels' rounding depends on their offsets.
    for weight in model.float().parameters():
        weight.data = weight.data.clone()
    if args.dropout is not None:
        set_dropout(model, args.dropout)
    if args.freeze_layers is not None:
        _freeze(model, args.freeze_layers)


def uses_cpu_bf16(model: PackedModel, args: Arguments) -> bool:
    """Return whether `args` leave the precision open on a CPU that computes `model` faster in bf16."""
    if not args.use_cpu or args.is_given("bf16"):
        return False
    capabilities = torch.cpu.get_capabilities()
    has_bf16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return bool(has_bf16) and model.encoder.config.hidden_size >= _NARROWEST_FOR_BF16


def _freeze(model: PackedModel, layers: int) -> None:
    encoder = model.encoder.base_model
    depth = encoder.config.num_hidden_layers
    if layers > depth:
        raise InputError(f"{setting('freeze_layers')} is {layers}, but the model has {depth} layers.")
    frozen = freeze_layers(encoder, layers)
    if frozen < layers:
        logger.info("Froze the embeddings and %d layers: the others share weights with layers that train.", frozen)
