"""TSDAE: pool a damaged sentence into one vector, and restore the sentence from that vector alone."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from hf_pairs.batching.packing import IGNORED, AnchorTargets, BagTargets, PackedBatch, PairTargets, pack_ids, to_device
from hf_pairs.errors import InputError, setting
from hf_pairs.formats.files import ModelName
from hf_pairs.formats.saved import Layout, SavedModel
from hf_pairs.models.backbone import as_rows, evaluating, sum_by_sentence
from hf_pairs.models.heads import TokenHead, pretrained_head
from hf_pairs.models.kernels import sparse_lookup
from hf_pairs.models.objectives import OBJECTIVES, Batch, Decoder, Loss, Target
from hf_pairs.models.sentence_encoder import SentenceEncoderConfig, SentenceEncoderModel
from hf_pairs.models.stock import Start, open_start

_DEFAULT_OBJECTIVES = {"decoder": 1.0}
_WORDS_SHOWN = 8


class TsdaeConfig(SentenceEncoderConfig):
    """A sentence encoder's settings, and how it is trained.

    Attributes:
        objectives: Each loss term's weight, by name. None is the decoder alone.
        tie_decoder: Whether the decoder shares the encoder's weights.
    """

    model_type = "tsdae"

    objectives: dict | None = None
    tie_decoder: bool = True


@dataclass
class TsdaeOutput(ModelOutput):
    """What `TsdaeModel` gives. A batch without labels gets only the vectors.

    Attributes:
        loss: The mean over the tokens to restore.
        sentence_embedding: [sentences, dim].
        sentence_losses: [sentences], each summed over its tokens.
        token_counts: [sentences], the number of tokens to restore.
    """

    loss: Tensor | None = None
    sentence_embedding: Tensor | None = None
    sentence_losses: Tensor | None = None
    token_counts: Tensor | None = None


class TsdaeModel(SentenceEncoderModel):
    """A sentence encoder with the loss terms that train it on unlabelled text. Start one with `from_encoder`.

    Args:
        config: The settings.
        encoder: The stock encoder, which is used as it is. Without it, one is built from `config.encoder`.
    """

    config_class = TsdaeConfig

    def __init__(self, config: TsdaeConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config, encoder)
        # A stored optimiser finds its weights by their order, in which the pooler's come last.
        pooler = self.pooler
        del self.pooler
        self.objectives: Any = nn.ModuleDict()  # torch's has no type for its values
        self.pooler = pooler
        self.set_objectives(_DEFAULT_OBJECTIVES if config.objectives is None else config.objectives)

    @classmethod
    def from_encoder(
        cls,
        encoder: ModelName | Start,
        pooling: str | None = None,
        tie_decoder: bool = True,
        objectives: Mapping[str, float] | None = None,
        **options: Any,
    ) -> Self:
        """Start from an encoder or a sentence-transformers model.

        Args:
            encoder: A folder, a Hub id, or a `transformers` model in memory, which is used as it is and not copied.
            pooling: "cls", "mean", "max" or "pooler", in place of the model's own.
            tie_decoder: Whether the decoder shares the encoder's weights.
            objectives: The weights of "decoder", "bag", "anchor" and "pairs". `TsdaeTrainer` sets them by recipe.
            **options: Keywords of the stock `from_pretrained`.
        """
        start = open_start(encoder, options)
        weights = dict(_DEFAULT_OBJECTIVES if objectives is None else objectives)
        if isinstance(start, SavedModel) and start.own_type == cls.config_class.model_type:
            model = cls.from_saved(start)
            if start.layout is Layout.EXPORT:  # which is a sentence-transformers model
                model.config.embedder = model.config.embedder or {}
            model.set_pooling(pooling or model.config.pooling)
            model.set_objectives(weights, tie_decoder)
            return model

        model = cls.assemble(start, pooling, objectives=weights, tie_decoder=tie_decoder)
        if model.heads and (parts := pretrained_head(start, options)):
            for head in model.heads:
                head.start_from(parts)
        return model

    @property
    def heads(self) -> list[TokenHead]:
        """The objectives' heads that predict tokens."""
        return _heads_in(self.objectives)

    @property
    def targets(self) -> set[Target]:
        """What a trainer must prepare for the objectives, beside each sentence's tokens."""
        return {target for objective in self.objectives.values() for target in objective.targets}

    def set_objectives(self, weights: Mapping[str, float], tie_decoder: bool | None = None) -> None:
        """Choose the loss terms. A new term's head starts from one that the model has.

        Args:
            weights: Each term's weight, by name. A term at 0 is left out.
            tie_decoder: Whether the decoder shares the encoder's weights. None leaves that as it is.
        """
        if unknown := weights.keys() - OBJECTIVES.keys():
            raise InputError(f"Unknown objective {', '.join(unknown)}. Choose from {', '.join(OBJECTIVES)}.")
        changes_tying = tie_decoder is not None and tie_decoder != self.config.tie_decoder
        if changes_tying:
            self.config.tie_decoder = tie_decoder
        self.config.objectives = {name: weight for name, weight in weights.items() if weight > 0}
        self._build_objectives(keep=not changes_tying)

    def set_token_counts(self, counts: Tensor) -> None:
        """Tell the objectives each token's weighted count in the corpus."""
        for objective in self.objectives.values():
            objective.set_counts(counts)

    def drop_embedder(self) -> None:
        """Leave only the bare encoder of a sentence-transformers starting model."""
        self.config.update({"dense": None, "normalize": False, "embedder": None})
        self.set_pooling(None)
        self.dense = nn.Sequential()
        self._build_objectives(keep=False)

    def resize_token_embeddings(self, *args: Any, **options: Any) -> nn.Embedding:
        """Change the size of the vocabulary, in the objectives too. The parameters are the stock ones."""
        for objective in self.objectives.values():
            if isinstance(objective, Decoder) and objective.untied:
                objective.untied.resize_token_embeddings(*args, **options)
        embeddings = super().resize_token_embeddings(*args, **options)
        for head in self.heads:
            head.resize(len(embeddings.weight))
        return embeddings

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        sentence_ids: Tensor | None = None,
        starts: Tensor | None = None,
        decoder_rows: PackedBatch | None = None,
        labels: Tensor | None = None,
        bag: BagTargets | None = None,
        anchor: AnchorTargets | None = None,
        num_items_in_batch: Tensor | None = None,
        text: None = None,
        word_starts: None = None,
        pairs: PairTargets | None = None,
    ) -> TsdaeOutput:
        """Encode a batch from the tokenizer, or also score one from `DataCollatorForDenoising`.

        `text` and `word_starts` are named so that a stock `Trainer` leaves those columns for the collator.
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
        if labels is None or decoder_rows is None:
            return TsdaeOutput(sentence_embedding=self.sentence_embedding(rows))

        counts = sum_by_sentence((labels != IGNORED).float(), decoder_rows)[:-1]
        is_output_layer = any(objective.shares_embeddings for objective in self.objectives.values())
        with sparse_lookup(self.get_input_embeddings()) if is_output_layer else nullcontext():
            batch = Batch(self.embed(rows), counts, decoder_rows, labels, bag, anchor, pairs)
            loss = self._weighted_loss(batch)
        tokens = counts.sum() if num_items_in_batch is None else num_items_in_batch
        return TsdaeOutput(loss.total / tokens, self.normalized(batch.vectors), loss.by_sentence, counts)

    def reconstruct(
        self, texts: Sequence[str], tokenizer: PreTrainedTokenizerBase, max_new_tokens: int = 32
    ) -> list[str]:
        """What the model restores from each text's vector: a sentence, or with no decoder, its likeliest words.

        Args:
            texts: The texts, damaged or not.
            tokenizer: The model's tokenizer.
            max_new_tokens: The most tokens in a restored sentence.
        """
        if not self.heads:
            raise InputError(f"This model has no decoder and no bag of words. Train with {setting('focus', 'topics')}.")
        texts = [texts] if isinstance(texts, str) else texts
        limit = self.length_limit(tokenizer)
        prompted = self.config.cased([self.config.prompt + text for text in texts])
        sentences = tokenizer(prompted, truncation=True, max_length=limit)["input_ids"]
        with evaluating(self):
            vectors = self.embed(to_device(pack_ids(sentences), self.device))
            if "decoder" not in self.objectives:
                bags = self.objectives["bag"].likeliest(self, vectors, _WORDS_SHOWN)
                return [" · ".join(tokenizer.decode(token).strip() for token in bag) for bag in bags]
            first, last = sentences[0][0], sentences[0][-1]
            restored = self.objectives["decoder"].generate(self, vectors, first, last, min(max_new_tokens, limit - 1))
        return tokenizer.batch_decode(restored, skip_special_tokens=True)

    def _weighted_loss(self, batch: Batch) -> Loss:
        total = batch.token_counts.new_zeros(())
        by_sentence = batch.token_counts.new_zeros(len(batch.token_counts))
        for name, objective in self.objectives.items():
            weight = self.config.objectives[name]
            term = objective(self, batch)
            total = total + weight * term.total
            by_sentence = by_sentence + weight * term.by_sentence
        return Loss(total, by_sentence)

    def _build_objectives(self, keep: bool) -> None:
        """Make the terms that the config names. With `keep`, those that the model has stay as they are."""
        earlier, earlier_heads = self.objectives, self.heads
        self.objectives = nn.ModuleDict()
        for name, objective_class in OBJECTIVES.items():
            if name not in self.config.objectives:
                continue
            if keep and name in earlier:
                self.objectives[name] = earlier[name]
                continue
            objective = objective_class(self).to(self.encoder.device).train(self.training)
            if earlier_heads:
                for head in _heads_in(objective):
                    head.start_from(earlier_heads[0].parts())
            self.objectives[name] = objective


def _heads_in(module: nn.Module) -> list[TokenHead]:
    return [inner for inner in module.modules() if isinstance(inner, TokenHead)]
