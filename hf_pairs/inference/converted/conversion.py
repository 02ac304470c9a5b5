"""Turning a torch model into a `Network`."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_pairs.inference.converted.network import Activation, Network, Shape, Unconvertible, check_type
from hf_pairs.models.attention import attention_blocks
from hf_pairs.models.backbone import first_position, position_limit
from hf_pairs.models.heads import first_setting
from hf_pairs.models.pair_classifier import PairClassifier
from hf_pairs.models.sentence_encoder import SentenceEncoderModel

Module = TypeVar("Module", bound=nn.Module)
Head = Sequence[tuple[nn.Linear, Activation]]

_MOST_LAYER_BYTES = 2**31 - 2**26  # an ONNX graph holds 2 GiB
# By transformers' names, and by those of torch's classes.
_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "tanh": "tanh",
    "sigmoid": "sigmoid",
    "identity": "identity",
}
# The layer before the output layer, and its activation, in the types whose head is not RoBERTa's.
_NATIVE_HEADS: dict[str, tuple[str, Activation]] = {
    "bert": ("bert.pooler.dense", "tanh"),
    "distilbert": ("pre_classifier", "relu"),
    "electra": ("classifier.dense", "gelu"),
}


def convert_encoder(model: SentenceEncoderModel) -> Network:
    """The network that gives a model's sentence vectors. Raises `Unconvertible` if there is none."""
    layers = [model.pooler, *model.dense] if model.pooler else list(model.dense)
    head = [(_modules(layer, nn.Linear)[0], _activation(type(layer.activation).__name__)) for layer in layers]
    pooling = "cls" if model.pooler else model.config.pooling or "mean"
    return _network(model.encoder, pooling, head, normalize=model.config.normalize)


def convert_classifier(model: PairClassifier) -> Network:
    """The network that gives a model's logits for a pair in one order. Raises `Unconvertible` if there is none."""
    stock, pooling = model.encoder, model.config.pooling
    check_type(stock.config.to_dict())
    output: Head = [(model.output_layer, "identity")]
    if pooling == "layers":
        return _network(stock, "mean", output, mix=model.layer_mix.softmax(0).tolist())
    if pooling != "native":
        return _network(stock, pooling or "cls", output)
    name, activation = _NATIVE_HEADS.get(stock.config.model_type, ("classifier.dense", "tanh"))
    return _network(stock.base_model, "cls", [(stock.get_submodule(name), activation), *output])


def _network(
    encoder: PreTrainedModel, pooling: str, head: Head, mix: Sequence[float] = (1.0,), normalize: bool = False
) -> Network:
    config = encoder.config
    check_type(config.to_dict())
    layers = [layer for layer, _ in attention_blocks(encoder)]
    if sum(4 * weight.numel() for layer in layers for weight in layer.parameters()) > _MOST_LAYER_BYTES:
        raise Unconvertible("its layers take more than 2 GiB")

    weights = _embeddings(encoder)
    for number, layer in enumerate(layers):
        weights |= _layer(layer, number)
    for number, (linear, _) in enumerate(head):
        weights |= _weights(f"head.{number}", linear)
    shape = Shape(
        layers=len(layers),
        heads=config.num_attention_heads,
        epsilon=encoder.embeddings.LayerNorm.eps,
        activation=_activation(first_setting(config, "hidden_act", "activation", default="gelu")),
        mix=list(mix),
        pooling=pooling,
        head=[activation for _, activation in head],
        normalize=normalize,
    )
    arrays = {name: np.array(weight.detach().float().cpu().numpy(), order="C") for name, weight in weights.items()}
    return Network(shape, arrays)


def _embeddings(encoder: PreTrainedModel) -> dict[str, Tensor]:
    tables = encoder.embeddings
    weights = _weights("norm", tables.LayerNorm)
    weights["words"] = tables.word_embeddings.weight
    weights["positions"] = tables.position_embeddings.weight[first_position(encoder) :]
    if hasattr(tables, "token_type_embeddings"):
        weights["segments"] = tables.token_type_embeddings.weight
    if hasattr(encoder, "embeddings_project"):
        weights |= _weights("projection", encoder.embeddings_project)
    if encoder.config.model_type == "mpnet":
        limit = position_limit(encoder)
        distances = torch.arange(-limit, limit, device=encoder.device).roll(limit)
        buckets = encoder.encoder.relative_position_bucket(distances)
        weights["distances"] = encoder.encoder.relative_attention_bias(buckets).T
    return weights


def _layer(layer: nn.Module, number: int) -> dict[str, Tensor]:
    """The model types name a layer's modules differently, but have them in the same order."""
    linears, norms = _modules(layer, nn.Linear), _modules(layer, nn.LayerNorm)
    if (len(linears), len(norms)) != (6, 2):
        raise Unconvertible("its layers have other parts than BERT's")
    return {
        **_weights(f"{number}.attention_in", *linears[:3]),
        **_weights(f"{number}.attention_out", linears[3]),
        **_weights(f"{number}.attention_norm", norms[0]),
        **_weights(f"{number}.up", linears[4]),
        **_weights(f"{number}.down", linears[5]),
        **_weights(f"{number}.norm", norms[1]),
    }


def _weights(name: str, *modules: nn.Linear | nn.LayerNorm) -> dict[str, Tensor]:
    """Several modules that read the same input become one."""
    biases: list[Tensor] = [
        module.weight.new_zeros(len(module.weight)) if module.bias is None else module.bias for module in modules
    ]
    weights = [module.weight.detach() for module in modules]
    return {f"{name}.weight": torch.cat(weights), f"{name}.bias": torch.cat(biases)}


def _modules(parent: nn.Module, kind: type[Module]) -> list[Module]:
    return [module for module in parent.modules() if isinstance(module, kind)]


def _activation(name: str) -> Activation:
    if name.lower() not in _ACTIVATIONS:
        raise Unconvertible(f"it has the activation {name}")
    return _ACTIVATIONS[name.lower()]
