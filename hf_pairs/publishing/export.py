"""Models in the stock formats, which load without hf_pairs."""

import copy
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from hf_pairs.data.writing import write_json
from hf_pairs.formats.saved import EXPORT_CONFIG, EXPORT_WEIGHTS
from hf_pairs.models.backbone import has_segments
from hf_pairs.models.embedder import POOLING_FLAGS, TANH
from hf_pairs.models.pair_classifier import PairClassifier
from hf_pairs.models.tsdae import TsdaeModel

# Every name that a model's own files can have at the root of its folder.
EXPORTED = (
    *("config.json", "model.safetensors", "README.md", EXPORT_CONFIG, EXPORT_WEIGHTS),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
    *("vocab.txt", "vocab.json", "merges.txt"),
    *("spiece.model", "spm.model", "sentencepiece.bpe.model", "tokenizer.model"),
)
MODULE_KINDS = ("Pooling", "Dense", "Normalize", "LayerNorm", "WeightedLayerPooling")
_IDENTITY = "torch.nn.modules.linear.Identity"

Module = tuple[str, dict[str, Any], dict[str, torch.Tensor]]  # a sentence-transformers class, its config and weights


@contextmanager
def staging(folder: Path, replaced: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yield a folder to write a model in, whose files then take the place of the model in `folder`.

    Nothing loads a folder without config.json, which is removed first and put in place last.
    """
    stage = folder / ".export.partial"
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir(parents=True)
    try:
        yield stage
        for name in (*EXPORTED, *replaced):
            (folder / name).unlink(missing_ok=True)
        for kind in MODULE_KINDS:
            for module in folder.glob(f"[0-9]_{kind}"):
                shutil.rmtree(module)
        for path in sorted(stage.iterdir(), key=lambda path: path.name == "config.json"):
            path.replace(folder / path.name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def export(model: TsdaeModel | PairClassifier, tokenizer: Any, folder: Path) -> None:
    encoder, config = model.encoder, model.config
    weights, stock_config = encoder.state_dict(), copy.deepcopy(encoder.config)
    length = model.length_limit(tokenizer)
    if isinstance(model, TsdaeModel):
        _write_encoder_modules(model, folder, length)
        if model.pooler is not None and model.stock_pooler is not None:  # so that `pooler_output` is our vector
            prefix = next(name for name, module in encoder.named_modules() if module is model.stock_pooler)
            weights |= {f"{prefix}.{name}": weight for name, weight in model.pooler.linear.state_dict().items()}
    else:
        activation = "torch.nn.modules.activation.Sigmoid" if len(config.classes) == 2 else _IDENTITY
        stock_config.sentence_transformers = {"activation_fn": activation}
        stock_config.output_hidden_states = config.pooling == "layers"
        if config.pooling != "native":
            _write_classifier_modules(model, folder, length, activation)

    encoder.save_pretrained(folder, state_dict=weights, save_original_format=False)
    stock_config.update({"architectures": encoder.config.architectures, "dtype": encoder.config.dtype})
    stock_config.save_pretrained(folder)
    _write_tokenizer(tokenizer, folder, length, segments=has_segments(stock_config))
    write_json(
        folder / EXPORT_CONFIG, {name: value for name, value in config.to_diff_dict().items() if name != "encoder"}
    )
    own = {name: weight for name, weight in model.state_dict().items() if not name.startswith("encoder.")}
    save_file(own, folder / EXPORT_WEIGHTS)


def _write_tokenizer(tokenizer: Any, folder: Path, length: int, segments: bool) -> None:
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.model_max_length = length
    tokenizer.backend_tokenizer.no_truncation()
    # Some tokenizers leave the segment ids out unless asked, and no stock loader asks.
    names = ["input_ids", *["token_type_ids"] * segments, "attention_mask"]
    tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = names
    tokenizer.save_pretrained(folder)


def _write_encoder_modules(model: TsdaeModel, folder: Path, length: int) -> None:
    config, size = model.config, model.encoder.config.hidden_size
    settings = dict(config.embedder or {})
    lower, include_prompt = settings.pop("do_lower_case", False), settings.pop("include_prompt", True)
    mode = {None: "mean", "pooler": "cls"}.get(config.pooling, config.pooling)
    modules = [_pooling(size, mode, {} if include_prompt else {"include_prompt": False})]
    if model.pooler is not None:
        pooler = {"in_features": size, "out_features": size, "bias": True, "activation_function": TANH}
        modules.append(("Dense", pooler, model.pooler.state_dict()))
    modules += [
        ("Dense", layer, dense.state_dict()) for layer, dense in zip(config.dense or (), model.dense, strict=True)
    ]
    modules += [("Normalize", {}, {})] * config.normalize
    _write_modules(folder, modules, {"max_seq_length": length, "do_lower_case": lower}, settings)


def _write_classifier_modules(model: PairClassifier, folder: Path, length: int, activation: str) -> None:
    stock, layer = model.encoder.config, model.output_layer
    modules: list[Module] = []
    if model.config.pooling == "layers":
        depth = {
            "num_hidden_layers": stock.num_hidden_layers,
            "layer_start": stock.num_hidden_layers + 1 - len(model.layer_mix),
        }
        mix = {"layer_weights": model.layer_mix.detach().softmax(0)}
        modules.append(("WeightedLayerPooling", {"word_embedding_dimension": stock.hidden_size, **depth}, mix))
    modules.append(_pooling(stock.hidden_size, "cls" if model.config.pooling == "cls" else "mean", {}))
    dense: dict[str, Any] = {"in_features": layer.in_features, "out_features": layer.out_features, "bias": True}
    dense |= {"activation_function": _IDENTITY, "module_output_name": "scores"}
    modules.append(("Dense", dense, {f"linear.{name}": weight for name, weight in layer.state_dict().items()}))
    transformer = {"max_seq_length": length, "transformer_task": "feature-extraction"}
    _write_modules(folder, modules, transformer, {"model_type": "CrossEncoder", "activation_fn": activation})


def _pooling(size: int, mode: str, extra: dict[str, Any]) -> Module:
    flags = {flag: name == mode for name, flag in POOLING_FLAGS.items()}
    return "Pooling", {"word_embedding_dimension": size, **flags, **extra}, {}


def _write_modules(folder: Path, modules: list[Module], transformer: dict[str, Any], general: dict[str, Any]) -> None:
    """In the older spelling of the format, which old and new releases of sentence-transformers both read."""
    listing = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, config, weights) in enumerate(modules, 1):
        path = f"{index}_{kind}"
        listing.append({"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"})
        (folder / path).mkdir()
        if config:
            write_json(folder / path / "config.json", config)
        if weights:
            save_file(weights, folder / path / "model.safetensors")
    write_json(folder / "modules.json", listing)
    write_json(folder / "sentence_bert_config.json", transformer)
    if general:
        write_json(folder / "config_sentence_transformers.json", general)
