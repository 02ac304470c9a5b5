"""A cross-encoder: both texts in one sequence, and a head on top."""

import os
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoModelForSequenceClassification
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_pairs.batching.packing import IGNORED, PackedBatch
from hf_pairs.data.labels import Label
from hf_pairs.errors import InputError, Unpackable
from hf_pairs.formats.saved import public_name, saved_config
from hf_pairs.models.backbone import as_rows, check_packing, pool, run_encoder
from hf_pairs.models.base import PackedConfig, PackedModel, load_stock, with_stock_class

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


class PairClassifierConfig(PackedConfig):
    """`classes` are the user's labels, the positive one last if there are two, and empty for a regression."""

    model_type = "pair_classifier"

    pooling: str | None = "native"
    classes: list | None = None
    class_weights: list | None = None
    symmetric: bool = False
    threshold: float = 0.5


class PairClassifier(PackedModel):
    """Two classes have one logit, more have one each, and a regression's one output is its score."""

    config_class = PairClassifierConfig

    def __init__(self, config: PairClassifierConfig, encoder: Any = None) -> None:
        super().__init__(config, encoder)
        if config.pooling not in POOLINGS:
            raise InputError(f"--pooling is {config.pooling!r}; a pair classifier takes one of {', '.join(POOLINGS)}.")
        if config.pooling != "native":
            self.dropout = nn.Dropout(0.1)
            self.classifier = nn.Linear(self.encoder.config.hidden_size, _outputs(config.classes))
        if config.pooling == "layers":
            self.layer_mix = nn.Parameter(torch.zeros(min(MIXED_LAYERS, self.encoder.config.num_hidden_layers)))
        self.post_init()

    @classmethod
    def auto_class(cls, config: PairClassifierConfig) -> Any:
        return AutoModelForSequenceClassification if config.pooling == "native" else AutoModel

    @classmethod
    def from_encoder(
        cls,
        encoder: Any,
        classes: Sequence[Label] | None = None,
        pooling: str | None = None,
        symmetric: bool = False,
        **options: Any,
    ) -> Self:
        """Start from an encoder, a TSDAE output or another classifier: a name, a folder or a model in memory.

        `PairTrainer` finds `classes` in its data; without it, they are 0 and 1 unless given.
        `options` go to the stock `from_pretrained`.
        """
        named = isinstance(encoder, str | os.PathLike)
        saved = (saved_config(encoder, **options) if named else None) or {}
        if saved.get("model_type") == cls.config_class.model_type and pooling in (None, saved["pooling"]):
            model = cls.from_pretrained(encoder, **options)
            model.config.update({"symmetric": symmetric, "threshold": 0.5, "class_weights": None})
        else:
            source = public_name(encoder if named else encoder.name_or_path, **options)
            config = cls.config_class(pooling=pooling or "native", symmetric=symmetric, base_model=source)
            auto_class = cls.auto_class(config)
            stock = load_stock(auto_class, encoder, **options) if named else with_stock_class(encoder, auto_class)
            check_packing(stock.base_model)
            model = cls(config, stock)
            model.check_head()
        if classes is not None or model.config.classes is None:
            model.set_classes((0, 1) if classes is None else classes)
        return model

    @property
    def output_layer(self) -> nn.Linear:
        head = self.encoder.classifier if self.config.pooling == "native" else self.classifier
        return getattr(head, "out_proj", head)

    @property
    def is_regression(self) -> bool:
        return self.config.classes == []

    def set_classes(self, classes: Sequence[Label]) -> None:
        """Give the model these classes. Unless they are the ones that it has, its output layer starts anew."""
        classes = list(classes)
        layer, outputs = self.output_layer, _outputs(classes)
        if classes != self.config.classes:
            layer.weight = nn.Parameter(layer.weight.new_empty(outputs, layer.in_features).normal_(std=0.02))
            layer.bias, layer.out_features = nn.Parameter(layer.weight.new_zeros(outputs)), outputs
        self.config.classes = classes
        names = list(map(str, classes[-outputs:])) or ["score"]
        stock = self.encoder.config
        stock.id2label, stock.label2id = dict(enumerate(names)), {name: index for index, name in enumerate(names)}
        self.encoder.num_labels = outputs
        # Left open, a stock model with one logit would train as a regression.
        problems = {0: "regression", 2: "multi_label_classification"}
        stock.problem_type = problems.get(len(classes), "single_label_classification")

    @torch.no_grad()
    def rescale(self, scale: float, shift: Any) -> None:
        """Fold `scale * logits + shift` into the output layer, where every loader will apply it."""
        layer = self.output_layer
        layer.weight.mul_(scale)
        layer.bias.mul_(scale).add_(torch.as_tensor(shift).to(layer.bias))

    def logits(self, rows: PackedBatch) -> Tensor:
        """[pairs, outputs]. Where `starts` is [orders, pairs], the mean over the orders."""
        pooling = self.config.pooling
        output = run_encoder(self.encoder.base_model, rows, all_layers=pooling == "layers")
        if pooling == "native":
            logits = self._native_head(output.last_hidden_state, rows)
        elif pooling == "layers":
            layers = torch.stack(
                [pool(hidden, rows, "mean") for hidden in output.hidden_states[-len(self.layer_mix) :]]
            )
            logits = self.classifier(self.dropout((layers * self.layer_mix.softmax(0)[:, None, None]).sum(0)))
        else:
            logits = self.classifier(self.dropout(pool(output.last_hidden_state, rows, pooling)))
        return logits.float().view(-1, rows["starts"].shape[-1], logits.shape[-1]).mean(0)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        sentence_ids: Tensor | None = None,
        starts: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        sentence1: None = None,
        sentence2: None = None,
    ) -> SequenceClassifierOutput:
        """Score a batch from `DataCollatorForPairs` or from the tokenizer.

        `sentence1` and `sentence2` are named so that a stock `Trainer` leaves those columns for the collator.
        """
        self.refuse_replica()
        packed = {"position_ids": position_ids, "sentence_ids": sentence_ids, "starts": starts}
        logits = self.logits(as_rows(input_ids, attention_mask, token_type_ids=token_type_ids, **packed))
        if labels is None:
            return SequenceClassifierOutput(logits=logits)
        counted = labels != IGNORED
        total = (self.losses(logits, labels * counted) * counted).sum()
        count = counted.sum() if num_items_in_batch is None else num_items_in_batch
        return SequenceClassifierOutput(loss=total / count, logits=logits)

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """One loss for each pair."""
        if self.is_regression:
            return (logits[:, 0] - labels) ** 2
        if logits.shape[1] == 1:
            losses = functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float(), reduction="none")
        else:
            losses = functional.cross_entropy(logits, labels.long(), reduction="none")
        # Summed from Python numbers, since a tensor of them would be copied to the device at every step.
        weights = enumerate(self.config.class_weights or ())
        return losses * sum(((labels == index) * (weight - 1) for index, weight in weights), start=1)

    @torch.no_grad()
    def check_head(self) -> None:
        """Refuse an architecture whose own head is not the one that we would apply."""
        ids, kind = torch.arange(5, 10, device=self.device)[None], self.encoder.config.model_type
        if self.config.pooling != "native" or kind in _HEADS:
            return
        training = self.encoder.training
        try:
            same = torch.allclose(self.eval().logits(as_rows(ids, None)), self.encoder(ids).logits.float(), atol=1e-4)
        except (AttributeError, RuntimeError):
            same = False
        self.train(training)
        if not same:
            raise Unpackable(f"The classification head of {kind} models is not supported. Add --pooling cls or mean.")

    def _native_head(self, hidden: Tensor, rows: PackedBatch) -> Tensor:
        config = self.encoder.config
        # Stock heads take a sequence and read its first token, so each pair is passed as a sequence of one.
        features = pool(hidden, rows, getattr(config, "classifier_pooling", "cls"))[:, None]
        for name in _HEADS.get(config.model_type, ("classifier",)):
            features = features.relu() if name == "relu" else self.encoder.get_submodule(name)(features)
        return features.flatten(1)


def _outputs(classes: Sequence[Label] | None) -> int:
    return len(classes) if classes and len(classes) > 2 else 1
