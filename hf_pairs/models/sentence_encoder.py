"""A sentence encoder: a stock encoder, pooling, and any dense layers."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, PreTrainedModel

from hf_pairs.batching.packing import PackedBatch
from hf_pairs.errors import InputError, setting
from hf_pairs.formats.files import Json, ModelName, loading
from hf_pairs.formats.modules import TANH, EncoderRecipe
from hf_pairs.formats.saved import Layout, SavedModel
from hf_pairs.models.backbone import check_packing, pool, run_encoder
from hf_pairs.models.base import PackedConfig, PackedModel
from hf_pairs.models.stock import Start, open_start, public_name, read_weights, stock_model, with_prefix

POOLINGS = ("cls", "mean", "max", "pooler")

_VECTOR_SETTINGS = ("pooling", "dense", "normalize", "max_seq_length", "embedder")


class Dense(nn.Module):
    """sentence-transformers' `Dense`, with the same settings and weight names."""

    def __init__(self, in_features: int, out_features: int, bias: bool, activation_function: str) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)
        self.activation = getattr(nn, activation_function.rpartition(".")[2])()

    def forward(self, vectors: Tensor) -> Tensor:
        """[n, in_features] to [n, out_features]."""
        return self.activation(self.linear(vectors))


class SentenceEncoderConfig(PackedConfig):
    """How token vectors become a sentence's vector.

    Attributes:
        pooling: "cls", "mean", "max" or "pooler". None is the mean, until a recipe chooses.
        dense: The settings of each dense layer after the pooling.
        normalize: Whether vectors have unit length.
        embedder: The prompts and other settings of a sentence-transformers starting model. None for a bare encoder.
    """

    model_type = "sentence_encoder"

    dense: list | None = None
    normalize: bool = False
    embedder: dict | None = None

    @property
    def prompt(self) -> str:
        """What sentence-transformers puts before every text."""
        settings = self.embedder or {}
        return settings.get("prompts", {}).get(settings.get("default_prompt_name"), "")

    def cased(self, texts: Sequence[str]) -> Sequence[str]:
        """The texts, in lower case if the model asks for it."""
        if (self.embedder or {}).get("do_lower_case"):
            return [text.lower() for text in texts]
        return texts

    def vector_settings(self) -> Json:
        """The settings that decide the vectors."""
        return {name: getattr(self, name) for name in _VECTOR_SETTINGS}


