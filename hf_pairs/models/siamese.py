"""A siamese pair model: one sentence encoder reads each text alone, and their cosine gives the logit."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from hf_pairs.batching.packing import PackedBatch
from hf_pairs.data.labels import Label, TaskKind
from hf_pairs.errors import InputError, setting
from hf_pairs.formats.files import ModelName
from hf_pairs.formats.saved import SIAMESE
from hf_pairs.models.pair_model import PairConfig, PairModel
from hf_pairs.models.sentence_encoder import SentenceEncoderConfig, SentenceEncoderModel
from hf_pairs.models.stock import Start, open_start


class SiameseConfig(SentenceEncoderConfig, PairConfig):
    """A siamese model's settings: those of a sentence encoder, and those of a pair model."""

    model_type = SIAMESE

    format_version: int = 2
    symmetric: bool = True


class SiameseClassifier(SentenceEncoderModel, PairModel):
    """Scores a pair as `scale * cosine + shift`, for two classes or for scores. Start one with `from_encoder`.

    It ranks pairs as its encoder does before any training, and so needs few labels. It stays a sentence encoder.

    Args:
        config: The settings.
        encoder: The stock encoder, which is used as it is. Without it, one is built from `config.encoder`.
    """

    architecture = "siamese"
    config_class = SiameseConfig

    def __init__(self, config: SiameseConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config, encoder)
        self.scale = nn.Parameter(torch.ones(1))
        self.shift = nn.Parameter(torch.zeros(1))

    @classmethod
    def from_encoder(cls, encoder: ModelName | Start, pooling: str | None = None, **options: Any) -> Self:
        """Start from any encoder, with its cosine as the logit. `PairTrainer` fits the scale and the shift first.

        Args:
            encoder: A folder, a Hub id, or a `transformers` model in memory, which is used as it is and not copied.
            pooling: "cls", "mean", "max" or "pooler", in place of the model's own. A plain encoder's is the mean.
            **options: Keywords of the stock `from_pretrained`.
        """
        model = cls.assemble(open_start(encoder, options), pooling, classes=[0, 1])
        config = model.config
        config.pooling = config.pooling or "mean"
        if config.embedder:
            config.embedder.pop("similarity_fn_name", None)  # what is trained is the cosine
        return model

    def set_classes(self, classes: Sequence[Label]) -> bool:
        """Give the model two classes, or none for a regression. Returns False, since it has no layer to start anew."""
        if TaskKind.of(classes) is TaskKind.MULTICLASS:
            raise InputError(
                f"A siamese model takes two classes or scores, but the labels are {list(classes)}. "
                f"Use {setting('architecture', 'cross')}, or {setting('task', 'regression')} if they are grades."
            )
        self.config.classes = list(classes)
        return False

    @torch.no_grad()
    def set_head(self, scale: float, shift: float) -> None:
        """Make `scale * cosine + shift` the logit."""
        self.scale.fill_(scale)
        self.shift.fill_(shift)

    @torch.no_grad()
    def rescale(self, scale: float, shift: ArrayLike) -> None:
        """Fold `scale * logits + shift` into the model's own scale and shift."""
        self.scale.mul_(scale)
        self.shift.mul_(scale).add_(torch.as_tensor(shift).to(self.shift))

    def logits(self, rows: PackedBatch) -> Tensor:
        """[pairs, 1] for packed rows whose `starts` are [2, pairs]."""
        if rows["starts"].shape[:-1] != (2,) or "token_type_ids" in rows:
            raise InputError("A siamese model reads each text alone. Make its batches with `DataCollatorForSiamese`.")
        kept = (self.config.embedder or {}).get("truncate_dim")
        vectors = functional.normalize(self.embed(rows)[:, :kept].float())
        first, second = vectors.chunk(2)
        cosines = (first * second).sum(dim=1, keepdim=True)
        return self.scale * cosines + self.shift
