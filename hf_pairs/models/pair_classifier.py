"""A cross-encoder: both texts in one sequence, and a head on top."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoModelForSequenceClassification, PreTrainedModel

from hf_pairs.batching.packing import PackedBatch
from hf_pairs.data.labels import Label, TaskKind
from hf_pairs.errors import InputError, Unpackable, setting
from hf_pairs.formats.files import ModelName
from hf_pairs.formats.saved import SavedModel
from hf_pairs.models.backbone import as_rows, check_packing, evaluating, pool, run_encoder
from hf_pairs.models.base import PackedConfig
from hf_pairs.models.pair_model import PairConfig, PairModel
from hf_pairs.models.stock import AutoClass, Start, open_start, public_name, stock_model

POOLINGS = ("native", "cls", "mean", "layers")
MIXED_LAYERS = 4

# The modules between the encoder and the logits, for the heads that are not a single `classifier` module.
_HEADS = {
    "bert": ("bert.pooler", "dropout", "classifier"),
    "albert": ("albert.pooler", "albert.pooler_activation", "dropout", "classifier"),
    "distilbert": ("pre_classifier", "relu", "dropout", "classifier"),
    "modernbert": ("head", "drop", "classifier"),
    "deberta-v2": ("pooler", "dropout", "classifier"),
}
# Left open, a stock model with one logit would train as a regression.
_PROBLEM_TYPES = {
    TaskKind.BINARY: "multi_label_classification",
    TaskKind.MULTICLASS: "single_label_classification",
    TaskKind.REGRESSION: "regression",
}


class PairClassifierConfig(PairConfig):
    """A cross-encoder's settings.

    Attributes:
        pooling: "native" for the architecture's own head, or a linear layer on "cls", "mean" or "layers".
    """

    model_type = "pair_classifier"

    pooling: str | None = "native"


class PairClassifier(PairModel):
    """Scores a pair by reading its two texts together. Start one with `from_encoder`.

    It needs thousands of labels. `SiameseClassifier` learns from fewer.

    Args:
        config: The settings.
        encoder: The stock model, which is used as it is. Without it, one is built from `config.encoder`.
    """

    architecture = "cross"
    config_class = PairClassifierConfig

    def __init__(self, config: PairClassifierConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config, encoder)
        if config.pooling not in POOLINGS:
            raise InputError(
                f"{setting('pooling')} is {config.pooling!r}; a pair classifier takes one of {', '.join(POOLINGS)}."
            )
        stock = self.encoder.config
        if config.pooling != "native":
            self.dropout = nn.Dropout(0.1)
            self.classifier = nn.Linear(stock.hidden_size, _output_count(config.classes or ()))
        if config.pooling == "layers":
            self.layer_mix = nn.Parameter(torch.zeros(min(MIXED_LAYERS, stock.num_hidden_layers)))
        self.post_init()

    @classmethod
    def auto_class(cls, config: PackedConfig) -> AutoClass:
        """The stock class that holds the encoder: with its own head, or bare."""
        return AutoModelForSequenceClassification if config.pooling == "native" else AutoModel

    @classmethod
    def from_encoder(
        cls,
        encoder: ModelName | Start,
        classes: Sequence[Label] | None = None,
        pooling: str | None = None,
        symmetric: bool = False,
        **options: Any,
    ) -> Self:
        """Start from an encoder, a TSDAE output or another classifier.

        Args:
            encoder: A folder, a Hub id, or a `transformers` model in memory, which is used as it is and not copied.
            classes: The labels, the positive one last, or none for a regression. They are 0 and 1 by default.
                `PairTrainer` sets them from its data.
            pooling: "native", "cls", "mean" or "layers". One of our classifiers keeps its own by default.
            symmetric: Whether a pair's score is the same in both orders.
            **options: Keywords of the stock `from_pretrained`.
        """
        start = open_start(encoder, options)
        if isinstance(start, SavedModel) and cls._can_continue(start, pooling):
            model = cls.from_saved(start)
            model.config.forget_run()
            model.config.symmetric = symmetric
        else:
            config = cls.config_class(pooling=pooling or "native", symmetric=symmetric, base_model=public_name(start))
            model = cls.around(start, config)
        if classes is not None:
            model.set_classes(classes)
        elif model.config.classes is None:
            model.set_classes((0, 1))
        return model

    @classmethod
    def around(cls, start: Start, config: PairClassifierConfig) -> Self:
        """A model with this `config` around the stock model in `start`, whose own head stays as it is.

        Raises:
            Unpackable: If packed rows would change its output.
        """
        stock = stock_model(start, cls.auto_class(config))
        check_packing(stock.base_model)
        model = cls(config, stock)
        model._check_head()
        return model

    @property
    def output_layer(self) -> nn.Linear:
        """The layer that gives the logits."""
        head = self.encoder.classifier if self.config.pooling == "native" else self.classifier
        return getattr(head, "out_proj", head)

    def set_classes(self, classes: Sequence[Label]) -> bool:
        """Give the model these classes, and return whether its output layer started anew.

        It is kept for classes that equal the present ones, as False and True equal 0 and 1.
        """
        classes = list(classes)
        outputs = _output_count(classes)
        is_new = classes != self.config.classes
        if is_new:
            layer = self.output_layer
            layer.weight = nn.Parameter(layer.weight.new_empty(outputs, layer.in_features).normal_(std=0.02))
            layer.bias = nn.Parameter(layer.weight.new_zeros(outputs))
            layer.out_features = outputs
        self.config.classes = classes

        names = [str(label) for label in classes[-outputs:]] or ["score"]
        stock = self.encoder.config
        stock.id2label = dict(enumerate(names))
        stock.label2id = {name: index for index, name in enumerate(names)}
        stock.problem_type = _PROBLEM_TYPES[self.kind]
        self.encoder.num_labels = outputs
        return is_new

    @torch.no_grad()
    def rescale(self, scale: float, shift: ArrayLike) -> None:
        """Fold `scale * logits + shift` into the output layer, where every loader will apply it."""
        layer = self.output_layer
        layer.weight.mul_(scale)
        layer.bias.mul_(scale).add_(torch.as_tensor(shift).to(layer.bias))

    def logits(self, rows: PackedBatch) -> Tensor:
        """[pairs, outputs] for these packed rows. Where `starts` is [orders, pairs], the mean over the orders."""
        if self.config.pooling == "native":
            logits = self._native_logits(rows)
        else:
            logits = self.classifier(self.dropout(self._pooled(rows)))
        pairs = rows["starts"].shape[-1]
        return logits.float().view(-1, pairs, logits.shape[-1]).mean(0)

    @classmethod
    def _can_continue(cls, saved: SavedModel, pooling: str | None) -> bool:
        return saved.own_type == cls.config_class.model_type and pooling in (None, saved.own_config["pooling"])

    def _check_head(self) -> None:
        """Refuse an architecture whose own head is not the one that we would apply."""
        model_type = self.encoder.config.model_type
        if self.config.pooling != "native" or model_type in _HEADS:
            return
        ids = torch.arange(5, 10, device=self.device)[None]
        try:
            with evaluating(self):
                agrees = torch.allclose(self.logits(as_rows(ids, None)), self.encoder(ids).logits.float(), atol=1e-4)
        except (AttributeError, RuntimeError):
            agrees = False
        if not agrees:
            problem = f"The classification head of {model_type} models is not supported."
            raise Unpackable(f"{problem} Add {setting('pooling', 'cls')} or {setting('pooling', 'mean')}.")

    def _native_logits(self, rows: PackedBatch) -> Tensor:
        config = self.encoder.config
        hidden = run_encoder(self.encoder.base_model, rows).last_hidden_state
        # Stock heads take a sequence and read its first token, so each pair is passed as a sequence of one.
        features = pool(hidden, rows, getattr(config, "classifier_pooling", "cls"))[:, None]
        for name in _HEADS.get(config.model_type, ("classifier",)):
            layer = functional.relu if name == "relu" else self.encoder.get_submodule(name)
            features = layer(features)
        return features.flatten(1)

    def _pooled(self, rows: PackedBatch) -> Tensor:
        mixes_layers = self.config.pooling == "layers"
        output = run_encoder(self.encoder.base_model, rows, all_layers=mixes_layers)
        if not mixes_layers:
            return pool(output.last_hidden_state, rows, self.config.pooling)
        top_layers = output.hidden_states[-len(self.layer_mix) :]
        means = torch.stack([pool(hidden, rows, "mean") for hidden in top_layers])
        return (means * self.layer_mix.softmax(0)[:, None, None]).sum(0)


def _output_count(classes: Sequence[Label]) -> int:
    return len(classes) if TaskKind.of(classes) is TaskKind.MULTICLASS else 1
