"""What the two pair models share: their classes, their loss, and the batch that they take."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_pairs.batching.packing import IGNORED, PackedBatch
from hf_pairs.data.labels import Label, TaskKind
from hf_pairs.models.backbone import as_rows
from hf_pairs.models.base import PackedConfig, PackedModel

Architecture = Literal["cross", "siamese"]


class PairConfig(PackedConfig):
    """The settings of any model that scores pairs.

    Attributes:
        classes: The user's labels, the positive one last if there are two. Empty for a regression.
        class_weights: How much each class counts in the loss.
        symmetric: Whether a pair's score is the same in both orders.
        threshold: The probability from which a pair gets the positive class.
        beats_baseline: Whether training raised its validation score above the baseline's. None if unknown.
        beats_chance: Whether that score was clearly better than guessing. None if unknown.
    """

    classes: list | None = None
    class_weights: list | None = None
    symmetric: bool = False
    threshold: float = 0.5
    beats_baseline: bool | None = None
    beats_chance: bool | None = None

    def forget_run(self) -> None:
        """Drop what an earlier run chose for its own data, and what it found."""
        self.update({"class_weights": None, "threshold": 0.5, "beats_baseline": None, "beats_chance": None})


class PairModel(PackedModel):
    """Scores pairs of texts. Two classes have one logit, more have one each, and a regression's output is its score."""

    architecture: ClassVar[Architecture]

    @property
    def kind(self) -> TaskKind:
        """Whether the model tells two classes apart, or more, or gives scores."""
        return TaskKind.BINARY if self.config.classes is None else TaskKind.of(self.config.classes)

    @property
    def is_regression(self) -> bool:
        """Whether the model gives scores in place of classes."""
        return self.kind is TaskKind.REGRESSION

    def set_classes(self, classes: Sequence[Label]) -> bool:
        """Give the model these classes, and return whether its output layer started anew."""
        raise NotImplementedError

    def rescale(self, scale: float, shift: ArrayLike) -> None:
        """Make `scale * logits + shift` the model's logits."""
        raise NotImplementedError

    def logits(self, rows: PackedBatch) -> Tensor:
        """[pairs, outputs] for these packed rows."""
        raise NotImplementedError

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
        """Score a batch from the model's collator, or for a cross-encoder, from the tokenizer.

        `sentence1` and `sentence2` are named so that a stock `Trainer` leaves those columns for the collator.
        """
        self.refuse_replica()
        rows = as_rows(
            input_ids,
            attention_mask,
            token_type_ids=token_type_ids,
            position_ids=position_ids,
            sentence_ids=sentence_ids,
            starts=starts,
        )
        logits = self.logits(rows)
        if labels is None:
            return SequenceClassifierOutput(logits=logits)
        ignored = labels == IGNORED
        losses = self.losses(logits, labels.masked_fill(ignored, 0))
        total = losses.masked_fill(ignored, 0).sum()
        count = (~ignored).sum() if num_items_in_batch is None else num_items_in_batch
        return SequenceClassifierOutput(loss=total / count, logits=logits)

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """One loss for each pair, from its `logits` and its class index or score in `labels`."""
        if self.is_regression:
            return (logits[:, 0] - labels) ** 2
        if logits.shape[1] == 1:
            losses = functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float(), reduction="none")
        else:
            losses = functional.cross_entropy(logits, labels.long(), reduction="none")
        # Class by class, since a tensor of the weights would be copied to the device at every step.
        for index, weight in enumerate(self.config.class_weights or ()):
            losses = torch.where(labels == index, losses * weight, losses)
        return losses
