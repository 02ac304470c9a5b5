"""What both models share: a stock encoder inside, and opening it from any saved format."""

import copy
import json
from typing import Any, Self

import torch
import xxhash
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedConfig, PreTrainedModel
from transformers.utils import cached_file

from hf_pairs.errors import InputError, Unpackable
from hf_pairs.formats.saved import EXPORT_WEIGHTS, FORMAT_VERSION, hub_options, loading, saved_config
from hf_pairs.models.backbone import position_limit
from hf_pairs.models.kernels import disable_hub_kernels, use_fast_modules


class PackedConfig(PreTrainedConfig):
    format_version: int = FORMAT_VERSION
    # A dict, not a sub-config: a wrapper resets a sub-config's attention implementation, and with it the mask.
    encoder: dict | None = None
    base_model: str | None = None
    pooling: str | None = None
    max_seq_length: int | None = None


class PackedModel(PreTrainedModel):
    accepts_loss_kwargs = True
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    def __init__(self, config: Any, encoder: Any = None) -> None:
        super().__init__(config)
        if encoder is None:
            encoder = self.auto_class(config).from_config(AutoConfig.for_model(**config.encoder))
        else:
            for module in encoder.modules():
                module._is_hf_initialized = True  # or `post_init` would reset modules that the user replaced
        self.encoder = encoder
        config.encoder = encoder.config.to_dict()
        use_fast_modules(encoder)
        disable_hub_kernels(encoder)

    @classmethod
    def auto_class(cls, config: Any) -> Any:
        """The stock class that holds the encoder, and in which it is exported."""
        return AutoModel

    @classmethod
    def from_pretrained(cls, path: Any, *args: Any, **options: Any) -> Self:
        """Reload a model from an export or a checkpoint, in a folder or on the Hub."""
        saved = saved_config(path, **options)
        if saved is None or saved["model_type"] != cls.config_class.model_type:
            found = f"a {saved['model_type']} model" if saved else "not a model that hf_pairs saved"
            raise InputError(f"{path} is {found}. To start from it, call {cls.__name__}.from_encoder({str(path)!r}).")
        if "encoder" in saved:
            with loading(path):
                return super().from_pretrained(path, *args, **options | {"use_kernels": False})
        config = cls.config_class(**saved)
        model = cls(config, load_stock(cls.auto_class(config), path, **options))
        own = {name: tensor for name, tensor in model.state_dict().items() if name.startswith("encoder.")}
        with loading(path):
            model.load_state_dict(own | load_file(cached_file(path, EXPORT_WEIGHTS, **hub_options(options))))
        return model.to(model.encoder.device, model.encoder.dtype).eval()

    def save_pretrained(self, *args: Any, **options: Any) -> None:
        self.config.encoder = self.encoder.config.to_diff_dict()
        # The original format renames bert-base's LayerNorm weights, which a resumed Trainer would then skip.
        super().save_pretrained(*args, **options | {"save_original_format": False})

    def get_input_embeddings(self) -> Any:
        return self.encoder.get_input_embeddings()

    def resize_token_embeddings(self, *args: Any, **options: Any) -> Any:
        return self.encoder.resize_token_embeddings(*args, **options)

    def length_limit(self, tokenizer: Any, wanted: int | None = None) -> int:
        """The most tokens that a text keeps: as wanted, as saved with the model, or as many as fit."""
        limit, least = position_limit(self.encoder.base_model), tokenizer.num_special_tokens_to_add(pair=True) + 2
        if wanted is not None and not least <= wanted <= limit:
            raise InputError(f"--max_seq_length is {wanted}, but this model takes from {least} to {limit} tokens.")
        return wanted or min(limit, self.config.max_seq_length or tokenizer.model_max_length)

    def refuse_replica(self) -> None:
        if getattr(self, "_is_replica", False):
            raise InputError(
                "DataParallel would split packed rows apart from their labels. "
                "Start the script with `accelerate launch`, or show it one GPU with CUDA_VISIBLE_DEVICES=0."
            )


def load_stock(auto_class: Any, name: Any, **options: Any) -> Any:
    """A stock model with fp32 master weights, whatever precision it was stored in."""
    options = {"dtype": torch.float32, "trust_remote_code": False} | options | {"use_kernels": False}
    saved = saved_config(name, **options)
    with loading(name):
        if not (saved and "encoder" in saved):
            model, info = auto_class.from_pretrained(name, **options | {"output_loading_info": True})
        else:
            weights = load_file(cached_file(name, "model.safetensors", **hub_options(options)))
            config = AutoConfig.for_model(**saved["encoder"])
            model, info = auto_class._model_mapping[type(config)].from_pretrained(
                None,
                config=config,
                state_dict={k.removeprefix("encoder."): v for k, v in weights.items() if k.startswith("encoder.")},
                dtype=options["dtype"],
                output_loading_info=True,
                use_kernels=False,
            )
    if model.config.is_encoder_decoder:
        raise Unpackable(f"{name} is an encoder-decoder model ({model.config.model_type}), and an encoder is needed.")
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    if missing := sorted(key for key in info["missing_keys"] if key.startswith(prefix) and "pooler" not in key):
        raise InputError(f"{name} lacks {len(missing)} of its encoder's weights, such as {missing[0]}.")
    return model


def with_stock_class(model: Any, auto_class: Any) -> Any:
    """A model in memory as `auto_class` would hold it: the very same encoder, with its edits and frozen layers."""
    disable_hub_kernels(model)
    encoder = model.float().base_model
    if type(model) is auto_class._model_mapping[type(model.config)] and getattr(model, "pooler", True):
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


def load_tokenizer(name: Any, **options: Any) -> Any:
    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, **{"trust_remote_code": False} | options)
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer that the `tokenizers` library can run. Save one in its folder.")
    return tokenizer


def tokenizer_digest(tokenizer: Any) -> str:
    """A hash of how a tokenizer splits text, apart from the truncation and padding that its last call left set."""
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {
        "truncation": tokenizer.truncation_side,
        "padding": None,
    }
    return xxhash.xxh64_hexdigest(json.dumps(rules).encode())
