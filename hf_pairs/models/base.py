"""What all our models share: a stock encoder inside, its tokenizer, and opening them from any saved layout."""

import json
from typing import Any, Self

import xxhash
from torch import nn
from transformers import (
    AutoConfig,
    AutoModel,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from hf_pairs.errors import InputError, setting
from hf_pairs.formats.files import ModelName, loading
from hf_pairs.formats.saved import EXPORT_WEIGHTS, Layout, SavedModel
from hf_pairs.models.backbone import position_limit
from hf_pairs.models.kernels import use_fast_modules
from hf_pairs.models.stock import AutoClass, cast, disable_hub_kernels, quietly, read_weights, stock_model


class PackedConfig(PreTrainedConfig):
    """The settings that all our models have.

    Attributes:
        format_version: The oldest version of the format that has this kind of model. A release refuses a later one.
        encoder: The stock encoder's config.
        base_model: The Hub id that the model started from, if any.
        pooling: How token vectors become one vector.
        max_seq_length: The most tokens that are read of an input. None leaves it to the tokenizer.
    """

    format_version: int = 1
    # A dict, not a sub-config: a wrapper resets a sub-config's attention implementation, and with it the mask.
    encoder: dict | None = None
    base_model: str | None = None
    pooling: str | None = None
    max_seq_length: int | None = None


class PackedModel(PreTrainedModel):
    """A model around a stock encoder that takes packed rows.

    Args:
        config: The settings.
        encoder: The stock model, which is used as it is. Without it, one is built from `config.encoder`.
    """

    accepts_loss_kwargs = True
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    def __init__(self, config: PackedConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        if encoder is None:
            encoder = self.auto_class(config).from_config(AutoConfig.for_model(**config.encoder or {}))
        else:
            for module in encoder.modules():
                module._is_hf_initialized = True  # or `post_init` would reset modules that the user replaced
        self.encoder = encoder
        config.encoder = encoder.config.to_dict()
        use_fast_modules(encoder)
        disable_hub_kernels(encoder)

    @classmethod
    def auto_class(cls, config: PackedConfig) -> AutoClass:
        """The stock class that holds the encoder of a model with this `config`, and in which it is exported."""
        return AutoModel

    @classmethod
    def from_pretrained(cls, path: ModelName, *args: Any, **options: Any) -> Self:
        """Reload a model that hf_pairs saved.

        Args:
            path: The folder or Hub id of an export or a checkpoint.
            *args: Passed to the stock `from_pretrained`.
            **options: Keywords of the stock `from_pretrained`.
        """
        return cls.from_saved(SavedModel.read(path, **options), *args)

    @classmethod
    def from_saved(cls, saved: SavedModel, *args: Any) -> Self:
        """`from_pretrained` for a model whose settings are already read."""
        if saved.own_type != cls.config_class.model_type:
            found = f"a {saved.own_type} model" if saved.own_type else "not a model that hf_pairs saved"
            fix = f"To start from it, call {cls.__name__}.from_encoder({saved.name!r})."
            raise InputError(f"{saved.name} is {found}. {fix}")
        if saved.layout is Layout.CHECKPOINT:
            with loading(saved.name), quietly():
                return super().from_pretrained(saved.name, *args, **saved.options | {"use_kernels": False})

        config = cls.config_class(**saved.own_config)
        model = cls(config, stock_model(saved, cls.auto_class(config)))
        loaded = model.encoder.state_dict(prefix="encoder.")
        model.load_state_dict(loaded | read_weights(saved, EXPORT_WEIGHTS))
        cast(model, model.encoder.dtype)
        return model.to(model.encoder.device).eval()

    def save_pretrained(self, *args: Any, **options: Any) -> None:
        """Write a checkpoint, which only hf_pairs loads. The parameters are the stock ones."""
        self.config.encoder = self.encoder.config.to_diff_dict()
        # The original format renames bert-base's LayerNorm weights, which a resumed Trainer would then skip.
        with quietly():
            super().save_pretrained(*args, **options | {"save_original_format": False})

    def get_input_embeddings(self) -> nn.Embedding:
        """The encoder's token embeddings."""
        return self.encoder.get_input_embeddings()

    def resize_token_embeddings(self, *args: Any, **options: Any) -> nn.Embedding:
        """Change the size of the vocabulary. The parameters are the stock ones."""
        return self.encoder.resize_token_embeddings(*args, **options)

    def length_limit(self, tokenizer: PreTrainedTokenizerBase, wanted: int | None = None) -> int:
        """The most tokens that an input keeps: as `wanted`, as saved with the model or `tokenizer`, or all that fit."""
        most = position_limit(self.encoder.base_model)
        if wanted is None:
            return min(most, self.config.max_seq_length or tokenizer.model_max_length)
        least = tokenizer.num_special_tokens_to_add(pair=True) + 2
        if not least <= wanted <= most:
            raise InputError(
                f"{setting('max_seq_length')} is {wanted}, but this model takes from {least} to {most} tokens."
            )
        return wanted

    def refuse_replica(self) -> None:
        """Raise an `InputError` if this is one of `DataParallel`'s copies."""
        if getattr(self, "_is_replica", False):
            raise InputError(
                "DataParallel would split packed rows apart from their labels. "
                "Start the script with `accelerate launch`, or show it one GPU with CUDA_VISIBLE_DEVICES=0."
            )


def load_tokenizer(name: ModelName, **options: Any) -> PreTrainedTokenizerBase:
    """The tokenizer in the folder or Hub model `name`. `options` go to the stock `from_pretrained`."""
    with loading(name), quietly():
        tokenizer = AutoTokenizer.from_pretrained(name, **{"trust_remote_code": False} | options)
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer that the `tokenizers` library can run. Save one in its folder.")
    return tokenizer


def tokenizer_digest(tokenizer: PreTrainedTokenizerBase) -> str:
    """A hash of how a tokenizer splits text, apart from the truncation and padding that its last call left set."""
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    rules |= {"truncation": tokenizer.truncation_side, "padding": None}
    return xxhash.xxh64_hexdigest(json.dumps(rules).encode())
