"""TSDAE: pool a damaged sentence into one vector, and restore the sentence from that vector alone."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoModelForMaskedLM
from transformers.utils import ModelOutput

from hf_pairs.batching.packing import IGNORED, PackedBatch, flatten, pack, to_device
from hf_pairs.errors import InputError
from hf_pairs.formats.saved import loading, public_name, saved_config
from hf_pairs.models.backbone import as_rows, check_packing, pool, run_encoder, sum_by_sentence
from hf_pairs.models.base import PackedConfig, PackedModel, load_stock, with_stock_class
from hf_pairs.models.embedder import TANH, Dense, read_embedder
from hf_pairs.models.kernels import sparse_lookup
from hf_pairs.models.objectives import OBJECTIVES, Batch, TokenHead

POOLINGS = ("cls", "mean", "max", "pooler")


class TsdaeConfig(PackedConfig):
    """`objectives` gives each loss term's weight. A `pooling` of None is the mean, until a recipe chooses.

    `dense`, `normalize` and `embedder` (prompts and the like) come from a sentence-transformers starting model.
    """

    model_type = "tsdae"

    objectives: dict | None = None
    tie_decoder: bool = True
    dense: list | None = None
    normalize: bool = False
    embedder: dict | None = None

    @property
    def prompt(self) -> str:
        """What sentence-transformers puts before every text."""
        settings = self.embedder or {}
        return settings.get("prompts", {}).get(settings.get("default_prompt_name"), "")

    def cased(self, texts: Sequence[str]) -> Sequence[str]:
        return [text.lower() for text in texts] if (self.embedder or {}).get("do_lower_case") else texts


@dataclass
class TsdaeOutput(ModelOutput):
    loss: Tensor | None = None
    sentence_embedding: Tensor | None = None
    sentence_losses: Tensor | None = None  # summed over each sentence's tokens
    token_counts: Tensor | None = None


class TsdaeModel(PackedModel):
    config_class = TsdaeConfig

    def __init__(self, config: TsdaeConfig, encoder: Any = None) -> None:
        super().__init__(config, encoder)
        self.dense = nn.Sequential(*(Dense(**layer) for layer in config.dense or ()))
        self.objectives: Any = nn.ModuleDict()
        self.post_init()
        self.pooler: Dense | None = None
        self.set_pooling(config.pooling)
        self.set_objectives({"decoder": 1.0} if config.objectives is None else config.objectives)

    @classmethod
    def from_encoder(
        cls,
        encoder: Any,
        pooling: str | None = None,
        tie_decoder: bool = True,
        objectives: Mapping[str, float] | None = None,
        **options: Any,
    ) -> Self:
        """Start from an encoder or a sentence-transformers model: a name, a folder or a `transformers` model.

        A model in memory is used as it is, not copied. `options` go to the stock `from_pretrained`.
        """
        named = isinstance(encoder, str | os.PathLike)
        objectives = {"decoder": 1.0} if objectives is None else objectives
        saved = (saved_config(encoder, **options) if named else None) or {}
        # With no objectives, an export's stock files say all there is to know.
        if saved.get("model_type") == cls.config_class.model_type and (objectives or "encoder" in saved):
            model = cls.from_pretrained(encoder, **options)
            if "encoder" not in saved:  # an export is a sentence-transformers model
                model.config.embedder = model.config.embedder or {}
            model.set_pooling(pooling or model.config.pooling)
            model.set_objectives(objectives, tie_decoder)
            return model

        settings, dense = read_embedder(encoder, **options) if named else ({}, {})
        stock = load_stock(AutoModel, encoder, **options) if named else with_stock_class(encoder, AutoModel)
        check_packing(stock)
        settings |= {"pooling": pooling or settings.get("pooling"), "objectives": dict(objectives)}
        source = public_name(stock.name_or_path, **options)
        model = cls(cls.config_class(**settings, tie_decoder=tie_decoder, base_model=source), stock)
        model.dense.load_state_dict(dense)
        if model.heads and (parts := _masked_lm_head(encoder, options)):
            for head in model.heads:
                head.start_from(*parts)
        return model.to(stock.device).train(stock.training)

    @property
    def vector_size(self) -> int:
        return self.config.dense[-1]["out_features"] if self.config.dense else self.encoder.config.hidden_size

    @property
    def heads(self) -> list[TokenHead]:
        return [module for module in self.objectives.modules() if isinstance(module, TokenHead)]

    def set_pooling(self, pooling: str | None) -> None:
        """`pooler` is a dense layer and tanh on the first token, starting from the encoder's own if it has one."""
        if pooling not in (*POOLINGS, None):
            raise InputError(f"--pooling is {pooling!r}; a sentence encoder takes one of {', '.join(POOLINGS)}.")
        self.config.pooling = pooling
        if pooling != "pooler":
            self.pooler = None
        elif self.pooler is None:
            size = self.encoder.config.hidden_size
            self.pooler = Dense(size, size, True, TANH).to(self.encoder.device)
            if (own := self.stock_pooler) is not None:
                self.pooler.linear.load_state_dict(own.state_dict())

    @property
    def stock_pooler(self) -> nn.Linear | None:
        pooler = getattr(self.encoder, "pooler", None)
        return getattr(pooler, "dense", pooler)

    def set_objectives(self, weights: Mapping[str, float], tie_decoder: bool | None = None) -> None:
        """Use the loss terms whose weight is above zero. A new term's head starts from one that the model has."""
        if unknown := weights.keys() - OBJECTIVES.keys():
            raise InputError(f"Unknown objective {', '.join(unknown)}. Choose from {', '.join(OBJECTIVES)}.")
        retie = tie_decoder not in (None, self.config.tie_decoder)
        self.config.tie_decoder ^= retie
        self.config.objectives = {name: weight for name, weight in weights.items() if weight > 0}
        self._build_objectives(keep=not retie)

    def drop_embedder(self) -> None:
        """Leave only the bare encoder of a sentence-transformers starting model."""
        self.config.update({"dense": None, "normalize": False, "embedder": None, "pooling": None})
        self.dense = nn.Sequential()
        self._build_objectives(keep=False)

    def resize_token_embeddings(self, *args: Any, **options: Any) -> Any:
        for network in (getattr(objective, "untied", None) for objective in self.objectives.values()):
            if network is not None:
                network.resize_token_embeddings(*args, **options)
        embeddings = super().resize_token_embeddings(*args, **options)
        for head in self.heads:
            head.resize(len(embeddings.weight))
        return embeddings

    def embed(self, rows: PackedBatch) -> Tensor:
        """[sentences, size], before any normalisation."""
        pooling = self.config.pooling or "mean"
        hidden = run_encoder(self.encoder, rows).last_hidden_state
        vectors = pool(hidden, rows, "cls" if pooling == "pooler" else pooling)
        return self.dense(vectors if self.pooler is None else self.pooler(vectors))

    def sentence_embedding(self, rows: PackedBatch) -> Tensor:
        """The vectors that sentence-transformers gives for the exported model."""
        return self._normalized(self.embed(rows))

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
        bag: dict[str, Tensor] | None = None,
        anchor: dict[str, Any] | None = None,
        num_items_in_batch: Tensor | None = None,
        text: None = None,
        word_starts: None = None,
    ) -> TsdaeOutput:
        """Encode a batch from the tokenizer, or also score one from `DataCollatorForDenoising`.

        `text` and `word_starts` are named so that a stock `Trainer` leaves those columns for the collator.
        """
        self.refuse_replica()
        packed = {"position_ids": position_ids, "sentence_ids": sentence_ids, "starts": starts}
        rows = as_rows(input_ids, attention_mask, token_type_ids=token_type_ids, **packed)
        if labels is None or decoder_rows is None:
            return TsdaeOutput(sentence_embedding=self.sentence_embedding(rows))

        is_output_layer = "bag" in self.objectives or ("decoder" in self.objectives and self.config.tie_decoder)
        counts = sum_by_sentence((labels != IGNORED).float(), decoder_rows)[:-1]
        with sparse_lookup(self.get_input_embeddings()) if is_output_layer else nullcontext():
            batch = Batch(self.embed(rows), counts, decoder_rows, labels, bag, anchor)
            terms = [
                [self.config.objectives[name] * part for part in term(self, batch)]
                for name, term in self.objectives.items()
            ]
        total, each = map(sum, zip(*terms, strict=True))
        loss = total / (counts.sum() if num_items_in_batch is None else num_items_in_batch)
        return TsdaeOutput(loss, self._normalized(batch.vectors), each, counts)

    @torch.no_grad()
    def reconstruct(self, texts: Sequence[str], tokenizer: Any, max_new_tokens: int = 32) -> list[str]:
        """What the model restores from each text's vector: a sentence, or with no decoder, its likeliest words."""
        training, limit = self.training, self.length_limit(tokenizer)
        texts = self.config.cased(
            [self.config.prompt + text for text in ([texts] if isinstance(texts, str) else texts)]
        )
        inputs = tokenizer(texts, truncation=True, max_length=limit)["input_ids"]
        vectors = self.eval().embed(self._rows(inputs))
        if "decoder" in self.objectives:
            tokens = self._decode(vectors, inputs[0][0], inputs[0][-1], min(max_new_tokens, limit - 1))
            restored = tokenizer.batch_decode(tokens, skip_special_tokens=True)
        else:
            head = self.objectives["bag"].head
            likeliest = functional.linear(head(vectors), self.get_input_embeddings().weight, head.bias).topk(8).indices
            restored = [" · ".join(tokenizer.decode(token).strip() for token in row) for row in likeliest.tolist()]
        self.train(training)
        return restored

    def _decode(self, vectors: Tensor, first: int, last: int, steps: int) -> list[list[int]]:
        decoder, tokens = self.objectives["decoder"], [[first] for _ in vectors]
        for step in range(steps):
            if not (going := [i for i, sentence in enumerate(tokens) if step == 0 or sentence[-1] != last]):
                break
            rows = self._rows([tokens[index] for index in going])
            hidden = decoder.head(decoder.hidden_states(self, vectors[going], rows)[rows["starts"] + step])
            likeliest = functional.linear(hidden, decoder.matrix(self), decoder.head.bias).argmax(1)
            for index, token in zip(going, likeliest.tolist(), strict=True):
                tokens[index].append(token)
        return tokens

    def _rows(self, sentences: Sequence[Sequence[int] | np.ndarray]) -> PackedBatch:
        ids, lengths = flatten(sentences)
        return to_device(pack(lengths, input_ids=ids), self.device)

    def _normalized(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors.float()) if self.config.normalize else vectors.float()

    def _build_objectives(self, keep: bool) -> None:
        before, heads = self.objectives, self.heads
        self.objectives = nn.ModuleDict()
        for name in (name for name in OBJECTIVES if name in self.config.objectives):
            if keep and name in before:
                self.objectives[name] = before[name]
                continue
            self.objectives[name] = term = OBJECTIVES[name](self).to(self.encoder.device).train(self.training)
            if heads and (head := getattr(term, "head", None)):
                head.start_from(heads[0].dense, heads[0].norm, heads[0].bias)


def _masked_lm_head(encoder: Any, options: dict[str, Any]) -> tuple[nn.Linear, nn.LayerNorm, Tensor | None] | None:
    """The parts of the MLM head in a model, or in the checkpoint that it came from, if there is one."""
    model = encoder
    if not type(encoder).__name__.endswith(("ForMaskedLM", "ForPreTraining")):
        name, model = getattr(encoder, "name_or_path", encoder), None
        # An architecture without such a head, or a model that was never saved, starts with a new one.
        with suppress(InputError), loading(name):
            options = {"trust_remote_code": False} | options | {"use_kernels": False}
            model = name and AutoModelForMaskedLM.from_pretrained(name, **options)
    if not model or (output := model.get_output_embeddings()) is None:
        return None
    inside = {*model.base_model.modules(), output}
    dense, norm = (
        [m for m in model.modules() if isinstance(m, kind) and m not in inside] for kind in (nn.Linear, nn.LayerNorm)
    )
    return (dense[0], norm[0], output.bias) if dense and norm else None  # type: ignore[return-value]
