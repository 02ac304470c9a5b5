"""A sentence-transformers model's modules, read as settings for `TsdaeConfig`."""

from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.utils import cached_file

from hf_pairs.errors import Unpackable
from hf_pairs.formats.saved import hub_options, loading, read_model_json

POOLING_FLAGS = {"cls": "pooling_mode_cls_token", "mean": "pooling_mode_mean_tokens", "max": "pooling_mode_max_tokens"}
TANH = "torch.nn.modules.activation.Tanh"
_DENSE_KEYS = ("in_features", "out_features", "bias", "activation_function")
_KEPT_SETTINGS = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")
_OWN_PREPARATION = ("processing_kwargs", "query_length", "document_length", "tokenizer_args", "processor_kwargs")


class Dense(nn.Module):
    """sentence-transformers' `Dense`, with the same settings and weight names."""

    def __init__(self, in_features: int, out_features: int, bias: bool, activation_function: str) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)
        self.activation = getattr(nn, activation_function.rpartition(".")[2])()

    def forward(self, vectors: Tensor) -> Tensor:
        return self.activation(self.linear(vectors))


def read_embedder(name: Any, **options: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The settings of a sentence-transformers model and the weights of its dense layers; empty for any other."""
    modules = read_model_json(name, "modules.json", **options)
    general = (read_model_json(name, "config_sentence_transformers.json", **options) or {}) if modules else {}
    if not modules or general.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        return {}, {}

    def unsupported(what: str) -> Unpackable:
        return Unpackable(
            f"{name} has {what}. Training keeps a transformer, cls, mean or max pooling, plain dense layers and "
            "normalisation, in that order. Start from another model."
        )

    kinds = [module["type"].removeprefix("sentence_transformers.").rpartition(".")[2] for module in modules]
    normalize = kinds[-1] == "Normalize"
    expected = ["Transformer", "Pooling", *["Dense"] * (len(kinds) - 2 - normalize), *["Normalize"] * normalize]
    if kinds != expected or modules[0]["path"] or not all(m["type"].startswith("sentence_tr") for m in modules):
        raise unsupported(f"the modules {', '.join(module['type'] for module in modules)}")
    pooling, *dense = (
        read_model_json(name, f"{m['path']}/config.json", **options) for m in modules[1 : len(kinds) - normalize]
    )

    by_flag = {flag: mode for mode, flag in POOLING_FLAGS.items()}
    modes = pooling.get("pooling_mode") or [by_flag.get(k, k) for k, on in pooling.items() if on and "_mode_" in k]
    mode = modes if isinstance(modes, str) else "+".join(modes)
    if mode not in POOLING_FLAGS:
        raise unsupported(f"{mode} pooling")
    if general.get("default_prompt_name") and not pooling.get("include_prompt", True):
        raise unsupported("a default prompt that its pooling leaves out")

    weights: dict[str, Tensor] = {}
    for index, layer in enumerate(dense):
        if layer.get("use_residual") or not layer["activation_function"].startswith("torch.nn."):
            raise unsupported(f"the dense layer {layer}")
        weights |= {f"{index}.{k}": v for k, v in _module_weights(name, modules[index + 2]["path"], options).items()}
    transformer = read_model_json(name, "sentence_bert_config.json", **options) or {}
    settings = {
        "pooling": mode,
        "dense": [{key: layer[key] for key in _DENSE_KEYS} for layer in dense],
        "normalize": normalize,
        "max_seq_length": transformer.get("max_seq_length"),
        "embedder": {key: general[key] for key in _KEPT_SETTINGS if general.get(key)}
        | {
            "do_lower_case": transformer.get("do_lower_case", False),
            "include_prompt": pooling.get("include_prompt", True),
        },
    }
    return settings, weights


def check_plain_input(name: Any, **options: Any) -> None:
    """Refuse a model whose texts get more preparation than a prompt, lower case and a limit on their length."""
    transformer = read_model_json(name, "sentence_bert_config.json", **options) or {}
    general = read_model_json(name, "config_sentence_transformers.json", **options) or {}
    pooling = read_model_json(name, "1_Pooling/config.json", **options) or {}
    prompted = any((general.get("prompts") or {}).values())
    if any(map(transformer.get, _OWN_PREPARATION)) or (prompted and not pooling.get("include_prompt", True)):
        raise Unpackable(f"{name} prepares its texts in a way of its own.")


def _module_weights(name: Any, folder: str, options: dict[str, Any]) -> dict[str, Tensor]:
    with loading(name):
        options = hub_options(options)
        if path := cached_file(
            name, f"{folder}/model.safetensors", _raise_exceptions_for_missing_entries=False, **options
        ):
            return load_file(path)
        return torch.load(cached_file(name, f"{folder}/pytorch_model.bin", **options), "cpu", weights_only=True)