class SentenceEncoderModel(PackedModel):
    """Turns packed rows into one vector for each sentence. It has no loss of its own.

    Args:
        config: The settings.
        encoder: The stock encoder, which is used as it is. Without it, one is built from `config.encoder`.
    """

    config_class: type[SentenceEncoderConfig] = SentenceEncoderConfig

    def __init__(self, config: SentenceEncoderConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config, encoder)
        self.dense = nn.Sequential(*(Dense(**layer) for layer in config.dense or ()))
        self.post_init()
        self.pooler: Dense | None = None
        self.set_pooling(config.pooling)

    @classmethod
    def from_encoder(cls, encoder: ModelName | Start, pooling: str | None = None, **options: Any) -> Self:
        """Start from any encoder. A sentence encoder, ours or sentence-transformers', keeps its vectors.

        Args:
            encoder: A folder, a Hub id, or a `transformers` model in memory, which is used as it is and not copied.
            pooling: A pooling in place of the model's own.
            **options: Keywords of the stock `from_pretrained`.
        """
        return cls.assemble(open_start(encoder, options), pooling)

    @classmethod
    def assemble(cls, start: Start, pooling: str | None, **own_settings: object) -> Self:
        """A new model around the encoder, pooling and dense layers of `start`.

        Args:
            start: A saved model, or a `transformers` model in memory.
            pooling: A pooling in place of the model's own.
            **own_settings: The fields that a subclass adds to the config.
        """
        settings, weights = _read_vector_layers(start)
        stock = stock_model(start, AutoModel)
        check_packing(stock)
        settings["pooling"] = pooling or settings.get("pooling")
        model = cls(cls.config_class(**settings, **own_settings, base_model=public_name(start)), stock)

        model.dense.load_state_dict(with_prefix(weights, "dense."))
        pooler_weights = with_prefix(weights, "pooler.")
        if model.pooler and pooler_weights:
            model.pooler.load_state_dict(pooler_weights)
        return model.to(stock.device).train(stock.training)

    @property
    def dim(self) -> int:
        """The size of a sentence's vector."""
        if self.config.dense:
            return self.config.dense[-1]["out_features"]
        return self.encoder.config.hidden_size

    @property
    def stock_pooler(self) -> nn.Linear | None:
        """The encoder's own dense layer on the first token, if it has one."""
        pooler = getattr(self.encoder, "pooler", None)
        return getattr(pooler, "dense", pooler)

    def set_pooling(self, pooling: str | None) -> None:
        """Use this pooling. "pooler" is a dense layer and tanh on the first token, starting from the encoder's own."""
        if pooling is not None and pooling not in POOLINGS:
            raise InputError(
                f"{setting('pooling')} is {pooling!r}; a sentence encoder takes one of {', '.join(POOLINGS)}."
            )
        self.config.pooling = pooling
        if pooling != "pooler":
            self.pooler = None
        elif self.pooler is None:
            size = self.encoder.config.hidden_size
            self.pooler = Dense(size, size, True, TANH).to(self.encoder.device)
            if self.stock_pooler is not None:
                self.pooler.linear.load_state_dict(self.stock_pooler.state_dict())

    def embed(self, rows: PackedBatch) -> Tensor:
        """[sentences, dim] for the sentences in these packed rows, before any normalisation."""
        hidden = run_encoder(self.encoder, rows).last_hidden_state
        if self.pooler:
            return self.dense(self.pooler(pool(hidden, rows, "cls")))
        return self.dense(pool(hidden, rows, self.config.pooling or "mean"))

    def sentence_embedding(self, rows: PackedBatch) -> Tensor:
        """The vectors that sentence-transformers gives for the exported model."""
        return self.normalized(self.embed(rows))

    def normalized(self, vectors: Tensor) -> Tensor:
        """`embed`'s vectors in fp32, and at unit length if the model asks for it."""
        return functional.normalize(vectors.float()) if self.config.normalize else vectors.float()

    def vector_weights(self) -> list[Tensor]:
        """The weights that decide the vectors. A stock pooler doesn't, and is drawn anew where it is missing."""
        used = [weight for name, weight in self.encoder.state_dict().items() if not name.startswith("pooler.")]
        for layers in filter(None, (self.pooler, self.dense)):
            used += layers.state_dict().values()
        return used


def _read_vector_layers(start: Start) -> tuple[Json, dict[str, Tensor]]:
    """The settings and weights of what follows the encoder, under our names for them."""
    if not isinstance(start, SavedModel):
        return {}, {}
    if start.layout is Layout.CHECKPOINT and "dense" in start.own_config:
        settings = {name: start.own_config.get(name) for name in _VECTOR_SETTINGS}
        return settings, read_weights(start, "model.safetensors")

    recipe = start.stack.encoder_recipe() if start.stack else EncoderRecipe()
    weights = {}
    for index, folder in enumerate(recipe.dense_folders):
        for name, weight in _read_module_weights(start, folder).items():
            weights[f"dense.{index}.{name}"] = weight
    return recipe.settings, weights


def _read_module_weights(saved: SavedModel, folder: str) -> dict[str, Tensor]:
    file = f"{folder}/model.safetensors"
    pickled = None if saved.files.find(file) else saved.files.find(f"{folder}/pytorch_model.bin")
    if pickled is None:
        return read_weights(saved, file)
    with loading(saved.name):
        return torch.load(pickled, "cpu", weights_only=True)
