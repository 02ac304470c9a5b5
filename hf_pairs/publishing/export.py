"""Our models in the stock formats, which load without hf_pairs."""

from pathlib import Path

from safetensors.torch import save_file
from transformers import PreTrainedTokenizerBase

from hf_pairs.data.labels import TaskKind
from hf_pairs.data.writing import write_json
from hf_pairs.formats.files import Json
from hf_pairs.formats.modules import IDENTITY, SIGMOID, TANH
from hf_pairs.formats.privacy import without_paths
from hf_pairs.formats.saved import EXPORT_CONFIG, EXPORT_MARK, EXPORT_WEIGHTS
from hf_pairs.formats.writing import (
    NewModule,
    Weights,
    give_weights_the_usual_mode,
    pooling_module,
    write_config,
    write_modules,
    write_tokenizer,
)
from hf_pairs.models.backbone import has_segments
from hf_pairs.models.base import PackedModel
from hf_pairs.models.pair_classifier import PairClassifier
from hf_pairs.models.sentence_encoder import SentenceEncoderModel
from hf_pairs.models.stock import quietly


def export(model: SentenceEncoderModel | PairClassifier, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Write a model as sentence-transformers and transformers load it, with our own two files beside it.

    Args:
        model: The model, which is not changed.
        tokenizer: Its tokenizer.
        folder: An empty folder, such as `staging` gives.
    """
    max_seq_length = model.length_limit(tokenizer)
    if isinstance(model, SentenceEncoderModel):
        _export_encoder(model, folder, max_seq_length)
    else:
        _export_classifier(model, folder, max_seq_length)
    write_tokenizer(folder, tokenizer, max_seq_length, has_segments(model.encoder.config))

    own_config = model.config.to_diff_dict()
    own_config.pop("encoder", None)
    write_json(folder / EXPORT_CONFIG, without_paths(own_config))
    own_weights = {name: weight for name, weight in model.state_dict().items() if not name.startswith("encoder.")}
    save_file(own_weights, folder / EXPORT_WEIGHTS)
    give_weights_the_usual_mode(folder)


def _save_stock(model: PackedModel, folder: Path, weights: Weights, settings: Json) -> None:
    with quietly():
        model.encoder.save_pretrained(folder, state_dict=weights, save_original_format=False)
    write_config(folder, settings | {EXPORT_MARK: True})


def _export_encoder(model: SentenceEncoderModel, folder: Path, max_seq_length: int) -> None:
    weights = model.encoder.state_dict()
    if model.pooler and model.stock_pooler:  # so that the stock model's `pooler_output` is our vector
        name = next(name for name, module in model.encoder.named_modules() if module is model.stock_pooler)
        weights |= model.pooler.linear.state_dict(prefix=f"{name}.")
    _save_stock(model, folder, weights, {})

    general = dict(model.config.embedder or {})
    transformer = {"max_seq_length": max_seq_length, "do_lower_case": general.pop("do_lower_case", False)}
    modules = _encoder_modules(model, general.pop("include_prompt", True))
    write_modules(folder, modules, transformer, general)


def _encoder_modules(model: SentenceEncoderModel, include_prompt: bool) -> list[NewModule]:
    config, size = model.config, model.encoder.config.hidden_size
    if model.pooler:
        pooler = NewModule("Dense", _dense_settings(size, size, TANH), model.pooler.state_dict())
        modules = [pooling_module(size, "cls", include_prompt), pooler]
    else:
        modules = [pooling_module(size, config.pooling or "mean", include_prompt)]
    for settings, layer in zip(config.dense or (), model.dense, strict=True):
        modules.append(NewModule("Dense", settings, layer.state_dict()))
    if config.normalize:
        modules.append(NewModule("Normalize"))
    return modules


def _export_classifier(model: PairClassifier, folder: Path, max_seq_length: int) -> None:
    activation = SIGMOID if model.kind is TaskKind.BINARY else IDENTITY
    settings = {
        "sentence_transformers": {"activation_fn": activation},
        "sbert_ce_default_activation_function": activation,  # its name before sentence-transformers 4
        "output_hidden_states": model.config.pooling == "layers",
    }
    _save_stock(model, folder, model.encoder.state_dict(), settings)
    if model.config.pooling != "native":
        transformer = {"max_seq_length": max_seq_length, "transformer_task": "feature-extraction"}
        general = {"model_type": "CrossEncoder", "activation_fn": activation}
        write_modules(folder, _classifier_modules(model), transformer, general)


def _classifier_modules(model: PairClassifier) -> list[NewModule]:
    size, layer = model.encoder.config.hidden_size, model.output_layer
    pooling = pooling_module(size, "cls" if model.config.pooling == "cls" else "mean")
    settings = _dense_settings(layer.in_features, layer.out_features, IDENTITY) | {"module_output_name": "scores"}
    head = NewModule("Dense", settings, layer.state_dict(prefix="linear."))
    if model.config.pooling == "layers":
        return [_layer_mix(model), pooling, head]
    return [pooling, head]


def _layer_mix(model: PairClassifier) -> NewModule:
    stock = model.encoder.config
    settings = {
        "word_embedding_dimension": stock.hidden_size,
        "num_hidden_layers": stock.num_hidden_layers,
        "layer_start": stock.num_hidden_layers + 1 - len(model.layer_mix),
    }
    return NewModule("WeightedLayerPooling", settings, {"layer_weights": model.layer_mix.detach().softmax(0)})


def _dense_settings(inputs: int, outputs: int, activation: str) -> Json:
    return {"in_features": inputs, "out_features": outputs, "bias": True, "activation_function": activation}
