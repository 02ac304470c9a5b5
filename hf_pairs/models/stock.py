"""Stock `transformers` models, loaded from any saved layout or taken over in memory."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, PreTrainedModel
from transformers.utils import logging as hf_logging

from hf_pairs.errors import InputError, Unpackable
from hf_pairs.formats.files import Json, ModelFiles, ModelName, Options, loading
from hf_pairs.formats.saved import EXPORT_CONFIG, Layout, SavedModel, as_hub_id

AutoClass: TypeAlias = type[AutoModel] | type[AutoModelForSequenceClassification]
Start: TypeAlias = SavedModel | PreTrainedModel  # what a new model starts from


def open_start(encoder: ModelName | Start, options: Options) -> Start:
    """A model's name as a `SavedModel`, read with these `options`. A model in memory stays as it is."""
    if isinstance(encoder, str | os.PathLike):
        return SavedModel.read(encoder, **options)
    return encoder


def stock_model(start: Start, auto_class: AutoClass) -> PreTrainedModel:
    """`start` as `auto_class` holds it, with fp32 master weights, whatever precision it was stored in."""
    if isinstance(start, SavedModel):
        return _load(start, auto_class)
    return _take_over(start, auto_class)


def public_name(start: Start) -> str | None:
    """The Hub id that a model comes from, or None. A folder's path is private, and is recorded nowhere."""
    if isinstance(start, SavedModel):
        return start.public_name
    files = ModelFiles(str(start.name_or_path), {})
    if files.is_folder:
        return as_hub_id((files.read_json(EXPORT_CONFIG) or {}).get("base_model"))
    # The relative path of a folder that is gone looks just like a Hub id.
    return files.name if files.is_downloaded() else None


def safe_options(options: Options) -> Options:
    """Keywords for a stock `from_pretrained` that runs no code from the Hub, unless `options` trust the model's."""
    return {"trust_remote_code": False} | options | {"use_kernels": False}


def disable_hub_kernels(model: nn.Module) -> None:
    """Keep `train()` and `eval()` from fetching and running code from the Hub, as they do on a GPU."""
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            module.use_kernels = False


def read_weights(saved: SavedModel, file: str) -> dict[str, Tensor]:
    """The tensors in one of a model's safetensors files."""
    path = saved.files.require(file)
    with loading(saved.name):
        return load_file(path)


def with_prefix(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The weights whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}


def cast(model: nn.Module, dtype: torch.dtype) -> None:
    """Cast a model in place, except for its rotary frequencies: in bf16, they put position 512 half a radian off."""
    frequencies = {name: buffer for name, buffer in model.named_buffers() if "inv_freq" in name}
    model.to(dtype)
    for name, buffer in frequencies.items():
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, buffer)


@contextmanager
def quietly() -> Iterator[None]:
    """While open, transformers shows no bar for weights, and no report on heads that we know to be new."""
    level = hf_logging.get_verbosity()
    hook = hf_logging.set_tqdm_hook(_hidden_bar)
    hf_logging.set_verbosity_error()
    try:
        yield
    finally:
        hf_logging.set_verbosity(level)
        hf_logging.set_tqdm_hook(hook)


def _hidden_bar(factory: Callable[..., object], args: tuple[object, ...], options: Options) -> object:
    return factory(*args, **options | {"disable": True})


def _load(saved: SavedModel, auto_class: AutoClass) -> PreTrainedModel:
    options = safe_options({"dtype": torch.float32} | saved.options)
    with loading(saved.name), quietly():
        if saved.layout is Layout.CHECKPOINT:
            model, report = _load_from_checkpoint(saved, auto_class, options["dtype"])
        else:
            model, report = auto_class.from_pretrained(saved.name, **options | {"output_loading_info": True})
    if model.config.is_encoder_decoder:
        model_type = model.config.model_type
        raise Unpackable(f"{saved.name} is an encoder-decoder model ({model_type}), and an encoder is needed.")

    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    missing = sorted(name for name in report["missing_keys"] if name.startswith(prefix) and "pooler" not in name)
    if missing:
        raise InputError(f"{saved.name} lacks {len(missing)} of its encoder's weights, such as {missing[0]}.")
    return model


def _load_from_checkpoint(saved: SavedModel, auto_class: AutoClass, dtype: torch.dtype) -> tuple[PreTrainedModel, Json]:
    config = AutoConfig.for_model(**saved.own_config["encoder"])
    return auto_class._model_mapping[type(config)].from_pretrained(
        None,
        config=config,
        state_dict=with_prefix(read_weights(saved, "model.safetensors"), "encoder."),
        dtype=dtype,
        output_loading_info=True,
        use_kernels=False,
    )


def _take_over(model: PreTrainedModel, auto_class: AutoClass) -> PreTrainedModel:
    """The result holds the very same encoder, with its edits and frozen layers."""
    disable_hub_kernels(model)
    encoder = model.float().base_model
    is_right_class = type(model) is auto_class._model_mapping[type(model.config)]
    if is_right_class and getattr(model, "pooler", True):
        return model

    stock = auto_class.from_config(copy.deepcopy(model.config), dtype=torch.float32).to(model.device)
    # The stock loaders warn of a pooler that is missing, and of one that they don't expect.
    if hasattr(encoder, "pooler") and None in (encoder.pooler, stock.base_model.pooler):
        encoder.pooler = stock.base_model.pooler
        encoder.pooler_activation = getattr(stock.base_model, "pooler_activation", None)
    if stock.base_model is stock:
        return encoder
    stock.config = encoder.config
    setattr(stock, stock.base_model_prefix, encoder)
    return stock
