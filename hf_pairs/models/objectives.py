"""Loss terms on the sentence vector. To add one, subclass `Objective` and list it in `OBJECTIVES`.

Every term is summed over target tokens: one that scores a whole sentence counts once for each of its tokens, or a
fixed number of times. A single divisor, the Trainer's `num_items_in_batch`, then makes accumulation and several
processes equal one batch.
"""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pairs.batching.packing import IGNORED, AnchorTargets, BagTargets, PackedBatch, PairTargets, pack_ids, to_device
from hf_pairs.errors import InputError, setting
from hf_pairs.models.attention import attention_blocks, recomputes_layers
from hf_pairs.models.backbone import MODEL_TYPES, run_encoder, sum_by_sentence
from hf_pairs.models.heads import TokenHead, first_setting, new_linear
from hf_pairs.models.kernels import BitDropout, sparse_lookup
from hf_pairs.models.sentence_encoder import SentenceEncoderModel
from hf_pairs.models.softmax import softmax_loss

Target = Literal["bag", "anchor", "lessons"]  # what a trainer can prepare for each sentence, beside its tokens

_COSINE_SCALE = 20
_TOKENS_FOR_A_LESSON = 20  # or long texts, which are no more instructive, would outweigh short ones


@dataclass(frozen=True)
class Batch:
    """What a term is computed from.

    Attributes:
        vectors: [sentences, dim], of the damaged sentences.
        token_counts: [sentences], the number of tokens to restore.
        decoder_rows: The clean sentences, packed without their last tokens.
        labels: The token that follows each of those.
        bag: Each sentence's bag of words.
        anchor: The clean sentences, with the starting model's vectors.
        pairs: Each sentence's partner and rivals.
    """

    vectors: Tensor
    token_counts: Tensor
    decoder_rows: PackedBatch
    labels: Tensor
    bag: BagTargets | None
    anchor: AnchorTargets | None
    pairs: PairTargets | None


class Loss(NamedTuple):
    """A term's sum, and each sentence's part of it without a gradient."""

    total: Tensor
    by_sentence: Tensor


class Objective(nn.Module):
    """A loss term for `model`. Its `forward` takes that model and a `Batch`, and gives a `Loss`.

    Attributes:
        targets: What the trainer must prepare for it.
        teaches: False for a term that only restrains the others.
        shares_embeddings: Whether the model's token embeddings are its output layer.
    """

    targets: ClassVar[tuple[Target, ...]] = ()
    teaches: ClassVar[bool] = True
    shares_embeddings: bool = False

    def __init__(self, model: SentenceEncoderModel) -> None:
        super().__init__()

    def set_counts(self, counts: Tensor) -> None:
        """Take note of each token's weighted count in the corpus."""


class CrossAttention(nn.Module):
    """Attention to one vector of size `inputs`. Its softmax is 1, so only two projections are left."""

    def __init__(self, config: PreTrainedConfig, inputs: int) -> None:
        super().__init__()
        size = config.hidden_size
        self.value = new_linear(inputs, size)
        self.output = new_linear(size, size)
        self.dropout = BitDropout(first_setting(config, "hidden_dropout_prob", "dropout", default=0.0))
        # An encoder that normalises before each block, as ModernBERT does, must keep its residual stream as it is.
        normalises_after = config.model_type in MODEL_TYPES and config.model_type != "modernbert"
        eps = first_setting(config, "layer_norm_eps", default=1e-12)
        self.norm = nn.LayerNorm(size, eps) if normalises_after else nn.Identity()

    def forward(self, hidden: Tensor, vectors: Tensor, owners: Tensor) -> Tensor:
        """Add to each token's `hidden` state the one of `vectors` that `owners` names."""
        attended = functional.embedding(owners, self.output(self.value(vectors)))
        return self.norm(hidden + self.dropout(attended))


