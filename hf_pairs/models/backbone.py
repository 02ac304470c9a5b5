"""The stock `transformers` encoder, driven with packed rows."""

from typing import Any

import torch
from torch import Tensor, nn

from hf_pairs.batching.packing import PackedBatch
from hf_pairs.errors import Unpackable
from hf_pairs.models.kernels import fastest_attention

MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "electra", "albert", "distilbert", "mpnet", "modernbert", "deberta-v2")


def run_encoder(encoder: Any, rows: PackedBatch, causal: bool = False, all_layers: bool = False) -> Any:
    """The encoder's output for rows in which a token sees only its own sentence, or only the start of it."""
    sentences = rows["sentence_ids"]
    visible = sentences[:, :, None] == sentences[:, None, :]  # [rows, width, width]
    if causal:
        visible = visible.tril()
    inputs = {"input_ids": rows["input_ids"], "position_ids": rows["position_ids"] + first_position(encoder)}
    if "token_type_ids" in rows and has_segments(encoder.config):
        inputs["token_type_ids"] = rows["token_type_ids"]

    if encoder.config.model_type == "deberta-v2":  # its forward would multiply the embeddings by the mask
        return encoder.encoder(encoder.embeddings(**inputs), visible, output_hidden_states=all_layers)

    def additive(visible: Tensor) -> Tensor:
        return torch.where(visible[:, None], 0.0, torch.finfo(encoder.dtype).min).to(encoder.dtype)

    mask: Any = additive(visible)
    if encoder.config.model_type == "modernbert":
        reach = encoder.config.sliding_window
        mask = {"full_attention": mask, "sliding_attention": additive(visible.triu(-reach).tril(reach))}
    with fastest_attention(encoder):
        return encoder(**inputs, attention_mask=mask, output_hidden_states=all_layers, return_dict=True)


def as_rows(input_ids: Tensor, attention_mask: Tensor | None, **packed: Tensor | None) -> PackedBatch:
    """A model's inputs as packed rows. An ordinary padded batch is the case of one sentence in each row."""
    rows = {name: tensor for name, tensor in packed.items() if tensor is not None} | {"input_ids": input_ids}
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
    """[rows, width, size] token vectors to [sentences, size], by `cls`, `mean` or `max`."""
    tokens, starts = hidden.flatten(0, 1), rows["starts"].flatten()
    if mode == "cls":
        return tokens[starts]
    owners = rows["sentence_ids"].flatten()
    tokens = tokens.float()
    pooled = tokens.new_zeros(len(starts) + 1, tokens.shape[1])  # the extra row takes the padding
    if mode == "max":
        pooled = pooled.scatter_reduce(0, owners[:, None].expand_as(tokens), tokens, "amax", include_self=False)
    else:
        pooled = pooled.index_add(0, owners, tokens) / sum_by_sentence(torch.ones_like(owners), rows)[:, None].clamp(1)
    return pooled[:-1].to(hidden.dtype)


def sum_by_sentence(values: Tensor, rows: PackedBatch) -> Tensor:
    """One value a token, summed for each sentence, and last for the padding."""
    return values.new_zeros(rows["starts"].numel() + 1).index_add(0, rows["sentence_ids"].flatten(), values.flatten())


def first_position(encoder: Any) -> int:
    """RoBERTa and its kin number positions from just after the padding token's id."""
    positions = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding = getattr(positions, "padding_idx", None)
    return 0 if padding is None else padding + 1


def position_limit(encoder: Any) -> int:
    return getattr(encoder.config, "max_position_embeddings", 512) - first_position(encoder)


def has_segments(config: Any) -> bool:
    return getattr(config, "type_vocab_size", 0) > 1


def attention_blocks(encoder: nn.Module) -> list[tuple[nn.Module, nn.Module]]:
    """Each distinct layer, lowest first, with its self-attention module."""
    found: list[tuple[nn.Module, nn.Module]] = []
    inner: set[nn.Module] = set()
    for module in encoder.modules():
        for name, child in module.named_children():
            if name in ("attention", "attn", "self_attn") and module not in inner:
                found.append((module, child))
                inner.update(child.modules())
    return found


def freeze_layers(encoder: Any, count: int) -> int:
    """Freeze the embeddings and the lowest `count` layers, and return how many layers that froze.

    ALBERT applies one layer at every depth. A shared layer is frozen only if every depth that uses it is.
    """
    layers = [layer for layer, _ in attention_blocks(encoder)]
    depths = encoder.config.num_hidden_layers // len(layers)
    above = [*layers[count // depths :], getattr(encoder, "pooler", None)]
    if count // depths < len(layers):
        above.append(getattr(encoder, "final_norm", None))
    free = {parameter for module in filter(None, above) for parameter in module.parameters()}
    for parameter in encoder.parameters():
        if parameter not in free:
            parameter.requires_grad_(False)
    return count // depths * depths


@torch.no_grad()
def check_packing(encoder: Any) -> None:
    """Refuse an encoder whose packed output differs from its plain one, or that leaks later tokens."""
    name = f"{encoder.name_or_path or 'This encoder'} (model type {encoder.config.model_type})"
    fix = f"Use a model of one of these types: {', '.join(MODEL_TYPES)} (without a convolution layer)."
    modes = {module: module.training for module in encoder.modules()}
    try:
        problem = _packing_problem(encoder.eval())
    except Exception as error:  # an architecture that we have never seen can fail in any way
        raise Unpackable(f"{name} can't take packed rows ({type(error).__name__}: {error}). {fix}") from error
    finally:
        for module, training in modes.items():
            module.training = training
    if problem:
        raise Unpackable(f"{name} can't take packed rows: {problem}. {fix}")


def _packing_problem(encoder: Any) -> str | None:
    """Try a row of two sentences, and look at the second."""
    ids, sentences, positions = torch.tensor(
        [[[5, 6, 7, 8, 9, 10, 11]], [[0, 0, 0, 1, 1, 1, 1]], [[0, 1, 2, 0, 1, 2, 3]]], device=encoder.device
    )

    def run(causal: bool) -> Tensor:
        rows = {"input_ids": ids, "sentence_ids": sentences, "position_ids": positions}
        return run_encoder(encoder, rows, causal).last_hidden_state[0, 3:]

    plain = encoder(input_ids=ids[:, 3:]).last_hidden_state[0]
    tolerance = max(1e-4, 8 * torch.finfo(plain.dtype).eps) * plain.abs().max()
    if (run(causal=False) - plain).abs().max() > tolerance:
        return "its output differs from that of a sentence alone"
    before = run(causal=True)
    ids[0, -1] = 5
    if (run(causal=True) - before)[:-1].abs().max() > tolerance / 10:
        return "a later token reaches an earlier one under a causal mask"
    return None
