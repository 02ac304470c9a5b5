"""The stock `transformers` encoder, driven with packed rows."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from hf_pairs.batching.packing import PackedBatch
from hf_pairs.errors import Unpackable
from hf_pairs.models.attention import attention_blocks, best_attention

MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "electra", "albert", "distilbert", "mpnet", "modernbert", "deberta-v2")


def run_encoder(
    encoder: PreTrainedModel, rows: PackedBatch, causal: bool = False, all_layers: bool = False
) -> BaseModelOutput:
    """Run an encoder so that each token sees only its own sentence.

    Args:
        encoder: A stock encoder, without a head.
        rows: The packed rows.
        causal: Whether a token sees only itself and those before it.
        all_layers: Whether the output has every layer's hidden states.
    """
    sentences = rows["sentence_ids"]
    visible = sentences[:, :, None] == sentences[:, None, :]  # [packed rows, width, width]
    if causal:
        visible = visible.tril()
    inputs = {"input_ids": rows["input_ids"], "position_ids": rows["position_ids"] + first_position(encoder)}
    if "token_type_ids" in rows and has_segments(encoder.config):
        inputs["token_type_ids"] = rows["token_type_ids"]

    if encoder.config.model_type == "deberta-v2":  # its forward would multiply the embeddings by the mask
        return encoder.encoder(encoder.embeddings(**inputs), visible, output_hidden_states=all_layers)
    mask = _attention_mask(encoder, visible)
    with best_attention(encoder):
        return encoder(**inputs, attention_mask=mask, output_hidden_states=all_layers, return_dict=True)


def as_rows(input_ids: Tensor, attention_mask: Tensor | None, **others: Tensor | None) -> PackedBatch:
    """A model's inputs as packed rows. An ordinary padded batch is the case of one sentence in each packed row."""
    rows = {name: tensor for name, tensor in others.items() if tensor is not None}
    rows["input_ids"] = input_ids
    if "sentence_ids" in rows:
        return rows
    mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask.long()
    count, width = input_ids.shape
    numbers = torch.arange(count, device=input_ids.device)
    return rows | {
        "sentence_ids": torch.where(mask.bool(), numbers[:, None], count),
        "position_ids": (mask.cumsum(1) - 1).clamp(min=0),
        "starts": numbers * width + mask.argmax(1),
    }


def pool(hidden: Tensor, rows: PackedBatch, mode: str) -> Tensor:
    """The [packed rows, width, size] token vectors in `hidden` as [sentences, size], by "cls", "mean" or "max"."""
    tokens = hidden.flatten(0, 1)
    starts = rows["starts"].flatten()
    if mode == "cls":
        return tokens[starts]
    tokens = tokens.float()
    owners = rows["sentence_ids"].flatten()
    pooled = tokens.new_zeros(len(starts) + 1, tokens.shape[1])  # the last vector takes the padding
    if mode == "max":
        pooled = pooled.scatter_reduce(0, owners[:, None].expand_as(tokens), tokens, "amax", include_self=False)
    else:
        lengths = sum_by_sentence(torch.ones_like(owners), rows)
        pooled = pooled.index_add(0, owners, tokens) / lengths[:, None].clamp(min=1)
    return pooled[:-1].to(hidden.dtype)


def sum_by_sentence(values: Tensor, rows: PackedBatch) -> Tensor:
    """One value a token, summed for each sentence of these packed rows, and last for the padding."""
    sums = values.new_zeros(rows["starts"].numel() + 1)
    return sums.index_add(0, rows["sentence_ids"].flatten(), values.flatten())


def first_position(encoder: PreTrainedModel) -> int:
    """The position id of a first token. RoBERTa and its kin count from just after the padding token's id."""
    positions = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding = getattr(positions, "padding_idx", None)
    return 0 if padding is None else padding + 1


def position_limit(encoder: PreTrainedModel) -> int:
    """The most tokens that an encoder has positions for."""
    return getattr(encoder.config, "max_position_embeddings", 512) - first_position(encoder)


def has_segments(config: PreTrainedConfig) -> bool:
    """Whether a model tells a pair's texts apart by segment ids."""
    return getattr(config, "type_vocab_size", 0) > 1


def freeze_layers(encoder: PreTrainedModel, count: int) -> int:
    """Freeze an encoder's embeddings and its lowest `count` layers, and return how many layers that froze.

    ALBERT applies one layer at every depth. A shared layer is frozen only if every depth that uses it is.
    """
    layers = [layer for layer, _ in attention_blocks(encoder)]
    depths_per_layer = encoder.config.num_hidden_layers // len(layers)
    frozen = count // depths_per_layer
    above = [*layers[frozen:], getattr(encoder, "pooler", None)]
    if frozen < len(layers):
        above.append(getattr(encoder, "final_norm", None))
    free = {parameter for module in filter(None, above) for parameter in module.parameters()}
    for parameter in encoder.parameters():
        if parameter not in free:
            parameter.requires_grad_(False)
    return frozen * depths_per_layer


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """While open, a model runs without dropout or gradients. Each of its modules then gets its own mode back."""
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def check_packing(encoder: PreTrainedModel) -> None:
    """Raise `Unpackable` if an encoder's packed output differs from its plain one, or leaks later tokens."""
    name = f"{encoder.name_or_path or 'This encoder'} (model type {encoder.config.model_type})"
    fix = f"Use a model of one of these types: {', '.join(MODEL_TYPES)} (without a convolution layer)."
    try:
        with evaluating(encoder):
            problem = _packing_problem(encoder)
    except Exception as error:  # an architecture that we have never seen can fail in any way
        raise Unpackable(f"{name} can't take packed rows ({type(error).__name__}: {error}). {fix}") from error
    if problem:
        raise Unpackable(f"{name} can't take packed rows: {problem}. {fix}")


def _attention_mask(encoder: PreTrainedModel, visible: Tensor) -> Tensor | dict[str, Tensor]:
    mask = _additive(visible, encoder.dtype)
    if encoder.config.model_type != "modernbert":
        return mask
    reach = encoder.config.sliding_window
    nearby = visible.triu(-reach).tril(reach)
    return {"full_attention": mask, "sliding_attention": _additive(nearby, encoder.dtype)}


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(visible[:, None], 0.0, torch.finfo(dtype).min).to(dtype)


def _packing_problem(encoder: PreTrainedModel) -> str | None:
    """Try a packed row of two sentences, and look at the second."""
    ids = torch.tensor([[5, 6, 7, 8, 9, 10, 11]], device=encoder.device)
    rows = {
        "input_ids": ids,
        "sentence_ids": ids.new_tensor([[0, 0, 0, 1, 1, 1, 1]]),
        "position_ids": ids.new_tensor([[0, 1, 2, 0, 1, 2, 3]]),
    }

    def second_sentence(causal: bool) -> Tensor:
        return run_encoder(encoder, rows, causal).last_hidden_state[0, 3:]

    plain = encoder(input_ids=ids[:, 3:]).last_hidden_state[0]
    tolerance = max(1e-4, 8 * torch.finfo(plain.dtype).eps) * plain.abs().max()
    if (second_sentence(causal=False) - plain).abs().max() > tolerance:
        return "its output differs from that of a sentence alone"

    before = second_sentence(causal=True)
    ids[0, -1] = 5
    change = second_sentence(causal=True) - before
    if change[:-1].abs().max() > tolerance / 10:
        return "a later token reaches an earlier one under a causal mask"
    return None