class Decoder(Objective):
    """Restore the sentence token by token, with the encoder (or a copy of it) under a causal mask."""

    def __init__(self, model: SentenceEncoderModel) -> None:
        super().__init__(model)
        encoder = model.encoder
        blocks = attention_blocks(encoder)
        if not blocks:
            problem = f"Can't find the attention layers of a {encoder.config.model_type} model."
            raise InputError(f"{problem} Use {setting('recipe', 'fast')}.")
        self.shares_embeddings = model.config.tie_decoder
        self.untied = None if model.config.tie_decoder else copy.deepcopy(encoder)
        self.cross_attention = nn.ModuleList(CrossAttention(encoder.config, model.dim) for _ in blocks)
        self.head = TokenHead(encoder, encoder.config.hidden_size)

    def forward(self, model: SentenceEncoderModel, batch: Batch) -> Loss:
        """The cross-entropy of each clean token."""
        labels = batch.labels.view(-1, 1)
        hidden = self.head(self.hidden_states(model, batch.vectors, batch.decoder_rows))
        matrix = self._matrix(model)
        total, by_token = softmax_loss(hidden, matrix, self.head.bias, labels.clamp(min=0), labels != IGNORED)
        return Loss(total, sum_by_sentence(by_token, batch.decoder_rows)[:-1])

    def hidden_states(self, model: SentenceEncoderModel, vectors: Tensor, rows: PackedBatch) -> Tensor:
        """[packed rows * width, size]: each token's state, given its sentence's vector and the tokens up to it."""
        network = self._network(model)
        if recomputes_layers(network):
            raise InputError(
                "The decoder can't be recomputed by activation checkpointing. Use a smaller batch with "
                f"{setting('gradient_accumulation_steps')}, which gives the same gradient, "
                f"or {setting('recipe', 'fast')}."
            )
        owners = rows["sentence_ids"].clamp(max=len(vectors) - 1)
        lookup = sparse_lookup(network.get_input_embeddings()) if self.untied else nullcontext()
        with lookup, self._attending(network, vectors, owners):
            return run_encoder(network, rows, causal=True).last_hidden_state.flatten(0, 1)

    def generate(
        self, model: SentenceEncoderModel, vectors: Tensor, first: int, last: int, steps: int
    ) -> list[list[int]]:
        """Decode each vector greedily from the token `first`, until the token `last` or for `steps` tokens."""
        sentences = [[first] for _ in vectors]
        unfinished = list(range(len(vectors)))
        for step in range(steps):
            rows = to_device(pack_ids([sentences[index] for index in unfinished]), model.device)
            newest = self.hidden_states(model, vectors[unfinished], rows)[rows["starts"] + step]
            logits = functional.linear(self.head(newest), self._matrix(model), self.head.bias)
            for index, token in zip(unfinished, logits.argmax(1).tolist(), strict=True):
                sentences[index].append(token)
            unfinished = [index for index in unfinished if sentences[index][-1] != last]
            if not unfinished:
                break
        return sentences

    def _network(self, model: SentenceEncoderModel) -> PreTrainedModel:
        return self.untied or model.encoder

    def _matrix(self, model: SentenceEncoderModel) -> Tensor:
        return self._network(model).get_input_embeddings().weight

    @contextmanager
    def _attending(self, network: nn.Module, vectors: Tensor, owners: Tensor) -> Iterator[None]:
        """While open, each layer attends to the sentence vectors right after its self-attention."""

        def hook(block: nn.Module, _module: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> object:
            if isinstance(output, tuple):
                return (block(output[0], vectors, owners), *output[1:])
            return block(output, vectors, owners)

        with ExitStack() as hooks:
            for (layer, attention), block in zip(attention_blocks(network), self.cross_attention, strict=True):
                # DistilBERT adds the residual and normalises outside its attention module.
                site = getattr(layer, "sa_layer_norm", attention)
                hooks.enter_context(site.register_forward_hook(partial(hook, block)))
            yield


class BagOfWords(Objective):
    """Predict the sentence's tokens, and its neighbours', with one softmax and in no order."""

    targets = ("bag",)
    shares_embeddings = True

    def __init__(self, model: SentenceEncoderModel) -> None:
        super().__init__(model)
        self.head = TokenHead(model.encoder, model.dim, learns_bias=False)

    def forward(self, model: SentenceEncoderModel, batch: Batch) -> Loss:
        """The cross-entropy of each sentence's bag."""
        if batch.bag is None:
            raise InputError("The bag of words needs its targets, which `DataCollatorForDenoising` gives.")
        weights = batch.bag["weights"] * batch.token_counts[:, None]
        matrix = model.get_input_embeddings().weight
        return Loss(*softmax_loss(self.head(batch.vectors), matrix, self.head.bias, batch.bag["ids"], weights))

    @torch.no_grad()
    def set_counts(self, counts: Tensor) -> None:
        """Fix the bias at the corpus's log token counts, so that the vector holds only what sets a sentence apart."""
        self.head.bias.copy_((counts + 0.1).log())

    def likeliest(self, model: SentenceEncoderModel, vectors: Tensor, count: int) -> list[list[int]]:
        """The `count` likeliest tokens for each vector."""
        logits = functional.linear(self.head(vectors), model.get_input_embeddings().weight, self.head.bias)
        return logits.topk(count).indices.tolist()


class Anchor(Objective):
    """Keep each clean sentence's vector near the one that the starting model gave it."""

    targets = ("anchor",)
    teaches = False

    def forward(self, model: SentenceEncoderModel, batch: Batch) -> Loss:
        """Each sentence's cosine distance from where it started."""
        if batch.anchor is None:
            raise InputError("The anchor needs the starting model's vectors, which `TsdaeTrainer` computes.")
        vectors = model.embed(batch.anchor["rows"]).float()
        distances = 1 - functional.cosine_similarity(vectors, batch.anchor["vectors"])
        terms = distances * batch.token_counts
        return Loss(terms.sum(), terms.detach())


class Pairs(Objective):
    """Bring a sentence and its partner nearer to each other than either is to the sentence's rivals.

    The rest of the batch takes no part, so the loss doesn't depend on how the examples are batched.
    """

    targets = ("lessons",)

    def forward(self, model: SentenceEncoderModel, batch: Batch) -> Loss:
        """The cross-entropy of choosing each other among the rivals, by cosine."""
        if batch.pairs is None:
            raise InputError("The pairs need the duplicates of the corpus, which `TsdaeTrainer` finds.")
        others = model.embed(batch.pairs["rows"]).unflatten(0, (len(batch.vectors), -1))
        vectors = functional.normalize(torch.cat([batch.vectors[:, None], others], 1).float(), dim=2)
        couples, rivals = vectors[:, :2, None], vectors[:, None, 2:]
        # Products and sums, which autocast leaves in fp32.
        candidates = torch.cat([couples.flip(1), rivals.expand(-1, 2, -1, -1)], 2)
        logits = _COSINE_SCALE * (couples * candidates).sum(3)
        counts = batch.pairs["is_taught"] & (batch.token_counts > 0)  # a batch's fillers have no tokens
        terms = -logits.log_softmax(2)[..., 0].mean(1) * _TOKENS_FOR_A_LESSON * counts
        return Loss(terms.sum(), terms.detach())


OBJECTIVES: dict[str, type[Objective]] = {"decoder": Decoder, "bag": BagOfWords, "anchor": Anchor, "pairs": Pairs}
